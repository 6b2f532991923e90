"""A forest of Bayesian trees of one depth. The trees learn independently, and are averaged."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ccgjax.base import Array, Key
from ccgjax.bayes import bagging, trees
from ccgjax.bayes.splits import Splits
from ccgjax.bayes.trees import Example, Rule, Tree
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


class Forest(NamedTuple):
    """Trees stacked along a first axis, and each one's projection of the inputs, if any."""

    trees: Tree
    projection: Float[Array, "trees inputs directions"] | None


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


def learn_trees(
    forest: Forest, rows: Example, learn_tree: Callable[..., Any], *per_tree: Any
) -> tuple[Forest, Float[Array, "rows classes"]]:
    """Gives the rows to `learn_tree(tree, rows, *per_tree)` for each tree.

    Returns the forest's prediction for each row before it was learnt, too.
    """

    def one(member: Forest, *own: Array) -> tuple[Tree, Array]:
        return learn_tree(member.trees, rows._replace(xi=tree_inputs(member, rows.xi)), *own)

    learnt, predictions = jax.vmap(one)(forest, *per_tree)
    return Forest(learnt, forest.projection), predictions.mean(0)


def learn_rows(
    forest: Forest,
    rows: Example,
    count: Int[Array, ""] | int,
    repeats: Int[Array, "trees rows"] | None,
    rule: Rule,
    learn_each: Callable[..., Any] = trees.learn_each,
    learn_trees: Callable[..., Any] = learn_trees,
) -> tuple[Forest, Float[Array, "rows classes"]]:
    """Each tree learns the first `count` rows: once, or as often as its `repeats` say.

    Returns the prediction for each from before it was learnt. A fast path gives its own last two.
    """
    if repeats is None:
        return learn_trees(forest, rows, partial(learn_each, count=count, rule=rule))
    steps = bagging.visits(repeats, jnp.arange(len(rows.y)) < count).sum(1).max()
    learn_tree = partial(learn_each, count=steps, rule=rule)
    return learn_trees(
        forest, rows, partial(bagging.learn_bagged, learn_tree, count=count), repeats
    )


def predict_each(
    forest: Forest,
    x: Float[Array, "rows inputs"],
    known: Bool[Array, "classes"],
    how: str,
    cutoff: float,
    predict: Callable[..., Array] = trees.predict,
) -> Float[Array, "trees rows classes"]:
    """Each tree's probabilities, by the whole "posterior" or along one "path"."""
    predict_tree = partial(predict, cutoff=cutoff) if how == "posterior" else trees.predict_path
    return jax.lax.map(lambda one: predict_tree(one.trees, tree_inputs(one, x), known), forest)


def tree_inputs(member: Forest, x: Float[Array, "rows inputs"]) -> Float[Array, "rows width"]:
    """ξ: the rows after one tree's projection, with a bias coordinate."""
    x = x if member.projection is None else matmul(x, member.projection)
    return with_bias(x, len(member.trees.splits.mean))


def with_bias(x: Float[Array, "*rows inputs"], node_size: int) -> Float[Array, "*rows inputs+1"]:
    """In step with the inputs' length, so that hyperplanes start off the origin at any width."""
    return jnp.concatenate([x, jnp.full_like(x[..., :1], 0.5 * (node_size - 1) ** 0.5)], -1)
