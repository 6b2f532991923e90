"""The sufficient statistics of Gaussian classes, gathered from a stream.

They are exact, so the order of the stream and its cut into batches
matter only to rounding.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.bayes import gaussian
from ccgjax.checks import require_at_least
from ccgjax.common.arrays import matmul
from ccgjax.common.kinds import require_batch
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import as_floats
from ccgjax.parts.calibration import calibrated


class StreamingState(NamedTuple):
    means: Array
    counts: Array
    scatter: Array  # about the class means: a matrix, or for `class_means` just its trace
    projection: Array | None


def streaming_gaussians(
    num_classes: int, random_features: int | None, full: bool, predictor: Any, calibrate: bool
) -> Learner[Any]:
    require_at_least(1, num_classes=num_classes)

    def init(key: Key, batch: Batch) -> StreamingState:
        require_batch(batch=batch)
        inputs = math.prod(batch.x.shape[1:])
        size = random_features or inputs
        projection = jax.random.normal(key, (inputs, size)) if random_features else None
        means, counts = jnp.zeros((num_classes, size)), jnp.zeros(num_classes, jnp.int32)
        return StreamingState(means, counts, jnp.zeros((size, size) if full else ()), projection)

    def update(key: Key, state: StreamingState, batch: Batch) -> tuple[StreamingState, Info]:
        x, y, mask = blank_padding(batch, batch.mask)[:3]
        z = lifted(state.projection, x)
        new = gaussian.posterior(z, y, mask, num_classes)
        counts = state.counts + new.counts
        share, shift = new.counts / jnp.maximum(counts, 1), new.means - state.means
        # Chan's merge of two scatters, as one product. Raw second moments would cancel badly.
        between = shift * jnp.sqrt(state.counts / jnp.maximum(counts, 1))[:, None]
        rows = jnp.where(mask[:, None], z - new.means[y] + between[y], 0)
        more = matmul(rows.T, rows) if full else jnp.square(rows).sum()
        means = state.means + share[:, None] * shift
        spread = jnp.square(rows).mean(1).sum() / jnp.maximum(mask.sum(), 1)
        return StreamingState(means, counts, state.scatter + more, state.projection), Info(spread)

    learner = Learner(init, update, predictor)
    if not calibrate:
        return learner

    def calibrated_update(key: Key, state: Any, batch: Batch) -> tuple[Any, Info]:
        # Factorising a covariance costs about as much as learning a fifth of its size in rows.
        interval = state.latest.means.shape[1] // 5 if full else 0
        return calibrated(learner, interval).update(key, state, batch)

    return calibrated(learner)._replace(update=calibrated_update)


def lifted(projection: Array | None, x: Array) -> Array:
    """The inputs as flat floats, or their random ReLU features."""
    z = as_floats(x).reshape(len(x), -1)
    if projection is None:
        return z
    return jax.nn.relu(matmul(z, projection)) * len(projection) ** -0.5
