"""RanPAC's head: ridge regression on random features of fixed ones."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve
from jax.tree_util import Partial

from ccgjax.base import Learner, Predictor
from ccgjax.bayes import shared
from ccgjax.checks import require_at_least, require_share
from ccgjax.common.arrays import log_softmax_among, matmul
from ccgjax.parts.statistics import StreamingState, lifted, streaming_gaussians


def ranpac(
    *,
    num_classes: int,
    shrinkage: float = 0.03,
    random_features: int = 10_000,
    calibrate: bool = True,
) -> Learner[Any]:
    r"""RanPAC's head: ridge regression from random features to labels. It stores no example.

    $$h = \operatorname{relu}(xP), \qquad W = (H^\top H + \lambda I)^{-1} H^\top Y$$

    P is fixed and random, and Y is one-hot. The logits are a multiple of asinh(10 hW).

    Paper: McDonnell et al., "RanPAC: Random Projections and Pre-trained Models for Continual
    Learning" (2023).

    Departures: no adapter is trained on the first task. The authors choose λ anew from each task's
    examples, which a stream does not keep. Here it is s / (1 − s) times the mean of the diagonal of
    the scatter within classes, where s is the shrinkage. They give no probabilities.

    Args:
        num_classes: how many classes there is room for.
        shrinkage: sets λ, as `lda`'s does its covariance.
        random_features: the length of h. Time and space grow with its square.
        calibrate: fit the probabilities' temperature on the stream, as `calibrated` does.

    Examples:
        >>> learner = ccgjax.ranpac(num_classes=2, random_features=20)
        >>> key, batch = jax.random.key(0), ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, batch.x).argmax(1).tolist()
        [0, 1]
    """
    require_share("()", shrinkage=shrinkage)
    require_at_least(1, random_features=random_features)

    def predictor(state: StreamingState) -> Predictor:
        weights = ridge_weights(state, shrinkage)
        return Partial(_predict, state.projection, weights, state.counts > 0)

    return streaming_gaussians(num_classes, random_features, True, predictor, calibrate)


def ridge_weights(state: StreamingState, shrinkage: float) -> Array:
    """HᵀH is the scatter plus a term of the class means, which Woodbury's identity takes apart.

    Adding the two would round away much of the scatter in float32.
    """
    counts = state.counts
    factor = shared.shrunk_factor(state.scatter, counts, shrinkage, None)
    degrees = shared.degrees_of_freedom(counts)
    solved = cho_solve((factor, True), state.means.T) * (1 - shrinkage) / degrees
    between = matmul(state.means, solved) + jnp.diag(1 / jnp.maximum(counts, 1))
    return jnp.linalg.solve(between, solved.T).T


def _predict(
    projection: Array, weights: Array, known: Array, x: Array, task: Any, allowed: Array | None
) -> Array:
    # A score estimates a probability, so its logit is like a logarithm that allows negatives.
    logits = 3 * jnp.arcsinh(10 * matmul(lifted(projection, x), weights))
    return log_softmax_among(logits, known, allowed)
