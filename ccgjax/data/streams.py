"""Streams: seeded plans of which training examples arrive when."""

import copy
from collections.abc import Sequence
from typing import Any, Self, overload

import numpy as np

from ccgjax.base import Batch
from ccgjax.checks import InputError, require_at_least, require_not_negative, require_one_of
from ccgjax.common.rows import make_batch, pad_rows
from ccgjax.data.dataset import Dataset, warn_of_unscored


class Stream(Sequence[Batch]):
    """A sequence of equally sized Batches. A task's last batch is padded if it is short.

    Attributes:
        data: the data set that it draws on.
        tasks: each task's classes, in the user's labels.
        allowed: the same as a mask over class indices, (tasks, classes).
        boundaries: the number of batches up to the end of each task.
        task_labels: whether the learner is told each example's task.
        first_task: the label of its first task, which is 0 unless it comes `after` others.
    """

    first_task = 0
    mixes_tasks = False

    def __init__(
        self,
        data: Dataset,
        classes: Sequence[np.ndarray],
        examples: Sequence[np.ndarray],
        batch_size: int,
        task_labels: bool,
    ) -> None:
        require_at_least(1, batch_size=batch_size)
        warn_of_unscored(data)
        self.data, self.batch_size, self.task_labels = data, batch_size, task_labels
        self.tasks = tuple(tuple(data.classes[c] for c in task) for task in classes)
        self.allowed = np.array([np.isin(np.arange(len(data.classes)), task) for task in classes])
        for task, rows in zip(self.tasks, examples, strict=True):
            if not len(rows):
                raise InputError(f"the task of classes {list(task)} has no training examples")
        self._examples = examples
        self.boundaries = tuple(np.cumsum([-(-len(e) // batch_size) for e in examples]).tolist())

    def __repr__(self) -> str:
        return f"<Stream: {len(self.tasks)} tasks, {len(self)} batches of {self.batch_size}>"

    def __len__(self) -> int:
        return self.boundaries[-1]

    @overload
    def __getitem__(self, step: int) -> Batch: ...
    @overload
    def __getitem__(self, step: slice) -> list[Batch]: ...
    def __getitem__(self, step: int | slice) -> Batch | list[Batch]:  # type: ignore[override]
        if isinstance(step, slice):
            return [self[i] for i in range(len(self))[step]]
        rows, task, progress = self._plan(range(len(self))[step])
        chosen = self.data.train.select(rows)
        labels: dict[str, Any] = {}
        if self.task_labels:
            labels = {"allowed": self.allowed[task], "progress": progress}
            labels["task"] = task + self.first_task
        return pad_rows(make_batch(chosen.inputs(), chosen.y, **labels), self.batch_size)

    def tasks_learnt(self, step: int) -> float:
        """How many tasks the first `step` batches cover, with a fraction for one under way."""
        if self.mixes_tasks:
            return len(self.tasks) * step / len(self)
        return float(np.interp(step, (0, *self.boundaries), range(len(self.tasks) + 1)))

    def after(self, classes: Sequence[Any], tasks: int = 0) -> Self:
        """This stream for a learner that has met these classes, and this many tasks, before.

        Those classes keep their indices, and new ones follow. Labels are matched as text.
        """
        index = {str(label): i for i, label in enumerate(classes)}
        new = [label for label in self.data.classes if str(label) not in index]
        index |= {str(label): i for i, label in enumerate(new, len(classes))}
        moved = np.array([index[str(label)] for label in self.data.classes], np.int32)
        later = copy.copy(self)
        later.data = self.data.map(lambda s: s._replace(y=moved[s.y]), classes=(*classes, *new))
        later.allowed, later.first_task = np.zeros((len(self.tasks), len(index)), bool), tasks
        later.allowed[:, moved] = self.allowed
        return later

    def _plan(self, step: int) -> tuple[np.ndarray, Any, np.ndarray | None]:
        """A batch's training rows, their task, and how far through it they are."""
        task = int(np.searchsorted(self.boundaries, step, side="right"))
        start = (step - (0, *self.boundaries)[task]) * self.batch_size
        rows = self._examples[task][start : start + self.batch_size]
        return rows, task, (start + np.arange(len(rows))) / len(self._examples[task])


class _Mixed(Stream):
    """Another stream's examples in shuffled passes. Every task ends with the last batch."""

    mixes_tasks = True

    def __init__(self, stream: Stream, seed: int) -> None:
        vars(self).update(vars(stream))
        self.batch_size, self.boundaries = 2 * stream.batch_size, (len(stream),) * len(stream.tasks)
        rows = np.concatenate(self._examples)
        tasks = np.repeat(np.arange(len(self.tasks)), [len(e) for e in self._examples])
        rng, passes = np.random.default_rng([seed, 2]), -(-len(self) * self.batch_size // len(rows))
        order = np.concatenate([rng.permutation(len(rows)) for _ in range(passes)])
        self._rows, self._tasks = rows[order], tasks[order]

    def _plan(self, step: int) -> tuple[np.ndarray, Any, np.ndarray | None]:
        span = slice(step * self.batch_size, (step + 1) * self.batch_size)
        return self._rows[span], self._tasks[span], None


def disjoint(
    data: Dataset,
    *,
    tasks: int | None = None,
    batch_size: int = 10,
    seed: int = 0,
    class_order: Sequence[Any] | None = None,
) -> Stream:
    """Tasks that share no class, one after another, with task labels.

    Args:
        data: the data set.
        tasks: how many tasks. By default each has 2 classes, or 5 if there are 50 or more. If
            the classes do not divide evenly, the first tasks have one more.
        batch_size: examples a batch.
        seed: fixes the order of the classes and of the examples.
        class_order: the labels in order of arrival, in place of a random order.
    """
    return Stream(data, *_partition(data, tasks, seed, class_order), batch_size, task_labels=True)


def class_incremental(
    data: Dataset,
    *,
    tasks: int | None = None,
    blur: float = 0.0,
    batch_size: int = 10,
    seed: int = 0,
    class_order: Sequence[Any] | None = None,
) -> Stream:
    """The batches of `disjoint`, without task labels in training or in testing.

    `blur` makes it task-free. Each example's time moves by Gaussian noise of that many tasks, so
    classes fade in and out, and no short batch gives a boundary away.
    """
    require_not_negative(blur=blur)
    require_at_least(1, batch_size=batch_size)
    if tasks is None and len(data.train.present()) == 3:
        tasks = 2  # without task labels, a task of one class still has rivals
    classes, examples = _partition(data, tasks, seed, class_order)
    if blur:
        examples = _blurred(examples, blur, batch_size, np.random.default_rng([seed, 7]))
    return Stream(data, classes, examples, batch_size, task_labels=False)


def window(
    data: Dataset,
    *,
    length: int | None = None,
    wrap: bool = False,
    batch_size: int = 10,
    seed: int = 0,
    class_order: Sequence[Any] | None = None,
) -> Stream:
    """The paper's shifting window: each task has `length` classes, and moves on by one.

    Each class's examples are cut into `length` parts, one for each task that it is in. Without
    `wrap` the classes at both ends are in fewer tasks, and their other parts go unused. The
    length defaults to 2, or 5 if there are 50 or more classes. The rest is as in `disjoint`.
    """
    rng = np.random.default_rng(seed)
    order = _class_order(data, class_order, rng)
    length = _usual_task_size(len(order)) if length is None else length
    _require_enough_classes("the window's length", length, len(order))
    starts = range(len(order) if wrap else len(order) - length + 1)
    classes = [order[(start + np.arange(length)) % len(order)] for start in starts]
    parts = {c: np.array_split(_shuffled_rows(data, [c], rng), length) for c in order}
    examples = [
        rng.permutation(np.concatenate([parts[c][place] for place, c in enumerate(task)]))
        for task in classes
    ]
    return Stream(data, classes, examples, batch_size, task_labels=True)


def shuffled(data: Dataset, *, batch_size: int = 10, seed: int = 0) -> Stream:
    """All examples in random order, without tasks."""
    rows = np.random.default_rng(seed).permutation(len(data.train.y))
    return Stream(data, [data.train.present()], [rows], batch_size, task_labels=False)


def as_given(data: Dataset, *, batch_size: int = 10) -> Stream:
    """All examples in their stored order, without tasks."""
    rows = np.arange(len(data.train.y))
    return Stream(data, [data.train.present()], [rows], batch_size, task_labels=False)


def multitask(stream: Stream, *, seed: int = 0) -> Stream:
    """The paper's upper bound: all of a stream's tasks shuffled together, each row with its task.

    It has as many batches as `stream`, and they are twice the size, like those of a replay
    method. So each example comes about twice.
    """
    return _Mixed(stream, seed)


def _partition(
    data: Dataset, tasks: int | None, seed: int, class_order: Sequence[Any] | None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    rng = np.random.default_rng(seed)
    order = _class_order(data, class_order, rng)
    tasks = len(order) // _usual_task_size(len(order)) if tasks is None else tasks
    _require_enough_classes("tasks", tasks, len(order))
    classes = np.array_split(order, tasks)
    return classes, [_shuffled_rows(data, task, rng) for task in classes]


def _blurred(
    examples: list[np.ndarray], blur: float, batch_size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    times = np.concatenate([task + np.arange(len(e)) / len(e) for task, e in enumerate(examples)])
    rows = np.concatenate(examples)[np.argsort(rng.normal(times, blur))]
    ends = np.cumsum([len(e) for e in examples])
    whole = np.minimum(-(-ends // batch_size) * batch_size, len(rows))
    # Tasks that are shorter than a batch keep their own ends, as each needs a batch.
    return np.split(rows, (whole if np.diff(whole, prepend=0).all() else ends)[:-1])


def _usual_task_size(num_classes: int) -> int:
    return 5 if num_classes >= 50 else min(2, num_classes)


def _require_enough_classes(name: str, value: int, num_classes: int) -> None:
    require_at_least(1, **{name: value})
    if value > num_classes:
        raise InputError(f"{name} is {value}, but the data has only {num_classes} classes")


def _shuffled_rows(data: Dataset, classes: Any, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(np.flatnonzero(np.isin(data.train.y, classes)))


def _class_order(
    data: Dataset, labels: Sequence[Any] | None, rng: np.random.Generator
) -> np.ndarray:
    taught = data.train.present()
    if labels is None:
        return rng.permutation(taught)
    # Matched as text, which is how labels come from the command line.
    names, given = [str(c) for c in data.classes], [str(label) for label in labels]
    for name in given:
        require_one_of("class", name, names)
    if odd := [names[c] for c in taught if given.count(names[c]) != 1]:
        raise InputError(
            f"the class order must name each class once, but has {odd[0]!r} "
            f"{given.count(odd[0])} times"
        )
    order = np.array([names.index(name) for name in given])
    return order[np.isin(order, taught)]
