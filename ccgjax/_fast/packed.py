"""A pruned forest, stored as `sparse` wants it. An accelerator visits all nodes at once instead."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast import backend, sparse
from ccgjax._fast.sparse import Stack
from ccgjax.bayes import forest as plain
from ccgjax.bayes import trees
from ccgjax.bayes.forest import Forest
from ccgjax.bayes.splits import Splits
from ccgjax.bayes.trees import Example, Rule, Tree
from ccgjax.common.arrays import matmul


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """A Forest of pruned trees, whose splits have `size` coordinates."""

    trees: Stack
    projection: Array | None
    cutoff: float = dataclasses.field(metadata={"static": True})
    size: int = dataclasses.field(metadata={"static": True})


def pack(forest: Forest, cutoff: float) -> Packed:
    (mean, root), alpha, features = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 1), forest.trees)
    nodes = jnp.concatenate([root, mean if root.ndim == mean.ndim else mean[..., None]], -1)
    stack = Stack(nodes.reshape(*mean.shape[:2], -1), alpha, features)
    return Packed(stack, forest.projection, cutoff, mean.shape[-1])


def unpack(forest: Forest | Packed) -> Forest:
    if isinstance(forest, Forest):
        return forest
    (nodes, alpha, features), d = forest.trees, forest.size
    if nodes.shape[-1] == 2 * d:
        belief = Splits(nodes[..., d:], nodes[..., :d])
    else:
        matrices = nodes.reshape(*nodes.shape[:2], d, d + 1)
        belief = Splits(matrices[..., d], matrices[..., :d])
    moved = jax.tree.map(lambda a: jnp.moveaxis(a, 1, -1), Tree(belief, alpha, features))
    return Forest(moved, forest.projection)


def learn(
    forest: Packed, rows: Example, count: Array, repeats: Array | None, rule: Rule
) -> tuple[Packed, Array]:
    """The forest after the first `count` rows, and what it predicted for each beforehand."""
    rows = rows._replace(xi=_inputs(forest, rows.xi))
    learnt, total = sparse.learn(forest.trees, rows, count, repeats, rule)
    return dataclasses.replace(forest, trees=learnt), total / len(learnt.alpha)


def predict_each(forest: Packed, x: Array, known: Array) -> Array:
    """As `forest.predict_each` with `trees.predict`."""
    if backend.tuning().cpu_kernels:
        return sparse.predict_each(forest.trees, _inputs(forest, x), known, forest.cutoff)
    predict_tree = functools.partial(trees.predict, cutoff=forest.cutoff)
    return plain.predict_each(unpack(forest), x, known, predict_tree)


def _inputs(forest: Packed, x: Array) -> Array:
    x = x[None] if forest.projection is None else matmul(x, forest.projection)
    return plain.with_bias(x, forest.size)
