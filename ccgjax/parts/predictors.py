"""Predictors whose features and scores can be read."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import PyTree
from ccgjax.bayes import Head
from ccgjax.common.arrays import log_softmax_among
from ccgjax.embedding import Embedding


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class StagedPredictor:
    """A predictor in three stages: features, a score for each class, and a softmax.

    It is called as any predictor is. `ccgjax.predict_features` and `ccgjax.predict_scores` read
    its first two stages, which are each a `jax.tree_util.Partial`, so as to pass through `jit`.

    Attributes:
        features: (x, task) -> z, (rows, features).
        scores: (z, task, allowed) -> (rows, classes). It need not mask or normalise them.
        known: marks the classes that compete in the softmax, where they are allowed.
    """

    features: Callable[[Array, Array | None], Array]
    scores: Callable[[Array, Array | None, Array | None], Array]
    known: Array | bool

    def __call__(self, x: Array, task: Array | None, allowed: Array | None) -> Array:
        scores = self.scores(self.features(x, task), task, allowed)
        return log_softmax_among(scores, self.known, allowed)


def network_features(embedding: Embedding, params: PyTree, stats: PyTree) -> Partial:
    """A network in inference mode, as the `features` of a StagedPredictor."""
    return Partial(_infer, Partial(embedding.infer), params, stats)


def head_predictor(features: Partial, head: Head, posterior: Any) -> StagedPredictor:
    """A head with this posterior, on these features."""
    scores = Partial(_head_scores, Partial(head.scores), posterior)
    return StagedPredictor(features, scores, head.known(posterior))


# A Partial of a new closure would compile anew, so these take their functions as arguments.
def _infer(infer: Partial, params: PyTree, stats: PyTree, x: Array, task: Any) -> Array:
    return infer(params, stats, x)


def _head_scores(scores: Partial, posterior: Any, z: Array, task: Any, allowed: Any) -> Array:
    return scores(posterior, z, allowed)
