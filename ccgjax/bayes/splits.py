"""A Gaussian belief about a split's hyperplane θ. An input ξ goes left if θᵀξ ≥ 0.

Nodes lie along the last axis of every array, which is the one that vectorises.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.fusion import unfused

# One example may shrink a variance to this share of itself, but no further.
_LEAST_SHARE = 1e-3
# The longest sum that XLA will fuse into one pass.
_TERMS = 48


class Splits(NamedTuple):
    """θ ~ N(mean, Σ). Σ itself would lose definiteness in float32, so a square root is kept.

    Attributes:
        mean: (d, nodes).
        root: (d, d, nodes) with Σ = root rootᵀ; or, for a diagonal Σ, the deviations (d, nodes).
    """

    mean: Array
    root: Array

    @property
    def diagonal(self) -> bool:
        return self.root.ndim == self.mean.ndim


def margin(splits: Splits, xi: Array) -> tuple[Array, Array]:
    """z = μᵀξ / s with s² = ξᵀΣξ, so that P(left) = Φ(z); and the unit vector e = rootᵀξ / s."""
    v = splits.root * xi if splits.diagonal else dot(splits.root, xi[:, None], axis=0)
    inverse = jax.lax.rsqrt(jnp.maximum(dot(v, v), 1e-30))
    return dot(splits.mean, xi) * inverse, v * inverse


def shrinkage(kappa: Array, z: Array, forget: Array | float) -> Array:
    """The c of Σ ← Σ − c g gᵀ, which is κ(κ + z) (Eq. 17). It is negative when Σ grows.

    Forgetting widens Σ along g alone, and only while the split is sure of itself. Widening all
    of Σ would blow up in the directions that the data never visits.
    """
    return jnp.minimum(kappa * (kappa + z), 1 - _LEAST_SHARE) - forget * (1 - 1 / (1 + z * z))


@unfused
def root_step(c: Array) -> Array:
    """The γ for which (I − γ e eᵀ)² = I − c e eᵀ, in a form that does not cancel."""
    return c / (1 + jnp.sqrt(1 - c))


def update(splits: Splits, e: Array, kappa: Array, c: Array) -> Splits:
    """Eq. 16 and 17: with g = Σξ / s, μ ← μ + κ g and Σ ← Σ − c g gᵀ."""
    (mean, root), scale = splits, rescaling(splits.mean)
    if splits.diagonal:
        return Splits((mean + kappa * root * e) * scale, root * jnp.sqrt(1 - c * e * e) * scale)
    g = dot(root, e[None], axis=1)
    return Splits((mean + kappa * g) * scale, (root - g[:, None] * (root_step(c) * e)) * scale)


@unfused
def rescaling(mean: Array) -> Array:
    """What brings each mean near unit length. A split ignores θ's scale, which drifts to zero.

    It is a power of two, so rescaling rounds nothing.
    """
    exponent = jax.lax.bitcast_convert_type(jnp.sqrt(dot(mean, mean)), jnp.int32) >> 23
    return jax.lax.bitcast_convert_type((254 - exponent) << 23, jnp.float32)


def dot(a: Array, b: Array, axis: int = 0) -> Array:
    """(a * b).sum(axis), written out: XLA's own reduction would store all the products first."""
    size = a.shape[axis]
    if size > _TERMS and a.ndim == 2:
        return (a * b).sum(axis)  # few products, and many terms to compile

    def add_terms(total: Array, a: Array, b: Array, start: int) -> Array:
        for i in range(start, min(start + _TERMS, size)):
            total += jax.lax.index_in_dim(a, i, axis, False) * jax.lax.index_in_dim(
                b, i, axis, False
            )
        return total

    total = jnp.zeros(())
    for start in range(0, size, _TERMS):
        total = unfused(functools.partial(add_terms, start=start))(total, a, b)
    return total
