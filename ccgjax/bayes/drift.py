"""Carrying the moments of examples that are gone along with an embedding that moves."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from ccgjax.base import Array
from ccgjax.bayes.statistics import Moments, moments
from ccgjax.common.arrays import matmul


def drift_of(
    old: Float[Array, "rows features"],
    new: Float[Array, "rows features"],
    mask: Bool[Array, "rows"],
) -> Moments:
    """Sums up how these rows' features have moved. `merge` joins the results of several batches."""
    return moments(jnp.hstack([old, new - old]), jnp.zeros(len(old), int), mask, 1)


def carried(before: Moments, drift: Moments, ridge: float | Array = 0.03) -> Moments:
    r"""Moves moments by the affine map that best takes a drift's old features to its new ones.

    $$\mu_c \leftarrow \mu_c A + b, \qquad S \leftarrow A^\top S A$$

    Args:
        before: moments under the old features. A diagonal or a trace stays one.
        drift: from `drift_of`.
        ridge: pulls A towards the identity, in units of the old features' mean scatter. So
            directions that the rows do not span stay put.

    Examples:
        >>> old, y, mask = jnp.array([[0.0], [2.0]]), jnp.zeros(2, int), jnp.ones(2, bool)
        >>> carried(moments(old + 5, y, mask, 1), drift_of(old, old + 1, mask)).means.tolist()
        [[7.0]]
    """
    identity, (centre, shift) = jnp.eye(before.means.shape[1]), jnp.split(drift.means[0], 2)
    gram, cross = jnp.split(jnp.asarray(drift.scatter)[: len(identity)], 2, axis=1)
    penalty = ridge * jnp.trace(gram) / len(gram) + 1e-12
    change = jax.scipy.linalg.solve(gram + penalty * identity, cross, assume_a="pos")
    means = before.means + shift + matmul(before.means - centre, change)
    linear, scatter = identity + change, before.scatter
    if scatter is not None and scatter.ndim == 2:
        scatter = matmul(linear.T, matmul(scatter, linear))
    elif scatter is not None:
        gains = jnp.square(linear)
        scatter = matmul(scatter, gains) if scatter.ndim else scatter * gains.sum(0).mean()
    return Moments(before.counts, jnp.where(before.counts[:, None] > 0, means, 0), scatter)
