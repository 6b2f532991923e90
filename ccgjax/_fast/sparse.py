"""The pruned update and prediction of `bayes.trees`, visiting only the nodes that stay open.

A row then costs in proportion to the depth, and not to 2^depth. These are kernels for a CPU.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ccgjax._fast.backend import unfused
from ccgjax._fast.kernels import kernel, read, write
from ccgjax._fast.trees import exponent_scale
from ccgjax.bayes import dirichlet, splits
from ccgjax.bayes.trees import FINER, Example, Rule, learning_cutoff
from ccgjax.checks import is_on
from ccgjax.common.arrays import matmul

# From about four times this many numbers, XLA would give a call to threads, which a kernel lacks.
_LARGEST_CALL = 2**15


class Stack(NamedTuple):
    """Trees on the first axis, and on the second their nodes or leaves, each in one piece.

    A node is the flattened matrix [root | mean] of d rows, or if it is diagonal, its d deviations
    and then its mean. One product with the input then gives all that its margin needs.
    """

    nodes: Array
    alpha: Array
    features: Array | None


class _Walk(NamedTuple):
    """The nodes that a row reaches, level by level, in the first `size` entries.

    The first `splits` of them are splits, and the rest leaves. A split's likelier child is entry
    `child`, and the other follows it if it is open. `changing` lists the splits that will learn.
    """

    size: Array
    splits: Array
    node: Array
    reach: Array
    z: Array
    child: Array
    u: Array
    changes: Array
    changing: Array
    e: Array  # one for each of `changing`
    scale: Array  # likewise, a power of two near 1 / s


class _Look(NamedTuple):
    """A walk, the predictions with this tree's added, and whether a finer one is to follow."""

    walk: _Walk
    total: Array
    p: Array
    cutoff: Array
    again: Array


def learn(
    trees: Stack, rows: Example, count: Array, repeats: Array | None, rule: Rule
) -> tuple[Stack, Array]:
    """The trees after the first `count` rows, and the sum of their predictions beforehand.

    `rows.xi` has an axis for the trees first, which is of length 1 if they share their inputs.
    """

    def run(*arrays: Any, forgetting: Any) -> tuple[Stack, Array]:
        return _learn(*arrays, rule=rule._replace(forgetting=forgetting))

    return kernel(run, forgetting=rule.forgetting)(trees, rows, count, repeats)


def predict_each(trees: Stack, xi: Array, known: Array, cutoff: float) -> Array:
    """Each tree's probabilities, (trees, rows, classes)."""
    return kernel(functools.partial(_predict_each, rule=Rule(cutoff=cutoff)))(trees, xi, known)


def _learn(
    trees: Stack, rows: Example, count: Array, repeats: Array | None, rule: Rule
) -> tuple[Stack, Array]:
    # One tree takes all the rows before the next begins, so that it stays in the cache.
    def visit(i: Array, carry: tuple[Stack, Array, _Walk]) -> tuple[Stack, Array, _Walk]:
        (stack, total, walk), tree, row = carry, lax.div(i, count), lax.rem(i, count)
        xi, y, known = read(rows.xi, tree, row), read(rows.y, row), read(rows.known, row)
        times = read(jnp.asarray(rows.active), row) * (
            1 if repeats is None else read(repeats, tree, row)
        )

        def once(n: Array | int, carry: tuple[Stack, Array, _Walk]) -> tuple[Stack, Array, _Walk]:
            stack, total, walk = carry

            def look(last: _Look) -> _Look:
                walk = _pass_down(stack, tree, xi, last.walk, last.cutoff, rule)
                walk, prediction = _read_leaves(stack, tree, walk, known, y)
                p, first = read(prediction, y), last.cutoff == rule.cutoff
                added = read(last.total, row) + (first & (n == 0)) * prediction
                total, cutoff = write(last.total, added, row), learning_cutoff(rule.cutoff, p)
                return _Look(walk, total, p, cutoff, first & (times > 0) & (cutoff < rule.cutoff))

            start = _Look(walk, total, jnp.float32(1), jnp.float32(rule.cutoff), jnp.bool_(True))
            walk, total, p, *_ = lax.while_loop(lambda last: last.again, look, start)
            walk = _pass_up(walk)
            stack = _update_splits(stack, tree, walk, p, times > 0, rule)
            return _update_leaves(stack, tree, walk, p, times > 0, known, y, rule), total, walk

        if repeats is None:
            return once(0, (stack, total, walk))
        return lax.fori_loop(0, jnp.maximum(times, 1), once, (stack, total, walk))

    start = trees, jnp.zeros(rows.known.shape), _empty_walk(trees, rows.xi, rule)
    return lax.fori_loop(0, len(trees.alpha) * count, visit, start)[:2]


def _predict_each(trees: Stack, xi: Array, known: Array, rule: Rule) -> Array:
    count, rows = len(trees.alpha), xi.shape[1]

    def visit(i: Array, carry: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
        tree, row = lax.div(i, rows), lax.rem(i, rows)
        walk = _pass_down(trees, tree, read(xi, tree, row), carry[1], rule.cutoff, rule)
        walk, prediction = _read_leaves(trees, tree, walk, known, jnp.int32(0))
        return write(carry[0], prediction, tree, row), walk

    start = jnp.zeros((count, rows, len(known))), _empty_walk(trees, xi, rule)
    return lax.fori_loop(0, count * rows, visit, start)[0]


def _empty_walk(trees: Stack, xi: Array, rule: Rule) -> _Walk:
    nodes, d = trees.nodes.shape[1], (xi if trees.features is None else trees.features).shape[-1]
    leaves = min(int(FINER / rule.cutoff) + 1, nodes + 1)
    # One spare, as entries are written before it is known whether they count.
    room = min(leaves * (nodes.bit_length() + 1), 2 * nodes + 1) + 1
    changes = room if is_on(rule.forgetting) else leaves
    zero, whole, real = jnp.int32(0), jnp.zeros(room, "int32"), jnp.ones(room, "float32")
    e = jnp.zeros((changes, d), "float32")
    return _Walk(
        zero, zero, whole, real, real, whole, real, zero, whole[:changes], e, real[:changes]
    )


def _pass_down(
    trees: Stack, tree: Array, xi: Array, walk: _Walk, cutoff: Array | float, rule: Rule
) -> _Walk:
    """Entry 0 is never written, so it stays the root, with reach 1."""
    nodes = trees.nodes.shape[1]

    # The next node is read after the writes and carried. Read before them, XLA copies the arrays.
    def split(carry: tuple[_Walk, Array, Array]) -> tuple[_Walk, Array, Array]:
        walk, node, reach = carry
        at, end, seen = walk.splits, walk.size, xi
        if trees.features is not None:
            seen = xi.at[read(trees.features, tree, node)].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
        belief, d = _stored(read, trees)(trees.nodes, tree, node), len(seen)
        if len(belief) == 2 * d:
            v, projected = belief[:d] * seen, matmul(belief[d:], seen)
        else:
            product = matmul(seen, belief.reshape(d, d + 1))
            v, projected = product[:d], product[d]
        inverse = lax.rsqrt(jnp.maximum(matmul(v, v), 1e-30))
        z = projected * inverse
        other = reach * 0.5 * lax.erfc(jnp.abs(z) * 0.5**0.5)
        forks, width = other > cutoff, 1 << (31 - lax.clz(node + 1))
        first, other = jnp.arange(2) == 0, jnp.where(forks, other, 0)
        children = node + width * jnp.where(first == (z >= 0), 1, 2)
        walk = walk._replace(
            size=end + 1 + forks,
            splits=at + 1,
            node=write(walk.node, children, end),
            reach=write(walk.reach, jnp.where(first, reach - other, other), end),
            z=write(walk.z, z, at),
            child=write(walk.child, end, at),
            changes=walk.changes + (forks | is_on(rule.forgetting)),
            changing=write(walk.changing, at, walk.changes),
            e=write(walk.e, v * inverse, walk.changes),
            scale=write(walk.scale, exponent_scale(1 / inverse), walk.changes),
        )
        return walk, read(walk.node, at + 1), read(walk.reach, at + 1)

    walk = walk._replace(size=jnp.int32(1), splits=jnp.int32(0), changes=jnp.int32(0))
    return lax.while_loop(lambda c: c[1] < nodes, split, (walk, jnp.int32(0), jnp.float32(1)))[0]


def _read_leaves(
    trees: Stack, tree: Array, walk: _Walk, known: Array, y: Array
) -> tuple[_Walk, Array]:
    """Each leaf's likelihood u, and the prediction."""

    def leaf(at: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        alpha = read(trees.alpha, tree, _leaf(trees, walk, at)) * known
        mean = alpha * (1 / alpha.sum())
        return write(carry[0], read(mean, y), at), carry[1] + read(walk.reach, at) * mean

    u, prediction = lax.fori_loop(walk.splits, walk.size, leaf, (walk.u, jnp.zeros(len(known))))
    return walk._replace(u=u), prediction


def _pass_up(walk: _Walk) -> _Walk:
    def split(done: Array, u: Array) -> Array:
        child = read(walk.child, at := walk.splits - 1 - done)
        share = read(walk.reach, child) / read(walk.reach, at)
        return write(u, share * read(u, child) + (1 - share) * read(u, child + 1), at)

    return walk._replace(u=lax.fori_loop(0, walk.splits, split, walk.u))


def _update_splits(
    trees: Stack, tree: Array, walk: _Walk, p: Array, active: Array, rule: Rule
) -> Stack:
    def split(change: Array, nodes: Array) -> Array:
        at, e = read(walk.changing, change), read(walk.e, change)
        node, reach, z, child = (read(a, at) for a in (walk.node, walk.reach, walk.z, walk.child))
        contrast = jnp.where(z >= 0, 1, -1) * (read(walk.u, child) - read(walk.u, child + 1))
        forks = read(walk.reach, child) < reach if is_on(rule.forgetting) else True
        kappa = forks * reach * jnp.exp(-z * z / 2) / (2 * jnp.pi) ** 0.5 * contrast / p
        c = splits.shrinkage(kappa, z, rule.forgetting * reach)
        belief, d = _stored(read, trees)(nodes, tree, node), len(e)
        if len(belief) == 2 * d:
            root, mean = belief[:d], belief[d:]
            belief = jnp.append(root * jnp.sqrt(1 - c * e * e), mean + kappa * root * e)
        else:
            g = matmul(belief.reshape(d, d + 1), jnp.append(e, 0))
            step = jnp.append(splits.root_step(c) * e, -kappa)
            belief -= _stored(jnp.outer, trees)(g, step).ravel()
        return write(nodes, belief * read(walk.scale, change), tree, node)

    return trees._replace(nodes=lax.fori_loop(0, walk.changes * active, split, trees.nodes))


def _update_leaves(
    trees: Stack,
    tree: Array,
    walk: _Walk,
    p: Array,
    active: Array,
    known: Array,
    y: Array,
    rule: Rule,
) -> Stack:
    hit = jnp.arange(len(known)) == y

    def leaf(at: Array, stack: Array) -> Array:
        alpha, reach = read(stack, tree, index := _leaf(trees, walk, at)), read(walk.reach, at)
        if is_on(rule.forgetting):
            alpha = dirichlet.fade(alpha, known, rule.forgetting * reach)
        alpha = rule.match(alpha, known, hit, jnp.minimum(reach * read(walk.u, at) / p, 1))
        return write(stack, alpha, tree, index)

    return trees._replace(alpha=lax.fori_loop(walk.splits, walk.size * active, leaf, trees.alpha))


def _stored(f: Callable[..., Array], trees: Stack) -> Callable[..., Array]:
    """Fused, a node would be read in short loops, which XLA does not vectorise."""
    return unfused(f) if trees.nodes.shape[-1] <= _LARGEST_CALL else f


def _leaf(trees: Stack, walk: _Walk, at: Array) -> Array:
    return read(walk.node, at) - trees.nodes.shape[1]
