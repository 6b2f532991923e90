"""Summaries of an accuracy matrix, and of predicted probabilities.

A row of the matrix holds the accuracies on tasks 0 to i after learning task i, so its length says
which i it is, and rows may be left out. An entry is None where a task has no test example.

>>> matrix = [[0.6], [0.8, 0.9], [0.5, 0.7, 0.9]]
>>> [round(f(matrix), 2) for f in (average_accuracy, forgetting, backward_transfer)]
[0.7, 0.25, -0.15]
"""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

__all__ = ["average_accuracy", "backward_transfer", "calibration_error", "forgetting", "log_loss"]

Matrix: TypeAlias = Sequence[Sequence[float | None]]


def average_accuracy(matrix: Matrix) -> float | None:
    """The mean of the last row."""
    return mean_of_known(matrix[-1])


def forgetting(matrix: Matrix) -> float | None:
    """A task's best earlier accuracy less its final one, averaged over the tasks that have both."""
    *earlier, last = matrix

    def drop(task: int, final: float | None) -> float | None:
        before = [a for row in earlier for a in row[task : task + 1] if a is not None]
        return max(before) - final if before and final is not None else None

    return mean_of_known(drop(task, final) for task, final in enumerate(last))


def backward_transfer(matrix: Matrix) -> float | None:
    """A task's final accuracy less that just after learning it, over the tasks that have both."""
    *earlier, last = matrix
    pairs = ((row[-1], last[len(row) - 1]) for row in earlier)
    return mean_of_known(
        final - fresh for fresh, final in pairs if fresh is not None and final is not None
    )


def log_loss(log_probs: Any) -> float:
    """The mean of −log p, given each true label's log p.

    A probability counts as at least 1e-15, since that of a class never seen is zero.
    """
    return 0 - float(np.maximum(np.asarray(log_probs, float), np.log(1e-15)).mean())  # never -0.0


def calibration_error(confidence: Any, right: Any) -> float:
    """The expected gap between confidence and accuracy, over 15 equal bins of confidence.

    >>> round(calibration_error([0.9, 0.9, 0.5, 0.5], [True, False, True, False]), 2)
    0.2
    """
    confidence = np.asarray(confidence, float)
    bins = np.clip(np.ceil(15 * confidence) - 1, 0, 14).astype(int)
    return float(np.abs(np.bincount(bins, confidence - np.asarray(right))).sum() / len(bins))


def standard_error(values: Sequence[float]) -> float | None:
    """Of the mean of one value a seed."""
    return statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
