"""Predicting from the class means of a memory."""

import functools
from typing import Any

from jax import Array
from jax.tree_util import Partial

from ccgjax._fast.memory import embed_memory
from ccgjax.base import Batch, PyTree
from ccgjax.bayes import moments
from ccgjax.common.arrays import matmul, unit_length
from ccgjax.embedding import Embedding
from ccgjax.parts.predictors import StagedPredictor, network_features

_SCALE = 10  # it sets the confidence, and changes no label


def nearest_mean(
    embedding: Embedding, params: PyTree, stats: PyTree, stored: Batch, num_classes: int
) -> StagedPredictor:
    """Predicts the class whose stored examples' mean is nearest, with all vectors of length 1.

    A class with no stored example is never predicted.
    """
    infer = functools.partial(embedding.infer, params, stats)
    z = unit_length(embed_memory(infer, stored.x, stored.mask, 50))
    counts, means, _ = moments(z, stored.y, stored.mask, num_classes, "none")
    features = network_features(embedding, params, stats)
    return StagedPredictor(features, Partial(_cosines, unit_length(means)), counts > 0)


def _cosines(means: Array, z: Array, task: Any, allowed: Any) -> Array:
    return _SCALE * matmul(unit_length(z), means.T)
