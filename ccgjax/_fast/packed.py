"""A pruned forest, stored as `sparse` wants it. An accelerator visits all nodes at once instead."""

import dataclasses
from typing import Any

import jax
from jax import Array

from ccgjax._fast import sparse
from ccgjax._fast.sparse import Stack
from ccgjax.bayes import forest as plain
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

    def as_stored(self) -> Forest:
        """For a checkpoint, which holds the paper's μ, root of Σ and α whatever the layout here."""
        return unpack(jax.device_get(self))

    def from_stored(self, forest: Forest) -> "Packed":
        def placed(array: Array, like: Any) -> Array:
            return jax.device_put(array, like.sharding if getattr(like, "committed", 0) else None)

        return jax.tree.map(placed, pack(forest, self.cutoff), self)


def pack(forest: Forest, cutoff: float) -> Packed:
    (mean, root), alpha, features = forest.trees
    xp: Any = mean.__array_namespace__()
    if root.ndim > mean.ndim:
        root = xp.concatenate([root, mean[..., None, :]], -2)
        nodes = root.reshape(*mean.shape[:-2], -1, mean.shape[-1])
    else:
        nodes = xp.concatenate([root, mean], -2)
    stack = jax.tree.map(lambda a: a.mT, Stack(nodes, alpha, features))
    return Packed(stack, forest.projection, cutoff, mean.shape[-2])


def unpack(forest: Forest | Packed) -> Forest:
    if isinstance(forest, Forest):
        return forest
    (nodes, alpha, features), d = jax.tree.map(lambda a: a.mT, forest.trees), forest.size
    if nodes.shape[-2] == 2 * d:
        belief = Splits(nodes[..., d:, :], nodes[..., :d, :])
    else:
        matrices = nodes.reshape(*nodes.shape[:-2], d, d + 1, -1)
        belief = Splits(matrices[..., d, :], matrices[..., :d, :])
    return Forest(Tree(belief, alpha, features), forest.projection)


def learn(
    forest: Packed, rows: Example, count: Array, repeats: Array | None, rule: Rule
) -> tuple[Packed, Array]:
    """The forest after the first `count` rows, and what it predicted for each beforehand."""
    rows = rows._replace(xi=_inputs(forest, rows.xi))
    learnt, total = sparse.learn(forest.trees, rows, count, repeats, rule)
    return dataclasses.replace(forest, trees=learnt), total / len(learnt.alpha)


def predict_each(forest: Packed, x: Array, known: Array) -> Array:
    """Each tree's posterior predictive, (trees, rows, classes)."""
    return sparse.predict_each(forest.trees, _inputs(forest, x), known, forest.cutoff)


def _inputs(forest: Packed, x: Array) -> Array:
    x = x[None] if forest.projection is None else matmul(x, forest.projection)
    return plain.with_bias(x, forest.size)
