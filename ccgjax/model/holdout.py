"""Scores of examples that were predicted before they were learnt.

A learner that cannot leave an example out gets its estimates and its familiarity from these.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ccgjax.batch import make_batch
from ccgjax.bayes.left_out import p_values
from ccgjax.common.rows import pad_rows
from ccgjax.data.split import Split
from ccgjax.learners.gaussian_classes import GaussianState, gaussian_classes, typicality
from ccgjax.model.classifier import FittedClassifier, applied
from ccgjax.model.examples import occurrences
from ccgjax.parts.growing import grow

#: This many examples are scored, and among them at least a few of each class.
SAMPLE, FEW = 1000, 5
SCORES = ("example", "predicted", "own", "typicality", "confidence")


class HoldoutScores(NamedTuple):
    """The scores of the latest examples, oldest first.

    Attributes:
        gaussians: a Gaussian for each class, from all the examples.
        example: each scored example's index.
        predicted: the class that it was given.
        own: the log probability that its label was given.
        typicality: how near it was to the classes, as `gaussian_classes.typicality` measures that.
        confidence: the probability of the class that it was given, or NaN if that was not kept.
    """

    gaussians: GaussianState
    example: np.ndarray = np.zeros(0, np.int32)
    predicted: np.ndarray = np.zeros(0, np.int32)
    own: np.ndarray = np.zeros(0, np.float32)
    typicality: np.ndarray = np.zeros(0, np.float32)
    confidence: np.ndarray = np.zeros(0, np.float32)

    @classmethod
    def blank(cls, classifier: FittedClassifier) -> Self:
        problem = classifier.problem
        with classifier.on_its_device():
            return cls(_gaussians(problem.capacity).init(classifier.key, problem.blank_batch()))

    def with_room_as(self, classifier: FittedClassifier) -> Self:
        if self.gaussians.moments.means.shape == (
            classifier.problem.capacity,
            *classifier.problem.form.shape,
        ):
            return self
        return self._replace(gaussians=grow(self.gaussians, self.blank(classifier).gaussians))

    def observing(self, rows: Split, key: Any) -> Self:
        """Adds rows to the Gaussians."""
        gaussians = self.gaussians
        for piece in rows.pieces():
            batch = pad_rows(make_batch(piece.inputs(), piece.y), 1024 if len(rows.y) > 16 else 16)
            gaussians = _update(key, gaussians, batch)
        return self._replace(gaussians=gaussians)

    def scoring(
        self, rows: Split, examples: np.ndarray, log_probs: np.ndarray, y: np.ndarray
    ) -> Self:
        """Adds the scores of rows that it has not observed. `y` has every example's class."""
        own = log_probs[np.arange(len(rows.y)), rows.y]
        found = (
            examples,
            log_probs.argmax(1),
            own,
            applied(_typicality(self.gaussians), rows.inputs()),
            np.exp(log_probs.max(1)),
        )
        columns = [np.append(a, b.astype(a.dtype)) for a, b in zip(self[1:], found, strict=True)]
        is_kept = occurrences(y[columns[0]][::-1])[::-1] < FEW
        is_kept[-SAMPLE:] = True
        return type(self)(self.gaussians, *(column[is_kept] for column in columns))

    def familiarity(self) -> Callable[[Array], Array]:
        """Returns a `Partial` that gives each of the learner's inputs its conformal p-value."""
        latest = self.typicality[-SAMPLE:]
        sample = np.pad(latest, (0, SAMPLE - len(latest)), constant_values=np.inf)
        return Partial(_familiarity, _typicality(self.gaussians), sample)


_gaussians = functools.cache(gaussian_classes)
_typicality = jax.jit(typicality)


@jax.jit
def _update(key: Any, state: GaussianState, batch: Any) -> GaussianState:
    return _gaussians(len(state.moments.counts)).update(key, state, batch)[0]


def _familiarity(typicality: Callable[[Array], Array], of_sample: Array, x: Array) -> Array:
    return p_values(typicality(x), of_sample)
