"""A forest of Bayesian trees of one depth. The trees learn independently, and are averaged."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import Key
from ccgjax.bayes.splits import Splits
from ccgjax.bayes.trees import Example, Tree
from ccgjax.common.arrays import matmul


class ForestShape(NamedTuple):
    """What fixes a forest's arrays. `features` and `projection` are None where unused."""

    trees: int
    depth: int
    inputs: int
    classes: int
    features: int | None
    projection: int | None
    diagonal: bool

    @property
    def node_size(self) -> int:
        return (self.features or self.projection or self.inputs) + 1

    @property
    def nbytes(self) -> int:
        d = self.node_size
        node = d + (d if self.diagonal else d * d) + (d if self.features else 0)
        tree = (2**self.depth - 1) * node + 2**self.depth * self.classes
        return 4 * self.trees * (tree + (self.projection or 0) * self.inputs)


class Forest(NamedTuple):
    """Trees stacked along a first axis, and each one's projection of the inputs, if any."""

    trees: Tree
    projection: Array | None


def prior(key: Key, shape: ForestShape, alpha: float) -> Forest:
    """θ ~ N(μ, I) with μ drawn from N(0, I), and Dir(α) at the leaves.

    With μ = 0 the two sides of a split would be alike, and stay so.
    """
    nodes, d, width = 2**shape.depth - 1, shape.node_size, shape.projection or shape.inputs

    def one(key: Key) -> Forest:
        mean_key, feature_key, projection_key = jax.random.split(key, 3)
        mean = jax.random.normal(mean_key, (d * nodes,)).reshape(d, nodes)
        root = jnp.ones((d, nodes)) if shape.diagonal else jnp.eye(d)[..., None] * jnp.ones(nodes)
        features = projection = None
        if shape.features:
            # One at random from each of as many runs of a shuffled list: distinct, and O(d) a node.
            order_key, pick_key = jax.random.split(feature_key)
            edges = np.linspace(0, width, d).astype(int)[:, None]
            picks = jax.random.uniform(pick_key, ((d - 1) * nodes,)).reshape(d - 1, nodes)
            picks = edges[:-1] + (picks * np.diff(edges, axis=0)).astype(int)
            chosen = jax.random.permutation(order_key, width)[picks]
            features = jnp.vstack([chosen, jnp.full(nodes, width)])  # the last is the bias
        if shape.projection:
            projection = jax.random.normal(projection_key, (shape.inputs, width))
            projection /= shape.inputs**0.5
        leaves = jnp.full((shape.classes, nodes + 1), alpha, jnp.float32)
        return Forest(Tree(Splits(mean, root), leaves, features), projection)

    return jax.lax.map(one, jax.random.split(key, shape.trees))


def learn(
    forest: Forest, rows: Example, learn_tree: Callable[..., Any], *per_tree: Array
) -> tuple[Forest, Array]:
    """Gives the rows to `learn_tree(tree, rows, *per_tree)` for each tree.

    Returns the forest's prediction for each row before it was learnt, too.
    """

    def one(member: Forest, *own: Array) -> tuple[Tree, Array]:
        return learn_tree(member.trees, rows._replace(xi=tree_inputs(member, rows.xi)), *own)

    learnt, predictions = jax.vmap(one)(forest, *per_tree)
    return Forest(learnt, forest.projection), predictions.mean(0)


def predict_each(
    forest: Forest, x: Array, known: Array, predict_tree: Callable[[Tree, Array, Array], Array]
) -> Array:
    """Each tree's probabilities, (trees, rows, classes)."""
    return jax.lax.map(lambda one: predict_tree(one.trees, tree_inputs(one, x), known), forest)


def tree_inputs(member: Forest, x: Array) -> Array:
    """ξ: the rows after one tree's projection, with a bias coordinate."""
    x = x if member.projection is None else matmul(x, member.projection)
    return with_bias(x, len(member.trees.splits.mean))


def with_bias(x: Array, node_size: int) -> Array:
    """In step with the inputs' length, so that hyperplanes start off the origin at any width."""
    return jnp.concatenate([x, jnp.full_like(x[..., :1], 0.5 * (node_size - 1) ** 0.5)], -1)
