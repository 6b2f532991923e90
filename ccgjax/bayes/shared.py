"""Class-conditional Gaussians with one covariance: z | y ~ N(μ_y, Σ).

Σ is a point estimate: the scatter within classes, shrunk towards a multiple of the identity.
Given Σ, this is the isotropic model on whitened inputs, so the equations are those of `gaussian`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from ccgjax.bayes import gaussian
from ccgjax.bayes.gaussian import Head
from ccgjax.checks import require_share
from ccgjax.common.arrays import log_softmax_among, matmul


class SharedPosterior(NamedTuple):
    """μ_c ~ N(means[c], Σ / counts[c]), where Σ = factor @ factor.T."""

    means: Array
    counts: Array
    factor: Array


def within_scatter(z: Array, y: Array, mask: Array, means: Array) -> Array:
    """The sum of each real row's outer product about its class's mean."""
    residuals = jnp.where(mask[:, None], z - means[y], 0)
    return matmul(residuals.T, residuals)


def degrees_of_freedom(counts: Array) -> Array:
    """Of the scatter within classes, but at least 1."""
    return jnp.maximum(counts.sum() - (counts > 0).sum(), 1)


def shrunk_factor(scatter: Array, counts: Array, shrinkage: float, target: float | None) -> Array:
    """The Cholesky factor of (1 − shrinkage) S + shrinkage · target · I.

    S is the unbiased estimate from the scatter. A target of None is the mean variance in S, which
    makes predictions independent of the inputs' scale.
    """
    estimate = scatter / degrees_of_freedom(counts)
    usual = jnp.trace(estimate) / len(estimate)
    scale = jnp.where(usual > 0, usual, 1) if target is None else target
    ridge = shrinkage * scale + 1e-5 * usual  # rounding can leave S a little short of positive
    return jnp.linalg.cholesky((1 - shrinkage) * estimate + ridge * jnp.eye(len(estimate)))


def posterior(
    z: Array, y: Array, mask: Array, num_classes: int, shrinkage: float
) -> SharedPosterior:
    means, counts = gaussian.posterior(z, y, mask, num_classes)
    factor = shrunk_factor(within_scatter(z, y, mask, means), counts, shrinkage, 1.0)
    return SharedPosterior(means, counts, factor)


def whiten(p: SharedPosterior, z: Array) -> Array:
    """Coordinates in which Σ is the identity."""
    return solve_triangular(p.factor, z.T, lower=True).T


def log_predictive(p: SharedPosterior, z: Array, allowed: Array | None) -> Array:
    """Eq. 2 with Mahalanobis distances, and one variance for every class."""
    return linear_predictive(*discriminant(p), p.counts > 0, z, allowed)


def discriminant(p: SharedPosterior) -> tuple[Array, Array, Array]:
    """The logits as (z − centre) @ weights + bias, since a term in z alone cancels."""
    centre = matmul(p.counts / jnp.maximum(p.counts.sum(), 1), p.means)  # keeps the logits small
    white = whiten(p, p.means - centre)
    weights = solve_triangular(p.factor, white.T, lower=True, trans="T")
    return centre, weights, -0.5 * jnp.square(white).sum(1)


def linear_predictive(
    centre: Array, weights: Array, bias: Array, known: Array, z: Array, allowed: Array | None
) -> Array:
    return log_softmax_among(matmul(z - centre, weights) + bias, known, allowed)


def kl(p: SharedPosterior, q: SharedPosterior) -> Array:
    """Eq. 7 with Σ held at p's, so that it splits by class."""
    return gaussian.kl(*(gaussian.Posterior(whiten(p, a.means), a.counts) for a in (p, q)))


def shared_covariance_head(shrinkage: float = 0.5) -> Head:
    """One Gaussian a class, with a covariance that they share and that the examples estimate.

    Args:
        shrinkage: the weight of the paper's covariance, I, against the estimate.
    """
    require_share("(]", shrinkage=shrinkage)
    fit = partial(posterior, shrinkage=shrinkage)
    return Head(fit, jax.jit(log_predictive), kl, whiten, couples_classes=True)
