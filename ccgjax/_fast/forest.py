"""Choosing the fastest way to train a forest of a given size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast import backend, blocks, packed
from ccgjax._fast import trees as fused
from ccgjax._fast.packed import Packed
from ccgjax.bayes import bagging, trees
from ccgjax.bayes import forest as plain
from ccgjax.bayes.forest import Forest
from ccgjax.bayes.trees import Example, Rule, Tree


def learn_rows(
    forest: Forest | Packed, rows: Example, count: Array, repeats: Array | None, rule: Rule
) -> tuple[Forest | Packed, Array]:
    """Learns the first `count` rows. Returns the prediction for each from before it was learnt."""
    if isinstance(forest, Packed):
        if backend.tuning().cpu_kernels:
            return packed.learn(forest, rows, count, repeats, rule)
        learnt, predictions = learn_rows(packed.unpack(forest), rows, count, repeats, rule)
        return packed.pack(learnt, forest.cutoff), predictions  # type: ignore[arg-type]
    if repeats is None:
        return learn(forest, rows, partial(learn_each, count=count, rule=rule))
    steps = bagging.visits(repeats, jnp.arange(len(rows.y)) < count).sum(1).max()
    learn_tree = partial(learn_each, count=steps, rule=rule)
    return learn(forest, rows, partial(bagging.learn_bagged, learn_tree, count=count), repeats)


def predict_each(forest: Forest | Packed, x: Array, known: Array, how: str) -> Array:
    """Each tree's probabilities, by the whole "posterior" or along one "path"."""
    if how == "posterior" and isinstance(forest, Packed):
        return packed.predict_each(forest, x, known)
    predict_tree = fused.predict if how == "posterior" else trees.predict_path
    return plain.predict_each(packed.unpack(forest), x, known, predict_tree)


def learn_each(tree: Tree, examples: Example, count: Array, rule: Rule) -> tuple[Tree, Array]:
    """As `trees.learn_each`."""
    if _suits_blocks(tree, examples):
        return blocks.learn_each(tree, examples, count, rule)
    return trees.learn_each(tree, examples, count, rule, fused.learn)


def learn(
    forest: Forest, rows: Example, learn_tree: Callable[..., Any], *per_tree: Array
) -> tuple[Forest, Array]:
    """As `forest.learn`. A CPU takes the trees in groups that fit in its cache."""
    count, size = len(forest.trees.alpha), sum(a.nbytes for a in jax.tree.leaves(forest.trees))
    # Blocks gain from both cores, and not from the cache.
    room = 2**20 * (64 if _suits_blocks(forest.trees, rows) else 3)
    fitting = (n for n in range(1, count + 1) if count % n == 0 and size <= room * n)
    groups = min(fitting, default=count) if backend.tuning().cpu_kernels else 1
    grouped = jax.tree.map(lambda a: a.reshape(groups, -1, *a.shape[1:]), (forest, per_tree))
    learnt, predictions = jax.lax.map(lambda g: plain.learn(g[0], rows, learn_tree, *g[1]), grouped)
    return jax.tree.map(lambda a: a.reshape(count, *a.shape[2:]), learnt), predictions.mean(0)


def _suits_blocks(tree: Tree, examples: Example) -> bool:
    large = tree.splits.mean.shape[-2] > 48 and len(examples.y) >= blocks.SIZE
    return large and not tree.splits.diagonal
