"""The nearest class mean, on fixed features."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import Learner, Predictor
from ccgjax.bayes import gaussian
from ccgjax.parts.statistics import StreamingState, lifted, streaming_gaussians


def class_means(*, num_classes: int, calibrate: bool = False) -> Learner[Any]:
    r"""Predicts the class with the nearest mean. It stores no example, and forgets nothing.

    $$p(y \mid x) \propto \exp(-\lVert x - \bar x_y \rVert^2 / 2v)$$

    Paper: Mensink et al., "Distance-Based Image Classification" (2013).

    Departures: no metric is learnt, and v is the variance within classes.

    Args:
        num_classes: how many classes there is room for.
        calibrate: fit the probabilities' temperature on the stream, as `calibrated` does.

    Examples:
        >>> learner, key = ccgjax.class_means(num_classes=2), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.means.tolist()
        [[1.0], [8.0]]
    """

    def predictor(state: StreamingState) -> Predictor:
        free = (state.counts.sum() - (state.counts > 0).sum()) * state.means.shape[1]
        variance = jnp.where(state.scatter > 0, state.scatter / jnp.maximum(free, 1), 1)
        return Partial(_predict, gaussian.Posterior(state.means, state.counts), variance)

    return streaming_gaussians(num_classes, None, False, predictor, calibrate)


def _predict(p: Any, variance: Any, x: Array, task: Any, allowed: Array | None) -> Array:
    return gaussian.log_predictive(p, lifted(None, x), allowed, variance)
