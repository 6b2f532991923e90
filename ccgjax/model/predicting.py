"""A model's answers for new inputs."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self, get_args

import jax
import numpy as np

from ccgjax.checks import require_one_of
from ccgjax.data.labels import as_array, in_order
from ccgjax.learners.blend import Priors
from ccgjax.model.classifier import FittedClassifier, applied
from ccgjax.model.learnt import Learnt


class Answers(NamedTuple):
    """For some inputs, the probability of each class in sorted order, and their familiarity."""

    probabilities: np.ndarray
    familiarity: np.ndarray

    @classmethod
    def joined(cls, pieces: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def labels(self, learnt: Learnt, reject: float | None = None) -> np.ndarray:
        """Returns the likeliest labels, and None where the familiarity is below `reject`."""
        labels = as_array(learnt.classes)[in_order(learnt.classes)][self.probabilities.argmax(1)]
        return labels if reject is None else np.where(self.familiarity < reject, None, labels)  # type: ignore[arg-type]


def answers(
    learnt: Learnt, features: Iterable[np.ndarray], priors: str | None = None
) -> Iterator[Answers]:
    """Answers each piece of features in turn."""
    (classifier, offsets), order = with_priors(learnt, priors), in_order(learnt.classes)

    def answer(piece: np.ndarray) -> Answers:
        with classifier.on_its_device():
            x = classifier.encoding.inputs(piece)
            log_probs, familiarity = classifier.log_probabilities(x), applied(learnt.familiarity, x)
        p = np.exp(log_probs + offsets)[:, order]
        return Answers(p / p.sum(1, keepdims=True), familiarity)

    return map(answer, _while_fitting(classifier, iter(features)))


def _while_fitting(
    classifier: FittedClassifier, pieces: Iterator[np.ndarray]
) -> Iterator[np.ndarray]:
    """Has XLA fit the predictor while Python loads the backbone for the first piece."""
    predictor = classifier.predictor if classifier.settings.is_exact else None
    try:
        first = list(itertools.islice(pieces, 1))
    finally:  # XLA crashes if an error ends the process while it still computes
        jax.block_until_ready(predictor)
    yield from itertools.chain(first, pieces)


def with_priors(learnt: Learnt, priors: str | None) -> tuple[FittedClassifier, np.ndarray]:
    """Returns a classifier, and what to add to its log probabilities, to have these priors."""
    require_one_of("--priors", priors or "uniform", get_args(Priors))
    classifier, nothing = learnt.classifier, np.zeros(len(learnt.classes), np.float32)
    if classifier.settings.is_exact:
        is_own = priors in (None, classifier.settings["method.priors"])
        return classifier if is_own else _reweighted(classifier, priors), nothing
    # Any other learner's probabilities follow the classes' frequencies.
    return classifier, -np.log(learnt.counts, dtype=np.float32) if priors == "uniform" else nothing


@functools.lru_cache(maxsize=1)  # its predictor takes a while to fit
def _reweighted(classifier: FittedClassifier, priors: str | None) -> FittedClassifier:
    return classifier.with_settings(classifier.settings.overridden(priors=priors))
