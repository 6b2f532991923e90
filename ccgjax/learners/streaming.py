"""Gaussian classifiers on fixed features. They store no example, and forget nothing.

Their states are exact sufficient statistics, so the order of the stream and its cut into batches
matter only to rounding.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import (
    HIGHEST,
    Batch,
    Info,
    Key,
    Learner,
    Predictor,
    blank_padding,
    require_at_least,
    require_share,
)
from ccgjax.bayes import gaussian, shared
from ccgjax.embedding import as_floats


class StreamingState(NamedTuple):
    means: Array
    counts: Array
    scatter: Array  # about the class means: a matrix, or for `class_means` just its trace
    projection: Array | None


def class_means(*, num_classes: int) -> Learner[StreamingState]:
    """Predicts the class with the nearest mean. One pooled variance gives the probabilities."""

    def predictor(state: StreamingState) -> Predictor:
        free = (state.counts.sum() - (state.counts > 0).sum()) * state.means.shape[1]
        variance = jnp.where(state.scatter > 0, state.scatter / jnp.maximum(free, 1), 1)
        return Partial(_nearest, gaussian.Posterior(state.means, state.counts), variance)

    return _learner(num_classes, None, False, predictor)


def lda(
    *, num_classes: int, shrinkage: float = 0.01, random_features: int | None = None
) -> Learner[StreamingState]:
    """Streaming linear discriminant analysis (Hayes and Kanan, 2020).

    Args:
        num_classes: how many classes there is room for.
        shrinkage: the weight of an isotropic covariance of the same trace, against the estimate.
        random_features: first lifts each input to this many values of relu(x @ W), for a fixed
            random W. Time and space grow with their square.
    """
    require_share("(]", shrinkage=shrinkage)
    if random_features is not None:
        require_at_least(1, random_features=random_features)

    def predictor(state: StreamingState) -> Predictor:
        factor = shared.shrunk_factor(state.scatter, state.counts, shrinkage, None)
        layer = shared.discriminant(shared.SharedPosterior(state.means, state.counts, factor))
        return Partial(_discriminate, state.projection, layer, state.counts > 0)

    return _learner(num_classes, random_features, True, predictor)


def _learner(
    num_classes: int, random_features: int | None, full: bool, predictor: Any
) -> Learner[StreamingState]:
    require_at_least(1, num_classes=num_classes)

    def init(key: Key, batch: Batch) -> StreamingState:
        inputs = math.prod(batch.x.shape[1:])
        size = random_features or inputs
        projection = jax.random.normal(key, (inputs, size)) if random_features else None
        means, counts = jnp.zeros((num_classes, size)), jnp.zeros(num_classes, jnp.int32)
        return StreamingState(means, counts, jnp.zeros((size, size) if full else ()), projection)

    def update(key: Key, state: StreamingState, batch: Batch) -> tuple[StreamingState, Info]:
        x, y, mask = blank_padding(batch, batch.mask)[:3]
        z = _features(state.projection, x)
        new = gaussian.posterior(z, y, mask, num_classes)
        counts = state.counts + new.counts
        share, shift = new.counts / jnp.maximum(counts, 1), new.means - state.means
        # Chan's merge of two scatters, as one product. Raw second moments would cancel badly.
        between = shift * jnp.sqrt(state.counts / jnp.maximum(counts, 1))[:, None]
        rows = jnp.where(mask[:, None], z - new.means[y] + between[y], 0)
        more = jnp.matmul(rows.T, rows, precision=HIGHEST) if full else jnp.square(rows).sum()
        means = state.means + share[:, None] * shift
        spread = jnp.square(rows).mean(1).sum() / jnp.maximum(mask.sum(), 1)
        return StreamingState(means, counts, state.scatter + more, state.projection), Info(spread)

    return Learner(init, update, predictor)


def _features(projection: Array | None, x: Array) -> Array:
    z = as_floats(x).reshape(len(x), -1)
    if projection is None:
        return z
    return jax.nn.relu(jnp.matmul(z, projection, precision=HIGHEST)) * len(projection) ** -0.5


def _nearest(p: Any, variance: Any, x: Array, task: Any, allowed: Array | None) -> Array:
    return gaussian.log_predictive(p, _features(None, x), allowed, variance)


def _discriminate(
    projection: Array | None, layer: Any, known: Array, x: Array, task: Any, allowed: Array | None
) -> Array:
    centre, weights, bias = layer
    return shared.linear_predictive(centre, weights, bias, known, _features(projection, x), allowed)
