"""Class-conditional Gaussians with one covariance: z | y ~ N(μ_y, Σ).

Σ is a point estimate: the scatter within classes, shrunk towards a multiple of the identity.
Given Σ, this is the isotropic model on whitened inputs, so the equations are those of `gaussian`.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float, Real

from ccgjax.base import Array
from ccgjax.bayes import gaussian
from ccgjax.bayes.heads import Head, moments_head
from ccgjax.bayes.statistics import Moments
from ccgjax.checks import InputError, require_positive, require_share
from ccgjax.common.arrays import matmul

Shrinkage = float | Literal["auto"]


class SharedPosterior(NamedTuple):
    """μ_c ~ N(means[c], Σ / counts[c]), where Σ = factor @ factor.T.

    The other fields are the linear discriminant that follows from those.
    """

    counts: Real[Array, "classes"]
    means: Float[Array, "classes features"]
    factor: Float[Array, "features features"]
    centre: Float[Array, "features"]
    weights: Float[Array, "features classes"]
    bias: Float[Array, "classes"]


def oracle_shrinkage(moments: Moments) -> Float[Array, ""]:
    """The one whose covariance is expected to be nearest the truth (OAS; Chen et al., 2010)."""
    assert moments.scatter is not None
    size, trace = len(moments.scatter), jnp.trace(moments.scatter)
    squares = jnp.square(moments.scatter / jnp.where(trace > 0, trace, 1)).sum()
    excess = jnp.maximum(squares - 1 / size, 1e-9)  # over that of a multiple of the identity
    return jnp.clip((squares + 1) / (moments.degrees_of_freedom() + 1) / excess, 1e-3, 1)


def shrinkage_for(moments: Moments) -> Float[Array, ""]:
    """The oracle's heeds only the largest variances, but inverting magnifies the least ones."""
    size = moments.means.shape[1]
    return jnp.maximum(
        oracle_shrinkage(moments), 0.5 * size / (size + moments.degrees_of_freedom())
    )


def shrunk_factor(
    moments: Moments, shrinkage: Shrinkage, target: float | None
) -> Float[Array, "features features"]:
    """Returns the Cholesky factor of `shrunk_covariance`."""
    return jnp.linalg.cholesky(shrunk_covariance(moments, shrinkage, target))


def shrunk_covariance(
    moments: Moments, shrinkage: Shrinkage, target: float | None
) -> Float[Array, "features features"]:
    """Returns (1 − shrinkage) S + shrinkage · target · I.

    S is the unbiased estimate from the scatter. A target of None is the mean variance in S.
    """
    if moments.scatter is None or moments.scatter.ndim != 2:
        raise InputError("this head needs moments with the full scatter")
    estimate = moments.scatter / moments.degrees_of_freedom()
    weight: Any = shrinkage_for(moments) if isinstance(shrinkage, str) else shrinkage
    usual = jnp.trace(estimate) / len(estimate)
    scale = jnp.where(usual > 0, usual, 1) if target is None else target
    ridge = weight * scale + 1e-5 * usual  # rounding can leave S a little short of positive
    return (1 - weight) * estimate + ridge * jnp.eye(len(estimate))


def fit(moments: Moments, shrinkage: Shrinkage, target: float | None) -> SharedPosterior:
    # Any centre gives the same probabilities. This one keeps the scores small.
    return _discriminant(moments, shrunk_factor(moments, shrinkage, target), moments.counts)


def fit_directions(moments: Moments, shrinkage: Shrinkage) -> SharedPosterior:
    """As if the whitened means all lay equally far from their average. `cosine_lda` says how."""
    counts, size = moments.counts, moments.means.shape[1]
    p = _discriminant(moments, shrunk_factor(moments, shrinkage, None), counts > 0)
    squared_lengths, errors = -2 * p.bias, size / jnp.maximum(counts, 1)
    usual = (counts * (squared_lengths - errors)).sum() / jnp.maximum(counts.sum(), 1)
    gains = jnp.sqrt((usual.clip(0) + errors / 2) / squared_lengths.clip(1e-12))
    return p._replace(weights=p.weights * gains, bias=jnp.zeros_like(p.bias))


def _discriminant(moments: Moments, factor: Array, masses: Array) -> SharedPosterior:
    """Centred on the average of the means under these masses."""
    counts, means = moments.counts, moments.means
    centre = matmul(masses / jnp.maximum(masses.sum(), 1), means)
    white = solve_triangular(factor, (means - centre).T, lower=True)
    weights = solve_triangular(factor, white, lower=True, trans="T")
    return SharedPosterior(counts, means, factor, centre, weights, -0.5 * jnp.square(white).sum(0))


def scores(p: SharedPosterior, z: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
    """Eq. 2 with Mahalanobis distances. It is linear, as the term in z alone cancels."""
    return matmul(z - p.centre, p.weights) + p.bias


def whiten(p: SharedPosterior, z: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
    """Coordinates in which Σ is the identity."""
    return solve_triangular(p.factor, z.T, lower=True).T


def kl(p: SharedPosterior, q: SharedPosterior) -> Float[Array, "classes"]:
    """Eq. 7 with Σ held at p's, so that it splits by class."""
    return gaussian.kl(*(Moments(each.counts, whiten(p, each.means)) for each in (p, q)))


def shared_covariance_head(shrinkage: Shrinkage = 0.5, target: float | None = 1.0) -> Head:
    """One Gaussian a class, with a covariance that they share and that the examples estimate.

    Args:
        shrinkage: the weight of an isotropic covariance against the estimate. "auto" takes it from
            the data: much for few examples, and little for many.
        target: that covariance's variance. The paper's is 1. None is the estimate's mean variance,
            as in `lda`, which makes predictions independent of the features' scale.
    """
    if shrinkage != "auto":
        require_share("(]", shrinkage=shrinkage)
    if target is not None:
        require_positive(target=target)
    shrunk_fit = partial(fit, shrinkage=shrinkage, target=target)
    return moments_head(scores, scatter="full", fit=shrunk_fit, kl=kl, whiten=whiten)


def cosine_head(shrinkage: Shrinkage = "auto") -> Head:
    """The cosine to each class's mean, after whitening. It is the head of `cosine_lda`.

    Args:
        shrinkage: as in `shared_covariance_head`.
    """
    if shrinkage != "auto":
        require_share("(]", shrinkage=shrinkage)
    directions = partial(fit_directions, shrinkage=shrinkage)
    return moments_head(scores, scatter="full", fit=directions, kl=kl, whiten=whiten)
