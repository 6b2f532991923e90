"""Streams in which each task has its own examples and its own test set."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError, explained, require_at_least
from ccgjax.common.kinds import require_dataset
from ccgjax.data.dataset import Dataset, from_arrays
from ccgjax.data.lazy import joined, mapped
from ccgjax.data.split import Split
from ccgjax.data.stream import Stream


def from_tasks(
    tasks: Sequence[Any], *, task_labels: bool = False, batch_size: int = 10, seed: int | None = 0
) -> Stream:
    """A stream of any tasks, one after another. Each is scored on its own test set.

    Args:
        tasks: each is a Dataset, or the arguments of `from_arrays`: `(x, y, x_test, y_test)`, or
            `(x, y)` to hold out a fifth. Equal labels are one class, in whichever tasks.
        task_labels: whether the learner is told each example's task.
        batch_size: examples a batch.
        seed: shuffles each task's examples. None keeps their order.

    Examples:
        >>> x, y = np.zeros((20, 3)), ["cat", "dog"] * 10
        >>> from_tasks([(x, y), (x + 1, y)], batch_size=8)
        <Stream: 2 tasks, 4 batches of 8>
    """

    def as_dataset(task: Any) -> Dataset:
        if isinstance(task, tuple | list) and len(task) in (2, 4):
            return from_arrays(*task)
        if not isinstance(task, Dataset):
            raise InputError(f"a task is a Dataset or a tuple of 2 or 4 arrays, not {task!r:.60}")
        return task

    if not isinstance(tasks, Sequence) or not tasks:
        raise InputError(f"from_tasks needs a list of at least one task, not {tasks!r:.60}")
    data = concatenated([as_dataset(task) for task in tasks])
    return by_task(data, task_labels=task_labels, batch_size=batch_size, seed=seed)


def by_task(
    data: Dataset, *, task_labels: bool = False, batch_size: int = 10, seed: int | None = 0
) -> Stream:
    """The tasks of data that was loaded with `task_column` or `task_folders`.

    They come in the data's order. The other arguments are those of `from_tasks`.
    """
    require_dataset(data=data)
    train, test = data.train, data.test
    if train.task is None or test.task is None:
        raise InputError("this data names no tasks: read it with --task-column or --task-folders")
    numbers = range(max(train.task.max(), test.task.max()) + 1)
    examples = [np.flatnonzero(train.task == task) for task in numbers]
    classes = [np.union1d(train.y[train.task == t], test.y[test.task == t]) for t in numbers]
    if seed is not None:
        examples = list(map(np.random.default_rng(seed).permutation, examples))
    return Stream(data, classes, examples, batch_size, task_labels).replaced(own_tests=True)


def permuted(
    data: Dataset, *, tasks: int = 5, task_labels: bool = False, batch_size: int = 10, seed: int = 0
) -> Stream:
    """Domain-incremental: each task is all the data, with its pixels or columns in a new order.

    The seed fixes those orders. The other arguments are those of `from_tasks`.
    """
    require_dataset(data=data)
    require_at_least(1, tasks=tasks)
    shape, rng = data.form.shape, np.random.default_rng([seed, 9])
    places = math.prod(shape[:2])  # a pixel's channels stay together

    def permute(order: np.ndarray, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), places, math.prod(shape[2:]))[:, order].reshape(x.shape)

    changes = [functools.partial(permute, rng.permutation(places)) for _ in range(tasks)]
    return from_tasks(
        _changed(data, changes), task_labels=task_labels, batch_size=batch_size, seed=seed
    )


def rotated(
    data: Dataset, *, tasks: int = 5, task_labels: bool = False, batch_size: int = 10, seed: int = 0
) -> Stream:
    """Domain-incremental: task t is all the data, turned anticlockwise by 180° × t / `tasks`.

    Corners fill with zeros. A row of n² columns is taken as a square image. The other arguments
    are those of `from_tasks`.
    """
    from scipy import ndimage  # imported late, as it is slow

    require_dataset(data=data)
    require_at_least(1, tasks=tasks)
    shape = data.form.shape
    picture = (math.isqrt(shape[0]),) * 2 if len(shape) == 1 else shape
    if math.prod(picture) != math.prod(shape) or (data.schema and data.schema.width() < 16):
        raise InputError(f"rotation needs images, not inputs of shape {list(shape)}")

    def rotate(degrees: float, x: np.ndarray) -> np.ndarray:
        images = x.reshape(len(x), *picture)
        turned = (
            ndimage.rotate(images, degrees, (1, 2), False, order=1, mode="grid-constant")
            if len(x)
            else x
        )
        return turned.reshape(x.shape)

    changes = [functools.partial(rotate, 180 * task / tasks) for task in range(tasks)]
    return from_tasks(
        _changed(data, changes), task_labels=task_labels, batch_size=batch_size, seed=seed
    )


def concatenated(tasks: Sequence[Dataset]) -> Dataset:
    """One data set, whose examples know which of these they came from."""
    if len(forms := list(dict.fromkeys(str(task.form) for task in tasks))) > 1:
        raise InputError(
            f"the tasks' inputs must be alike, but some are {forms[0]} and some {forms[1]}"
        )
    with explained("the tasks' labels must be of one sortable type", TypeError):
        classes = tuple(sorted({label for task in tasks for label in task.classes}))
    index = {label: i for i, label in enumerate(classes)}
    renumbered = [np.array([index[label] for label in task.classes], np.int32) for task in tasks]

    def side(splits: Sequence[Split]) -> Split:
        starts = np.cumsum([0, *(len(split.source) for split in splits)])
        return Split(
            joined(*(split.source for split in splits)),
            np.concatenate([split.rows + starts[i] for i, split in enumerate(splits)]),
            np.concatenate([renumbered[i][split.y] for i, split in enumerate(splits)]),
            np.repeat(np.arange(len(splits)), [len(split.y) for split in splits]),
        )

    train, test = side([task.train for task in tasks]), side([task.test for task in tasks])
    if all(task.train.source is task.test.source for task in tasks):
        test = test._replace(source=train.source)  # so that a run can store which rows it held out
    kind = min(task.test_kind for task in tasks)  # "held-out" if any is
    notes = tuple(dict.fromkeys(note for task in tasks for note in task.notes))
    return Dataset(train, test, classes, kind, notes, tasks[0].schema, tasks[0].pixels)


def _changed(data: Dataset, changes: Sequence[Callable[[np.ndarray], np.ndarray]]) -> list[Dataset]:
    return [data.map(lambda s, f=f: s._replace(source=mapped(f, s.source))) for f in changes]
