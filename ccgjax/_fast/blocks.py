"""The exact update of `trees.learn_each`, a block of examples at a time.

One example at a time reads and writes every covariance, so memory limits its speed. But within
a block, the updates depend on the covariances only through the block's own Gram matrix X Σ Xᵀ.
So they run in that small space, and the covariances change once, by matrix products.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast import trees as fused
from ccgjax._fast.backend import unfused
from ccgjax.bayes import trees
from ccgjax.bayes.splits import Splits
from ccgjax.bayes.trees import Example, Rule, Tree
from ccgjax.common.arrays import HIGHEST, matmul

SIZE = 32

_einsum = partial(jnp.einsum, precision=HIGHEST)
# Stored, as moving the last two axes alone stays in the cache, and a fused move of three does not.
_transposed = unfused(jnp.matrix_transpose)


class _Updates(NamedTuple):
    """A block's updates so far. Row t of each array is update t's, and nodes lie last."""

    kappa: Array
    c: Array
    k: Array  # k[t, j] = g_tᵀξ_j
    e: Array  # e_t, as a combination of the block's rootᵀξ
    g: Array  # g_t, as a combination of the block's Σξ
    projected: Array  # μᵀξ_j under the newest μ
    alpha: Array


def learn_each(tree: Tree, examples: Example, count: Array, rule: Rule) -> tuple[Tree, Array]:
    """As `trees.learn_each`, for full covariances. Examples past `count` must be inactive."""
    total = len(examples.y)
    # Inactive copies of the first example fill the last block.
    index = jnp.arange(total + -total % SIZE).reshape(-1, SIZE)
    blocks = jax.tree.map(lambda a: a[jnp.where(index < total, index, 0)], examples)
    blocks = blocks._replace(active=blocks.active & (index < total))

    def step(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        mean, root, alpha, predictions = carry
        block = jax.tree.map(lambda a: a[i], blocks)
        # A copy for each node and tree. Were trees to share it, XLA would transpose their roots.
        x = trees.node_inputs(tree, block.xi) + 0 * mean
        v = _einsum("bdn,nde->nbe", x, root)
        columns = _transposed(v)
        gram = _einsum("nbe,nec->bcn", v, columns)
        small, predicted = _in_gram_space(gram, (x * mean).sum(1), alpha, block, rule)
        # Both changes are combinations of the block's Σξ, so one product gives the two.
        g = small.g.transpose(2, 1, 0)
        shrink = matmul(g, (small.e * fused.root_step(small.c)[:, None]).transpose(2, 0, 1))
        shift = fused.dot(small.g, small.kappa[:, None]).T[..., None]
        change = matmul(matmul(root, columns), jnp.dstack([matmul(shrink, v), shift]))
        mean, root = mean + change[..., -1].T, root - change[..., :-1]
        scale = fused.rescaling(mean)
        root *= scale[:, None, None]
        return mean * scale, root, small.alpha, predictions.at[i].set(predicted)

    # Matrix products need each node's root in one piece.
    start = tree.splits.mean, _transposed(tree.splits.root).swapaxes(0, 1), tree.alpha
    carry = (*start, jnp.zeros(blocks.known.shape))
    mean, root, alpha, predictions = jax.lax.fori_loop(0, -(-count // SIZE), step, carry)
    learnt = Tree(Splits(mean, _transposed(root.swapaxes(0, 1))), alpha, tree.features)
    return learnt, predictions.reshape(index.size, -1)[:total]


def _in_gram_space(
    gram: Array, projected: Array, alpha: Array, block: Example, rule: Rule
) -> tuple[_Updates, Array]:
    """Runs the block's updates in turn, given XΣXᵀ and Xμ. Returns the predictions too."""

    def step(done: _Updates, row: tuple[Array, Example]) -> tuple[_Updates, Array]:
        t, example = row
        # What the earlier updates have taken out of Σξ_t, and out of rootᵀξ_t.
        from_g = (done.c * done.k[:, t])[:, None]
        from_e = (fused.root_step(done.c) * done.k[:, t])[:, None]
        covariances = gram[t] - fused.dot(done.k, from_g)
        # Rounding must not take a variance that has shrunk within the block to zero.
        s = jnp.sqrt(jnp.maximum(covariances[t], 1e-6 * gram[t, t] + 1e-30))
        z = done.projected[t] / s
        kappa, c, alpha, prediction = trees.traverse(z, fused.sides(z), done.alpha, example, rule)

        # Forward substitution by hand: batched LAPACK solves can deadlock XLA's CPU threads.
        unit = jnp.arange(SIZE)[:, None] == t
        e, g = (unit - fused.dot(done.e, from_e)) / s, (unit - fused.dot(done.g, from_g)) / s
        k = covariances / s
        rows = (a.at[t].set(new) for a, new in zip(done[:5], (kappa, c, k, e, g), strict=True))
        return _Updates(*rows, projected=done.projected + kappa * k, alpha=alpha), prediction

    numbers, vectors = jnp.zeros_like(projected), jnp.zeros_like(gram)
    start = _Updates(numbers, numbers, vectors, vectors, vectors, projected, alpha)
    return jax.lax.scan(step, start, (jnp.arange(SIZE), block))
