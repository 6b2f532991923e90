"""The streams whose tasks are made of classes, and what changes any stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError, require_at_least, require_not_negative, require_one_of
from ccgjax.common.kinds import require_dataset, require_stream
from ccgjax.data.dataset import Dataset
from ccgjax.data.stream import Stream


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

    def _rows_by(self, step: int) -> np.ndarray:
        return self._rows[: step * self.batch_size]

    def _plan(self, step: int, batches: int = 1) -> tuple[np.ndarray, Any, None, None]:
        span = slice(step * self.batch_size, (step + batches) * self.batch_size)
        return self._rows[span], self._tasks[span], None, None


def disjoint(
    data: Dataset,
    *,
    tasks: int | None = None,
    task_sizes: Sequence[int] | None = None,
    batch_size: int = 10,
    seed: int = 0,
    class_order: Sequence[Any] | None = None,
) -> Stream:
    """Tasks that share no class, one after another, with task labels.

    Args:
        data: the data set.
        tasks: how many tasks. By default each has 2 classes, or 5 if there are 50 or more. If
            the classes do not divide evenly, the first tasks have one more.
        task_sizes: how many classes each task has, in place of `tasks`.
        batch_size: examples a batch.
        seed: fixes the order of the classes and of the examples.
        class_order: the labels in order of arrival, in place of a random order.
    """
    classes, examples = _partition(data, tasks, task_sizes, seed, class_order)
    return Stream(data, classes, examples, batch_size, task_labels=True)


def class_incremental(
    data: Dataset,
    *,
    tasks: int | None = None,
    task_sizes: Sequence[int] | None = None,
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
    require_dataset(data=data)
    if tasks is None and task_sizes is None and len(data.train.present()) == 3:
        tasks = 2  # without task labels, a task of one class still has rivals
    classes, examples = _partition(data, tasks, task_sizes, seed, class_order)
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
    require_dataset(data=data)
    rows = np.random.default_rng(seed).permutation(len(data.train.y))
    return Stream(data, [data.train.present()], [rows], batch_size, task_labels=False)


def as_given(data: Dataset, *, batch_size: int = 10) -> Stream:
    """All examples in their stored order, without tasks."""
    require_dataset(data=data)
    rows = np.arange(len(data.train.y))
    return Stream(data, [data.train.present()], [rows], batch_size, task_labels=False)


def multitask(stream: Stream, *, seed: int = 0) -> Stream:
    """The paper's upper bound: all of a stream's tasks shuffled together, each row with its task.

    It has as many batches as `stream`, and they are twice the size, like those of a replay
    method. So each example comes about twice.
    """
    require_stream(stream=stream)
    return _Mixed(stream, seed)


def with_epochs(stream: Stream, epochs: int, *, seed: int | None = 0) -> Stream:
    """Makes several passes over each task before the next begins.

    Rows of the later passes are marked as `revisit`, so a memory is offered an example once.
    A task's `progress` runs over all its passes.

    Args:
        stream: any but a `multitask` one.
        epochs: how many passes.
        seed: shuffles each later pass. None keeps the order of the first.
    """
    require_stream(stream=stream)
    require_at_least(1, epochs=epochs)
    if stream.mixes_tasks:
        raise InputError("give a stream its epochs before `multitask` mixes it")
    return stream.replaced(epochs=epochs, _shuffle_seed=seed)


def with_boundaries(stream: Stream) -> Stream:
    """Gives each row its `progress`, `last_pass` and `ends_task`, even without task labels.

    A method then knows where tasks begin and end, as `lwf` and `parts.at_task_end` must. Testing
    is unchanged.
    """
    require_stream(stream=stream)
    return stream.replaced(marks_boundaries=True)


def _partition(
    data: Dataset,
    tasks: int | None,
    sizes: Sequence[int] | None,
    seed: int,
    class_order: Sequence[Any] | None,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    rng = np.random.default_rng(seed)
    order = _class_order(data, class_order, rng)
    if sizes is None:
        tasks = len(order) // _usual_task_size(len(order)) if tasks is None else tasks
        _require_enough_classes("tasks", tasks, len(order))
        classes = np.array_split(order, tasks)
    else:
        require_at_least(1, **{f"task size {i + 1}": size for i, size in enumerate(sizes)})
        if sum(sizes) != len(order) or tasks not in (None, len(sizes)):
            raise InputError(
                f"the task sizes {list(sizes)} must add up to the {len(order)} classes"
                + f", in {tasks} tasks" * (tasks is not None)
            )
        classes = np.split(order, np.cumsum(sizes)[:-1])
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
    require_dataset(data=data)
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
