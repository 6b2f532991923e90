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
PLAIN = 2  # the place of the power 1


def mean_probability(mean: Array, losses: Array, mask: Array, earlier: Array) -> Array:
    """The running mean of the probability given to the label, after `earlier` rows and these."""
    gain = (mask * (jnp.exp(-losses) - mean[..., None])).sum(-1)
    return mean + gain / jnp.maximum(earlier + mask.sum(), 1)


def losses_by_power(logits: Array, known: Array, y: Array, mask: Array) -> Array:
    """Each row's log loss with the probabilities raised to each power, (POWERS, rows)."""
    log_probs = log_softmax_among(logits * POWERS[:, None, None], known, None)
    return jax.vmap(label_losses, (0, None, None))(log_probs, y, mask)


def leaders(mean: Array, losses: Array, mask: Array, earlier: Array) -> Array:
    """Before each row, which model had the highest `mean_probability`."""
    return _before_each(mean * earlier, mask * jnp.exp(-losses)).argmax(0)


def recent_sum(total: Array, losses: Array, mask: Array, earlier: Array) -> tuple[Array, Array]:
    """A running sum that favours later rows, as the model that they met is nearer today's.

    Returns it after the rows, and up to a common factor before each.
    """
    count = jnp.maximum(earlier + mask.sum(), 1)
    kept = (earlier / count) ** 4 * total
    added = mask * ((earlier + jnp.cumsum(mask)) / count) ** 4 * losses
    return kept + added.sum(-1), _before_each(kept, added)


def _before_each(start: Array, added: Array) -> Array:
    return jnp.cumsum(jnp.concatenate([start[..., None], added[..., :-1]], -1), -1)


def calibrated(logits: Array, power_losses: Array) -> Array:
    return logits * jnp.asarray(POWERS)[power_losses.argmin(-1), None]
