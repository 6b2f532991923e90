"""A forest of Bayesian trees of one depth. The trees learn independently, and are averaged."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import HIGHEST, Key
from ccgjax.bayes import blocks, trees
from ccgjax.bayes.splits import Splits
from ccgjax.bayes.trees import Example, Rule, Tree

# Below these sizes, learning one example at a time is faster than in blocks.
_BLOCKS_FROM_FEATURES, _BLOCKS_FROM_ROWS = 48, 32
# Bytes of trees that learn side by side on a CPU. Blocks gain from both cores, and not the cache.
_GROUP_BYTES = {"rows": 3 * 2**20, "blocks": 64 * 2**20}
# Poisson(1), up to the 4 repeats that bagging allows. Only 0.4% of its draws are higher.
_POISSON_CDF = np.cumsum([1, 1, 1 / 2, 1 / 6]) / np.e


class Form(NamedTuple):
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


def plant(key: Key, form: Form, prior: float) -> Forest:
    """The prior: θ ~ N(μ, I) with μ drawn from N(0, I), and Dir(prior) at the leaves.

    With μ = 0 the two sides of a split would be alike, and stay so.
    """
    nodes, d, width = 2**form.depth - 1, form.node_size, form.projection or form.inputs

    def one(key: Key) -> Forest:
        mean_key, feature_key, projection_key = jax.random.split(key, 3)
        mean = jax.random.normal(mean_key, (d * nodes,)).reshape(d, nodes)
        root = jnp.ones((d, nodes)) if form.diagonal else jnp.eye(d)[..., None] * jnp.ones(nodes)
        features = projection = None
        if form.features:
            # One at random from each of as many runs of a shuffled list: distinct, and O(d) a node.
            order_key, pick_key = jax.random.split(feature_key)
            edges = np.linspace(0, width, d).astype(int)[:, None]
            picks = jax.random.uniform(pick_key, ((d - 1) * nodes,)).reshape(d - 1, nodes)
            picks = edges[:-1] + (picks * np.diff(edges, axis=0)).astype(int)
            chosen = jax.random.permutation(order_key, width)[picks]
            features = jnp.vstack([chosen, jnp.full(nodes, width)])  # the last is the bias
        if form.projection:
            projection = jax.random.normal(projection_key, (form.inputs, width)) / form.inputs**0.5
        alpha = jnp.full((form.classes, nodes + 1), prior, jnp.float32)
        return Forest(Tree(Splits(mean, root), alpha, features), projection)

    return jax.lax.map(one, jax.random.split(key, form.trees))


def learn(
    forest: Forest, rows: Example, rule: Rule, repeats: Array | None, fast: bool = True
) -> tuple[Forest, Array]:
    """Learns standardised rows, the active ones first. Returns the prediction before each, too.

    `repeats`, (trees, rows), is how often each tree learns each row. None means once.
    `fast=False` keeps to the plain update, for comparison.
    """
    size, (d, *_) = len(rows.y), forest.trees.splits.mean.shape[1:]
    large = d > _BLOCKS_FROM_FEATURES and size >= _BLOCKS_FROM_ROWS
    in_blocks = fast and large and not forest.trees.splits.diagonal
    learn_each = blocks.learn_each if in_blocks else trees.learn_each
    # A tree that skips a row still visits it once, to predict it.
    visits = None if repeats is None else jnp.maximum(repeats, 1) * rows.active
    count = jnp.sum(rows.active) if visits is None else visits.sum(1).max()

    def one(member: Forest, repeats: Array | None, visits: Array | None) -> tuple[Tree, Array]:
        examples = rows._replace(xi=_with_bias(member, rows.xi))
        if repeats is None or visits is None:
            return learn_each(member.trees, examples, count, rule)
        ends = jnp.cumsum(visits)
        row = jnp.searchsorted(ends, jnp.arange(size * len(_POISSON_CDF)), side="right")
        examples = examples._replace(active=examples.active & (repeats > 0))
        examples = jax.tree.map(lambda a: a[jnp.minimum(row, size - 1)], examples)
        examples = examples._replace(active=examples.active & (row < size))
        tree, predictions = learn_each(member.trees, examples, count, rule)
        return tree, predictions[ends - visits]

    room = _GROUP_BYTES["blocks" if in_blocks else "rows"]
    together = _group_size(forest, room) if fast else len(forest.trees.alpha)
    members = forest, repeats, visits
    learnt, predictions = jax.lax.map(lambda member: one(*member), members, batch_size=together)
    return Forest(learnt, forest.projection), predictions.mean(0)


def draw_repeats(key: Key, row_numbers: Array, num_trees: int) -> Array:
    """Online bagging's Poisson(1) counts. They go by row number, not by batch."""
    draws = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(key, n), (num_trees,)))
    return (draws(row_numbers).T[..., None] > _POISSON_CDF).sum(-1)


def predict_each(
    forest: Forest, x: Array, known: Array, how: Literal["posterior", "path"]
) -> Array:
    """Each tree's probabilities for standardised rows, (trees, rows, classes)."""
    predict = trees.predict if how == "posterior" else trees.predict_path
    return jax.lax.map(lambda one: predict(one.trees, _with_bias(one, x), known), forest)


def _group_size(forest: Forest, room: int) -> int:
    """How many trees learn side by side. On a CPU, as many as fit in `room` bytes."""
    count, size = len(forest.trees.alpha), sum(a.nbytes for a in jax.tree.leaves(forest.trees))
    if jax.default_backend() != "cpu":
        return count
    fitting = (n for n in range(1, count + 1) if count % n == 0 and n * size <= room * count)
    return max(fitting, default=1)


def _with_bias(member: Forest, x: Array) -> Array:
    if member.projection is not None:
        x = jnp.matmul(x, member.projection, precision=HIGHEST)
    # In step with the inputs' length, so that hyperplanes start off the origin at any width.
    bias = 0.5 * (len(member.trees.splits.mean) - 1) ** 0.5
    return jnp.pad(x, [(0, 0), (0, 1)], constant_values=bias)
