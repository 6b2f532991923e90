"""What a continued run has kept of its earlier tasks, where its test set has their classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.base import InputError, Learner
from ccgjax.data.dataset import Dataset, Split
from ccgjax.evaluation import score_tasks
from ccgjax.runs.problem import Problem


def without_earlier(data: Dataset, earlier: Problem) -> Dataset:
    """Leaves out the earlier classes that are only tested, or the new tasks would take them in."""
    known, taught = {str(label) for label in earlier.classes}, set(np.unique(data.train.y))
    classes = [c for i, c in enumerate(data.classes) if i in taught or str(c) not in known]
    train, test = (_relabelled(split, data, classes) for split in (data.train, data.test))
    if not len(test.y):
        raise InputError("the test set has only earlier classes, but it needs the new data's too")
    return dataclasses.replace(data, train=train, test=test, classes=tuple(classes))


def earlier_test(data: Dataset, earlier: Problem) -> Split:
    """The test examples of earlier classes, under the indices that the learner has for them."""
    return _relabelled(data.test, data, earlier.classes)


def earlier_accuracy(
    learner: Learner[Any], state: Any, test: Split, earlier: Problem, now: Problem
) -> float | None:
    allowed = np.array([now.allowed(task) for task in range(len(earlier.tasks))])
    first_task = 0 if earlier.task_labels else None
    return score_tasks(learner, state, test, allowed, len(allowed), first_task).accuracy


def _relabelled(split: Split, data: Dataset, classes: Sequence[Any]) -> Split:
    index = {str(label): i for i, label in enumerate(classes)}  # as text, like `Stream.after`
    y = np.array([index.get(str(label), -1) for label in data.classes], np.int32)[split.y]
    return split._replace(y=y).select(y >= 0)
