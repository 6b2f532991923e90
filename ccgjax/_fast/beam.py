"""The pruned prediction of `bayes.trees` from a fixed number of each level's likeliest nodes.

A row reaches fewer than 1 / cutoff nodes of a level, so a beam of that width misses none. Unlike
`sparse`, it has no loop over rows, and so it can be exported.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from ccgjax._fast.packed import Packed
from ccgjax._fast.sparse import Stack
from ccgjax.bayes import dirichlet
from ccgjax.bayes.forest import with_bias
from ccgjax.common.arrays import matmul


def suits(forest: Packed) -> bool:
    """Whether it skips most nodes, as fetching one for a row costs more than using it does."""
    count, width = forest.trees.nodes.shape[1], math.ceil(1 / forest.cutoff)
    return 4 * sum(min(2**level, width) for level in range(count.bit_length())) < count


def predict_each(forest: Packed, x: Array, known: Array) -> Array:
    """Each tree's probabilities, (trees, rows, classes)."""

    def predict(member: tuple[Stack, Array | None]) -> Array:
        tree, projection = member
        xi = with_bias(x if projection is None else matmul(x, projection), forest.size)
        leaves, reach = _pass_down(tree, xi, forest.cutoff)
        means = dirichlet.mean(tree.alpha.T, known[:, None]).T
        return matmul(reach[:, None], _at(means, leaves))[:, 0]

    return lax.map(predict, (forest.trees, forest.projection))


def _pass_down(tree: Stack, xi: Array, cutoff: float) -> tuple[Array, Array]:
    """Some leaves for each row, and its probability of reaching each. It reaches no others."""
    width = math.ceil(1 / cutoff)
    places, reach = jnp.zeros((len(xi), 1), "int32"), jnp.ones((len(xi), 1))
    for level in range(len(tree.nodes).bit_length()):
        own = slice(2**level - 1, 2 * 2**level - 1)
        features = None if tree.features is None else _at(tree.features[own], places)
        z = _margins(_at(tree.nodes[own], places), features, xi)
        tail = 0.5 * lax.erfc(jnp.abs(z) * 0.5**0.5)
        tail = jnp.where(reach * tail > cutoff, tail, 0)
        left, right = jnp.where(z >= 0, 1 - tail, tail), jnp.where(z >= 0, tail, 1 - tail)
        reach = jnp.hstack([reach * left, reach * right])
        places = jnp.hstack([places, places + 2**level])
        if reach.shape[1] > width:
            reach, kept = lax.top_k(reach, width)
            places = jnp.take_along_axis(places, kept, 1, mode="promise_in_bounds")
    return places, reach


def _margins(nodes: Array, features: Array | None, xi: Array) -> Array:
    """The z of each row at each of its nodes."""
    seen = xi[:, None]
    if features is not None:
        seen = jnp.take_along_axis(xi, features.reshape(len(xi), -1), 1, mode="promise_in_bounds")
        seen = seen.reshape(features.shape)
    if nodes.shape[-1] == 2 * (d := seen.shape[-1]):
        spread, centre = nodes[..., :d] * seen, (nodes[..., d:] * seen).sum(-1)
    else:
        both = matmul(seen[:, :, None], nodes.reshape(*nodes.shape[:2], d, d + 1))[:, :, 0]
        spread, centre = both[..., :d], both[..., d]
    return centre * lax.rsqrt(jnp.maximum(jnp.square(spread).sum(-1), 1e-30))


def _at(array: Array, places: Array) -> Array:
    return array.at[places].get(mode="promise_in_bounds")
