"""Summaries of an accuracy matrix, of a curve of evaluations, and of predictions.

A row of the matrix holds the accuracies on tasks 0 to i after learning task i, so its length says
which i it is, and rows may be left out. An entry is None where a task has no test example.

Examples:
    >>> matrix = [[0.6], [0.8, 0.9], [0.5, 0.7, 0.9]]
    >>> [round(f(matrix), 2) for f in (average_accuracy, forgetting, backward_transfer)]
    [0.7, 0.25, -0.15]

A curve is a run's `accuracy_curve`. Each point has `tasks`, how many have been learnt, with a
fraction for one under way; and `accuracies`, one for each task that was scored.
"""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

__all__ = [
    "a_auc",
    "average_accuracy",
    "average_incremental_accuracy",
    "backward_transfer",
    "balanced_accuracy",
    "calibration_error",
    "confusion_matrix",
    "forgetting",
    "forward_transfer",
    "kappa",
    "log_loss",
    "stability_gap",
    "worst_case_accuracy",
]

Matrix: TypeAlias = Sequence[Sequence[float | None]]
Curve: TypeAlias = Sequence[Mapping[str, Any]]


def average_accuracy(matrix: Matrix) -> float | None:
    """The mean of the last row."""
    return mean_of_known(matrix[-1])


def average_incremental_accuracy(
    matrix: Matrix, sizes: Sequence[int] | None = None
) -> float | None:
    """The accuracy on all tasks so far, averaged over the ends of the tasks, the first included.

    With `sizes`, each task's number of test examples, every example counts alike, as in PyCIL and
    PILOT. It is None unless the matrix has a row for every task.

    Examples:
        >>> round(average_incremental_accuracy([[1.0], [0.5, 0.9]], sizes=[30, 10]), 2)
        0.8
    """
    if len(matrix) != len(matrix[-1]):
        return None

    def so_far(row: Sequence[float | None]) -> float | None:
        known = {task: accuracy for task, accuracy in enumerate(row) if accuracy is not None}
        weights = None if sizes is None else [sizes[task] for task in known]
        return statistics.fmean(known.values(), weights) if known else None

    return mean_of_known(map(so_far, matrix))


def forgetting(matrix: Matrix) -> float | None:
    """A task's best earlier accuracy minus its final one, over the tasks that have both."""
    *earlier, last = matrix

    def drop(task: int, final: float | None) -> float | None:
        before = [a for row in earlier for a in row[task : task + 1] if a is not None]
        return max(before) - final if before and final is not None else None

    return mean_of_known(drop(task, final) for task, final in enumerate(last))


def backward_transfer(matrix: Matrix) -> float | None:
    """A task's final accuracy minus that just after learning it, over the tasks that have both."""
    *earlier, last = matrix
    pairs = ((row[-1], last[len(row) - 1]) for row in earlier)
    return mean_of_known(
        final - fresh for fresh, final in pairs if fresh is not None and final is not None
    )


def a_auc(curve: Curve, steps: Sequence[int]) -> float | None:
    """Si-Blurry's A_AUC: the plain mean of the `accuracy` at these steps, its `test_steps()`.

    Other points, such as the ends of tasks, do not count. It is None if the curve lacks a step.

    Examples:
        >>> points = [(16, 1.0), (20, 0.1), (32, 0.5)]
        >>> a_auc([{"step": step, "accuracy": accuracy} for step, accuracy in points], [16, 32])
        0.75
    """
    scored = {point["step"]: point["accuracy"] for point in curve}
    return mean_of_known(scored[step] for step in steps) if scored.keys() >= set(steps) else None


def stability_gap(curve: Curve) -> float | None:
    """How far the mean accuracy on earlier tasks falls while a new one is learnt.

    It is the fall from the end of one task to the lowest point in the next, or zero, averaged over
    the changes of task. It is None unless there are points within tasks.

    Examples:
        >>> points = [(1, [0.9]), (1.1, [0.4, 0.2]), (2, [0.8, 0.9])]
        >>> curve = [{"tasks": tasks, "accuracies": each} for tasks, each in points]
        >>> round(stability_gap(curve), 2), round(worst_case_accuracy(curve), 2)
        (0.5, 0.65)
    """

    def fall(start: Mapping[str, Any]) -> float | None:
        old = int(start["tasks"])
        during = [point for point in curve if old <= point["tasks"] <= old + 1]
        means = [mean_of_known(point["accuracies"][:old]) for point in during]
        if all(point["tasks"] % 1 == 0 for point in during) or None in means:
            return None
        return means[0] - min(means)  # type: ignore[operator, type-var]

    return mean_of_known(fall(point) for point in curve if point["tasks"] % 1 == 0)


def worst_case_accuracy(curve: Curve) -> float | None:
    """The mean of each task's lowest accuracy after it was learnt (De Lange et al., 2023).

    The last task counts with its final accuracy. It is None if the stream was scored only once.
    """

    def lowest(task: int) -> float | None:
        later = [point for point in curve if point["tasks"] > task + 1] or curve[-1:]
        return min((a for p in later if (a := p["accuracies"][task]) is not None), default=None)

    return mean_of_known(map(lowest, range(int(curve[-1]["tasks"])))) if len(curve) > 1 else None


def forward_transfer(curve: Curve, chance: Sequence[float]) -> float | None:
    """A task's accuracy just before it is learnt minus its `chance`, averaged over the tasks.

    Only tasks that bring no new class are scored beforehand, as an unseen class is never
    predicted.
    """
    starts = [
        (int(point["tasks"]), point["accuracies"]) for point in curve if point["tasks"] % 1 == 0
    ]
    known = [(t, each[t]) for t, each in starts if t < len(each) and each[t] is not None]
    return mean_of_known(accuracy - chance[task] for task, accuracy in known)


def balanced_accuracy(labels: Any, predictions: Any) -> float:
    """The mean over the classes among the labels of each one's accuracy.

    Examples:
        >>> balanced_accuracy([0, 0, 0, 1], [0, 0, 0, 0])
        0.5
    """
    _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return float((np.bincount(index, np.equal(labels, predictions)) / counts).mean())


def kappa(labels: Any, predictions: Any) -> float | None:
    """Cohen's κ: the accuracy's gain over the same predictions shuffled, as a share of the most.

    It is None if all labels and predictions are one class.

    Examples:
        >>> kappa([0, 0, 1, 1], [0, 0, 1, 0])
        0.5
    """
    classes, both = np.unique(np.concatenate([labels, predictions]), return_inverse=True)
    true, given = (np.bincount(a, minlength=len(classes)) / len(a) for a in both.reshape(2, -1))
    chance, accuracy = true @ given, np.mean(np.equal(labels, predictions))
    return float((accuracy - chance) / (1 - chance)) if len(classes) > 1 else None


def confusion_matrix(labels: Any, predictions: Any, num_classes: int) -> np.ndarray:
    """How often each class, by row, was predicted as each class, by column."""
    pairs = np.asarray(labels, np.int64) * num_classes + np.asarray(predictions, np.int64)
    return np.bincount(pairs, minlength=num_classes**2).reshape(num_classes, num_classes)


LOG_FLOOR = float(np.log(1e-15))


def log_loss(log_probs: Any) -> float:
    """The mean of −log p, given each true label's log p.

    A probability counts as at least 1e-15, since that of a class never seen is zero.
    """
    return 0 - float(np.maximum(np.asarray(log_probs, float), LOG_FLOOR).mean())  # never -0.0


def calibration_error(confidence: Any, right: Any) -> float:
    """The expected gap between confidence and accuracy, over 15 equal bins of confidence.

    Examples:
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
