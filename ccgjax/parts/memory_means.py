"""Predicting from the class means of a memory."""

import functools
from typing import Any

from jax import Array
from jax.tree_util import Partial

from ccgjax._fast.memory import embed_memory
from ccgjax.base import Batch, Predictor, PyTree
from ccgjax.bayes import gaussian
from ccgjax.common.arrays import log_softmax_among, matmul, unit_length
from ccgjax.embedding import Embedding

_SCALE = 10  # it sets the confidence, and changes no label


def nearest_mean(
    embedding: Embedding, params: PyTree, stats: PyTree, stored: Batch, num_classes: int
) -> Predictor:
    """Predicts the class whose stored examples' mean is nearest, with all vectors of length 1.

    A class with no stored example is never predicted.
    """
    infer = functools.partial(embedding.infer, params, stats)
    z = unit_length(embed_memory(infer, stored.x, stored.mask, 50))
    means, counts = gaussian.posterior(z, stored.y, stored.mask, num_classes)
    return Partial(_predict_with(embedding), params, stats, unit_length(means), counts > 0)


@functools.lru_cache(maxsize=32)  # the same function each time, so that it compiles once
def _predict_with(embedding: Embedding) -> Any:
    def predict(
        params: PyTree, stats: PyTree, means: Array, known: Array, x: Array, task: Any, allowed: Any
    ) -> Array:
        z = unit_length(embedding.infer(params, stats, x))
        return log_softmax_among(_SCALE * matmul(z, means.T), known, allowed)

    return predict
