"""Class-conditional Gaussians on an embedding. Equations are Lee and Storkey's (2022).

The model (Eq. 1) is z | y ~ N(μ_y, I), with a flat prior on each mean μ_y.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.checks import InputError, is_number
from ccgjax.common.arrays import log_softmax_among, matmul


class Head(NamedTuple):
    """A Bayesian classifier on embedded examples.

    Attributes:
        posterior: (z, y, mask, num_classes) -> a posterior, given the rows in the mask.
        log_predictive: (posterior, z, allowed) -> log probabilities, (rows, classes).
        kl: (p, q) -> KL(p ‖ q) for each class.
        whiten: (posterior, z) -> coordinates in which, at fixed counts, that KL grows with the
            distance between the two sets' means. Selection (Eq. 4) works there.
        couples_classes: whether one class's examples affect the scores of the others.
    """

    posterior: Callable[[Array, Array, Array, int], Any]
    log_predictive: Callable[[Any, Array, Array | None], Array]
    kl: Callable[[Any, Any], Array]
    whiten: Callable[[Any, Array], Array] = lambda _, z: z
    couples_classes: bool = False


class Posterior(NamedTuple):
    """μ_c ~ N(means[c], I / counts[c]). A count of zero leaves the flat prior."""

    means: Array
    counts: Array


def posterior(z: Array, y: Array, mask: Array, num_classes: int) -> Posterior:
    """Eq. 10: the posterior over each class's mean."""
    members = (y == jnp.arange(num_classes)[:, None]) & mask
    counts = members.sum(1)
    sums = matmul(members.astype(z.dtype), jnp.where(mask[:, None], z, 0))
    return Posterior(sums / jnp.maximum(counts, 1)[:, None], counts)


def condition(prior: Posterior, evidence: Posterior) -> Posterior:
    """A Gaussian prior, given the examples that turn a flat prior into `evidence`."""
    counts = prior.counts + evidence.counts
    share = evidence.counts / jnp.where(counts > 0, counts, 1)
    return Posterior(prior.means + share[:, None] * (evidence.means - prior.means), counts)


def log_predictive(p: Posterior, z: Array, allowed: Array | None, variance: float | None) -> Array:
    """Eq. 2: log p(y | z), among the allowed classes that have an example."""
    distances = jnp.square(z[:, None] - p.means).sum(-1)
    if variance is None:
        exact = 1 + 1 / jnp.maximum(p.counts, 1)
        logits = -0.5 * (distances / exact + z.shape[1] * jnp.log(exact))
    else:
        logits = -0.5 * distances / variance
    return log_softmax_among(logits, p.counts > 0, allowed)


def kl(p: Posterior, q: Posterior) -> Array:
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
    if variance is not None and not (is_number(variance) and 0 < variance < jnp.inf):
        raise InputError(f"variance must be a positive number, not {variance!r}")
    return Head(posterior, jax.jit(partial(log_predictive, variance=variance)), kl)
