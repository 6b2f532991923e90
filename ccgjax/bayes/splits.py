"""A Gaussian belief about a split's hyperplane θ. An input ξ goes left if θᵀξ ≥ 0.

Nodes lie along the last axis of every array, which is the one that vectorises.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ccgjax.base import Array

# One example may shrink a variance to this share of itself, but no further.
_LEAST_SHARE = 1e-3


class Splits(NamedTuple):
    """θ ~ N(mean, Σ). Σ itself would lose definiteness in float32, so a square root is kept.

    Attributes:
        root: Σ = root rootᵀ; or, for a diagonal Σ, the deviations.
    """

    mean: Float[Array, "d nodes"]
    root: Float[Array, "d d nodes"] | Float[Array, "d nodes"]

    @property
    def diagonal(self) -> bool:
        return self.root.ndim == self.mean.ndim


def margin(
    splits: Splits, xi: Float[Array, "d #nodes"]
) -> tuple[Float[Array, "nodes"], Float[Array, "d nodes"]]:
    """z = μᵀξ / s with s² = ξᵀΣξ, so that P(left) = Φ(z); and the unit vector e = rootᵀξ / s."""
    v = splits.root * xi if splits.diagonal else (splits.root * xi[:, None]).sum(0)
    inverse = jax.lax.rsqrt(jnp.maximum((v * v).sum(0), 1e-30))
    return (splits.mean * xi).sum(0) * inverse, v * inverse


def shrinkage(
    kappa: Float[Array, "*nodes"], z: Float[Array, "*nodes"], forget: Float[Array, "*nodes"] | float
) -> Float[Array, "*nodes"]:
    """The c of Σ ← Σ − c g gᵀ, which is κ(κ + z) (Eq. 17). It is negative when Σ grows.

    Forgetting widens Σ along g alone, and only while the split is sure of itself. Widening all
    of Σ would blow up in the directions that the data never visits.
    """
    return jnp.minimum(kappa * (kappa + z), 1 - _LEAST_SHARE) - forget * (1 - 1 / (1 + z * z))


def root_step(c: Float[Array, "*nodes"]) -> Float[Array, "*nodes"]:
    """The γ for which (I − γ e eᵀ)² = I − c e eᵀ, in a form that does not cancel."""
    return c / (1 + jnp.sqrt(1 - c))


def update(
    splits: Splits,
    e: Float[Array, "d nodes"],
    kappa: Float[Array, "nodes"],
    c: Float[Array, "nodes"],
) -> Splits:
    """Eq. 16 and 17: with g = Σξ / s, μ ← μ + κ g and Σ ← Σ − c g gᵀ."""
    (mean, root), scale = splits, rescaling(splits.mean)
    if splits.diagonal:
        return Splits((mean + kappa * root * e) * scale, root * jnp.sqrt(1 - c * e * e) * scale)
    g = (root * e).sum(1)
    return Splits((mean + kappa * g) * scale, (root - g[:, None] * (root_step(c) * e)) * scale)


def rescaling(mean: Float[Array, "d nodes"]) -> Float[Array, "nodes"]:
    """What brings each mean near unit length. A split ignores θ's scale, which drifts to zero.

    It is a power of two, so rescaling rounds nothing.
    """
    _, exponent = jnp.frexp(jnp.linalg.norm(mean, axis=0))
    return jnp.ldexp(1.0, 1 - exponent)
