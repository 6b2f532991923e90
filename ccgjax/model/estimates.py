"""How well a model does, judged by examples that it predicted without having learnt them."""

from typing import Any, NamedTuple

import numpy as np

from ccgjax.model.classifier import applied
from ccgjax.model.examples import occurrences
from ccgjax.model.fitting import sample_of
from ccgjax.model.holdout import FEW
from ccgjax.model.learnt import Learnt


class LeftOut(NamedTuple):
    """Predictions that were made without the example.

    `own` is the log probability of its label, and `confidence` the probability of the `predicted`.
    """

    example: np.ndarray
    predicted: np.ndarray
    own: np.ndarray
    confidence: np.ndarray


class Estimate(NamedTuple):
    """Shares of right predictions, among the classes that have an example which could be scored.

    Attributes:
        accuracy: each class counts by its number of examples.
        balanced_accuracy: each class counts alike.
        commonest_share: the accuracy of always naming the commonest class.
        scored: how many examples they come from.
    """

    accuracy: float
    balanced_accuracy: float
    commonest_share: float
    scored: int

    def __str__(self) -> str:
        return (
            f"Estimated accuracy: {self.accuracy:.1%}, from {self.scored:,} left out. "
            f"Balanced: {self.balanced_accuracy:.1%}. Commonest class: {self.commonest_share:.1%}."
        )


def estimate(learnt: Learnt) -> Estimate | None:
    """Estimates a model's scores, or returns None if it has too few examples to leave any out."""
    if holdout := learnt.holdout:
        y, predicted = learnt.examples.y[holdout.example], holdout.predicted
    else:
        y, predicted = _sample_with_every_class(learnt)
    if not len(y):
        return None
    counts = learnt.counts
    scored, right = (np.bincount(y, weights, len(counts)) for weights in (None, predicted == y))
    recalls = right[scored > 0] / scored[scored > 0]
    accuracy = np.average(recalls, weights=counts[scored > 0])
    return Estimate(float(accuracy), float(recalls.mean()), counts.max() / counts.sum(), len(y))


def left_out(learnt: Learnt, which: np.ndarray | None = None) -> LeftOut:
    """Scores as many examples as it can, or for a head of statistics only these."""
    if holdout := learnt.holdout:
        return LeftOut(holdout.example, holdout.predicted, holdout.own, holdout.confidence)
    rows = learnt.rows if which is None else learnt.rows.select(which)
    rows, found = (
        rows.select(learnt.counts[rows.y] > 1),
        [(np.zeros(0, int), np.zeros(0), np.zeros(0))],
    )
    predictor: Any = learnt.classifier.predictor
    for piece in rows.pieces():
        log_probs = applied(predictor.without, piece.inputs(), piece.y)
        own = log_probs[np.arange(len(piece.y)), piece.y]
        found.append((log_probs.argmax(1), own, np.exp(log_probs.max(1))))
    return LeftOut(rows.rows, *map(np.concatenate, zip(*found, strict=True)))


def _sample_with_every_class(learnt: Learnt) -> tuple[np.ndarray, np.ndarray]:
    """Returns labels and predictions for the predictor's sample, and for classes that it lacks."""
    examples, predictor = learnt.examples, learnt.classifier.predictor
    predicted = np.asarray(predictor.predicted)  # type: ignore[attr-defined]
    y = np.asarray(learnt.classifier.state.memory.y)[predicted >= 0]
    lacking = np.minimum(learnt.counts, FEW) > np.bincount(y, minlength=len(learnt.classes))
    if len(examples.y) <= len(predicted) or not lacking.any():
        return y, predicted[predicted >= 0]
    rare = np.setdiff1d(
        np.flatnonzero(lacking[examples.y]), sample_of(examples, learnt.classes, len(predicted))
    )
    rare = rare[np.argsort(examples.hashes[rare])]
    more = left_out(learnt, rare[occurrences(examples.y[rare]) < FEW])
    return np.append(y, examples.y[more.example]), np.append(
        predicted[predicted >= 0], more.predicted
    )
