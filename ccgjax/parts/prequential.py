"""Judging a model by what it predicted for each row before it learnt that row.

That chooses the forest's depth, and calibrates it, with no validation set.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.common.arrays import label_losses, log_softmax_among

#: Calibration raises the probabilities to one of these.
POWERS = np.geomspace(2**-0.5, 4, 11, dtype=np.float32)


def mean_probability(mean: Array, losses: Array, mask: Array, earlier: Array) -> Array:
    """The running mean of the probability given to the label, after `earlier` rows and these."""
    gain = (mask * (jnp.exp(-losses) - mean[..., None])).sum(-1)
    return mean + gain / jnp.maximum(earlier + mask.sum(), 1)


def losses_by_power(logits: Array, known: Array, y: Array, mask: Array) -> Array:
    """Each row's log loss with the probabilities raised to each power, (POWERS, rows)."""
    log_probs = log_softmax_among(logits * POWERS[:, None, None], known, None)
    return jax.vmap(label_losses, (0, None, None))(log_probs, y, mask)


def recent_sum(total: Array, losses: Array, mask: Array, earlier: Array) -> Array:
    """A running sum that favours later rows, as the model that they met is nearer today's."""
    count = jnp.maximum(earlier + mask.sum(), 1)
    weights = mask * ((earlier + jnp.cumsum(mask)) / count) ** 4
    return (earlier / count) ** 4 * total + (weights * losses).sum(-1)


def calibrated(logits: Array, power_losses: Array) -> Array:
    return logits * jnp.asarray(POWERS)[power_losses.argmin()]
