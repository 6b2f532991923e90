"""The twin of `bayes.forest`, which chooses the fastest way for a forest's size and the device."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from ccgjax._fast import backend, beam, blocks, packed
from ccgjax._fast import trees as fused
from ccgjax._fast.packed import Packed
from ccgjax.bayes import forest as plain
from ccgjax.bayes import trees
from ccgjax.bayes.forest import Forest
from ccgjax.bayes.trees import Example, Rule, Tree


def laid_out(forest: Forest, cutoff: float) -> Forest | Packed:
    """The forest as the functions below take it."""
    return packed.pack(forest, cutoff) if cutoff else forest


def learn_rows(
    forest: Forest | Packed, rows: Example, count: Array, repeats: Array | None, rule: Rule
) -> tuple[Forest | Packed, Array]:
    """As `forest.learn_rows`."""
    if isinstance(forest, Packed) and backend.tuning().cpu_kernels:
        return packed.learn(forest, rows, count, repeats, rule)
    forest = packed.unpack(forest)
    forest, before = plain.learn_rows(forest, rows, count, repeats, rule, learn_each, learn_trees)
    return laid_out(forest, rule.cutoff), before


def predict_each(forest: Forest | Packed, x: Array, known: Array, how: str, cutoff: float) -> Array:
    """As `forest.predict_each`."""
    if isinstance(forest, Packed) and how == "posterior":
        if backend.tuning().cpu_kernels:
            return packed.predict_each(forest, x, known)
        if backend.tuning().beam and beam.suits(forest):
            return beam.predict_each(forest, x, known)
    return plain.predict_each(packed.unpack(forest), x, known, how, cutoff, fused.predict)


def learn_each(tree: Tree, examples: Example, count: Array, rule: Rule) -> tuple[Tree, Array]:
    """As `trees.learn_each`."""
    if _suits_blocks(tree, examples):
        return blocks.learn_each(tree, examples, count, rule)
    return trees.learn_each(tree, examples, count, rule, fused.learn)


def learn_trees(
    forest: Forest, rows: Example, learn_tree: Callable[..., Any], *per_tree: Array
) -> tuple[Forest, Array]:
    """As `forest.learn_trees`. A CPU takes the trees in groups that fit in its cache."""
    count, size = len(forest.trees.alpha), sum(a.nbytes for a in jax.tree.leaves(forest.trees))
    # Blocks gain from both cores, and not from the cache.
    room = 2**20 * (64 if _suits_blocks(forest.trees, rows) else 3)
    fitting = (n for n in range(1, count + 1) if count % n == 0 and size <= room * n)
    groups = min(fitting, default=count) if backend.tuning().cpu_kernels else 1
    grouped = jax.tree.map(lambda a: a.reshape(groups, -1, *a.shape[1:]), (forest, per_tree))
    learnt, predictions = jax.lax.map(
        lambda g: plain.learn_trees(g[0], rows, learn_tree, *g[1]), grouped
    )
    return jax.tree.map(lambda a: a.reshape(count, *a.shape[2:]), learnt), predictions.mean(0)


def _suits_blocks(tree: Tree, examples: Example) -> bool:
    large = tree.splits.mean.shape[-2] > 48 and len(examples.y) >= blocks.SIZE
    return large and not tree.splits.diagonal
