"""Class-conditional Gaussians on an embedding. Equations are Lee and Storkey's (2022).

The model (Eq. 1) is z | y ~ N(μ_y, I), with a flat prior on each mean μ_y. The posterior (Eq. 10)
is μ_c ~ N(means[c], I / counts[c]), so the moments stand for it. A Gaussian prior is the moments of
imagined examples, and conditioning it is `merge`.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ccgjax.base import Array
from ccgjax.bayes.heads import Head, moments_head
from ccgjax.bayes.statistics import Moments
from ccgjax.checks import require_positive


def scores(
    p: Moments, z: Float[Array, "rows features"], variance: Float[Array, ""] | float | None
) -> Float[Array, "rows classes"]:
    """Eq. 2: log p(z | y), less a constant."""
    distances = jnp.square(z[:, None] - p.means).sum(-1)
    if variance is None:
        exact = 1 + 1 / jnp.maximum(p.counts, 1)
        return -0.5 * (distances / exact + z.shape[1] * jnp.log(exact))
    return -0.5 * distances / variance


def kl(p: Moments, q: Moments) -> Float[Array, "classes"]:
    """Eq. 7, for each class. At fixed counts only the means' distance varies, which is Eq. 4."""
    ratio = jnp.maximum(q.counts, 1) / jnp.maximum(p.counts, 1)
    spread = p.means.shape[1] * (ratio - 1 - jnp.log(ratio))
    divergence = 0.5 * (spread + q.counts * jnp.square(p.means - q.means).sum(-1))
    return jnp.where((p.counts > 0) == (q.counts > 0), divergence, jnp.inf)


def gaussian_head(variance: float | None = 1.1) -> Head:
    """The paper's head: one isotropic Gaussian a class.

    Args:
        variance: Eq. 2's 1 + 1/(m − r), the same for every class. None gives a class with n
            examples its exact predictive variance 1 + 1/n, and the matching normaliser.

    Examples:
        >>> head = gaussian_head()
        >>> p = head.posterior(jnp.array([[-1.0], [1.0]]), jnp.array([0, 1]), jnp.ones(2, bool), 3)
        >>> jnp.exp(head.log_predictive(p, jnp.array([[0.0]]), None))
        Array([[0.5, 0.5, 0. ]], dtype=float32)
    """
    if variance is not None:
        require_positive(variance=variance)
    return moments_head(jax.jit(partial(scores, variance=variance)), kl=kl, couples_classes=False)


def pooled_variance_head() -> Head:
    """The head of `class_means`: isotropic Gaussians, with the variance found within classes."""
    return moments_head(_pooled_scores, scatter="trace")


def _pooled_scores(p: Moments, z: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
    assert p.scatter is not None
    variance = p.scatter / p.degrees_of_freedom() / z.shape[1]
    return scores(p, z, jnp.where(variance > 0, variance, 1))
