"""A stream: a seeded plan of which training examples arrive when."""

import copy
import dataclasses
import functools
import zlib
from collections.abc import Sequence
from typing import Any, Self, overload

import jax
import numpy as np

from ccgjax.base import Batch
from ccgjax.batch import make_batch
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.rows import pad_rows
from ccgjax.data.copies import are_repeats
from ccgjax.data.dataset import Dataset, warn_of_unscored
from ccgjax.data.held_out import seeded_hold_out
from ccgjax.data.labels import with_labels


class Stream(Sequence[Batch]):
    """A sequence of equally sized Batches. A task's last batch is padded if it is short.

    Attributes:
        data: the data set that it draws on.
        tasks: each task's classes, in the user's labels.
        allowed: the same as a mask over class indices, (tasks, classes).
        boundaries: the number of batches up to the end of each task.
        task_labels: whether the learner is told each example's task.
        first_task: the label of its first task, which is 0 unless it comes `after` others.
        own_tests: whether each task has its own test set, and not all test examples of its classes.
        epochs: how many passes it makes over each task.
        test_period: if it is set, a run is scored each time that it passes this many more
            examples. Its accuracy is then over the test examples of all classes seen, not by task.
    """

    first_task = 0
    mixes_tasks = own_tests = marks_boundaries = False
    epochs = 1
    test_period: int | None = None
    _shuffle_seed: int | None = None
    _repeats: np.ndarray | None = None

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

    @functools.cached_property
    def boundaries(self) -> tuple[int, ...]:
        batches = [self.epochs * -(-len(rows) // self.batch_size) for rows in self._examples]
        return tuple(np.cumsum(batches).tolist())

    def replaced(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        if not self.mixes_tasks:
            vars(other).pop("boundaries", None)
        return other

    def validation(self, share: float = 0.1, *, seed: int = 0) -> Self:
        """For tuning: this share of the stream's examples leaves it, and replaces the test set."""
        if self.mixes_tasks:
            raise InputError("take the validation set out before `multitask` mixes the stream")
        train = self.data.train
        _, held = seeded_hold_out(train._replace(rows=np.arange(len(train.y))), share, seed)
        data = dataclasses.replace(self.data, test=train.select(held.rows), test_kind="validation")
        return self.replaced(
            data=data, _examples=[e[~np.isin(e, held.rows)] for e in self._examples]
        )

    def with_repeats(self, identities: np.ndarray, met: np.ndarray) -> Self:
        """Marks as `revisit` each training example whose identity has come before, or is `met`."""
        order, repeats = np.concatenate(self._examples), np.zeros(len(identities), bool)
        repeats[order] = are_repeats(identities[order], met)
        return self.replaced(_repeats=repeats if repeats[order].any() else None)

    def fingerprint(self) -> str:
        """A checksum of the data and of its order."""
        plan = [self.data.fingerprint(), self.boundaries, self.task_labels, self._shuffle_seed]
        crc = zlib.crc32(
            np.concatenate(self._examples).astype(np.int64).data, zlib.crc32(repr(plan).encode())
        )
        return f"{crc:08x}"

    def scorable(self, tasks: int) -> int:
        """How many tasks can be scored after these: also later ones that bring no new class."""
        new = (self.allowed[tasks:] & ~self.allowed[:tasks].any(0)).any(1)
        return tasks + int(np.append(new, True).argmax()) if self.own_tests else tasks

    def test_steps(self) -> list[int]:
        """The steps that pass each multiple of the `test_period`."""
        if self.test_period is None:
            return []
        totals = np.cumsum([len(self._plan(step)[0]) for step in range(len(self))])
        marks = np.arange(self.test_period, totals[-1], self.test_period)
        return (np.searchsorted(totals, marks, side="right") + 1).tolist()

    def test_batches(self) -> list[Batch]:
        """Each task's test examples as one batch, as `evaluate` chooses them."""
        test = self.data.test

        def of(task: int, allowed: np.ndarray) -> Batch:
            own = test.select(allowed[test.y] & (test.task == task if self.own_tests else True))
            labels = {"task": task + self.first_task, "allowed": allowed}
            return make_batch(own.inputs(), own.y, **(labels if self.task_labels else {}))

        return [of(task, allowed) for task, allowed in enumerate(self.allowed)]

    def seen_by(self, step: int) -> Self:
        """For scoring: each task has only the classes that came in the first `step` batches."""
        seen = np.bincount(self.data.train.y[self._rows_by(step)], minlength=self.allowed.shape[1])
        return self.replaced(allowed=self.allowed & (seen > 0))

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
        rows, task, progress, revisit = self._plan(range(len(self))[step])
        chosen = self.data.train.select(rows)
        if self._repeats is not None:
            revisit = self._repeats[rows] | bool(revisit)
        labels: dict[str, Any] = {"revisit": revisit}
        if self.task_labels or self.marks_boundaries:
            labels["progress"] = progress
        labels |= self._marks(progress, task)
        if self.task_labels:
            labels |= {"allowed": self.allowed[task], "task": task + self.first_task}
        return pad_rows(make_batch(chosen.inputs(), chosen.y, **labels), self.batch_size)

    def planned(self) -> Batch:
        """All its batches, stacked, with row numbers in place of inputs and allowed classes.

        The numbers in `x` are of `data.train.source`, and those in `allowed` of `allowed`.
        """
        passes, step = [], 0
        while step < len(self):
            rows = self._numbered(step, batches=len(self) - step)
            step += (batches := -(-len(rows.y) // self.batch_size))
            passes.append(pad_rows(rows, batches * self.batch_size))
        return jax.tree.map(lambda *each: np.concatenate(each).reshape(len(self), -1), *passes)

    def tasks_learnt(self, step: int) -> float:
        """How many tasks the first `step` batches cover, with a fraction for one under way."""
        if self.mixes_tasks:
            return len(self.tasks) * step / len(self)
        return float(np.interp(step, (0, *self.boundaries), range(len(self.tasks) + 1)))

    def after(self, classes: Sequence[Any], tasks: int = 0) -> Self:
        """This stream for a learner that has met these classes, and this many tasks, before.

        Those classes keep their indices, and new ones follow. 3, 3.0 and "3" are one class.
        """
        every, moved = with_labels(classes, self.data.classes)
        later = copy.copy(self)
        later.data = self.data.map(lambda s: s._replace(y=moved[s.y]), classes=tuple(every))
        later.allowed, later.first_task = np.zeros((len(self.tasks), len(every)), bool), tasks
        np.logical_or.at(later.allowed.T, moved, self.allowed.T)
        return later

    def _rows_by(self, step: int) -> np.ndarray:
        counts = np.maximum(step - np.array([0, *self.boundaries[:-1]]), 0) * self.batch_size
        return np.concatenate([rows[:n] for rows, n in zip(self._examples, counts, strict=True)])

    def _numbered(self, step: int, batches: int) -> Batch:
        """The rows of `_plan`, in the form that `planned` gives."""
        rows, task, progress, revisit = self._plan(step, batches)
        if self._repeats is not None:
            revisit = self._repeats[rows] | bool(revisit)

        def column(values: Any, dtype: type, wanted: bool = True) -> Any:
            return np.full(len(rows), values, dtype) if wanted and values is not None else None

        return Batch(
            x=column(self.data.train.rows[rows], np.int64),
            y=column(self.data.train.y[rows], np.int32),
            mask=column(True, np.bool_),
            task=column(task + self.first_task, np.int32, self.task_labels),
            allowed=column(task, np.int32, self.task_labels),
            progress=column(progress, np.float32, self.task_labels or self.marks_boundaries),
            revisit=column(revisit, np.bool_),
            **self._marks(progress, task),
        )

    def _marks(self, progress: np.ndarray | None, task: Any) -> dict[str, Any]:
        """Says which of these rows are in their task's last pass, and which one ends the task."""
        if not self.marks_boundaries or progress is None:
            return {}
        size = len(self._examples[task])
        to_come = np.round((1 - progress) * self.epochs * size) - 1
        return {"last_pass": to_come < size, "ends_task": to_come == 0}

    def _plan(self, step: int, batches: int = 1) -> tuple[np.ndarray, Any, Any, bool | None]:
        """Some batches' training rows, their task, their progress, and whether they are revisits.

        They stop at the end of the pass over a task that the first is in.
        """
        task = int(np.searchsorted(self.boundaries, step, side="right"))
        size = len(rows := self._examples[task])
        epoch, batch = divmod(step - (0, *self.boundaries)[task], -(-size // self.batch_size))
        places = np.arange(batch * self.batch_size, min((batch + batches) * self.batch_size, size))
        progress = (epoch * size + places) / (self.epochs * size)
        if epoch and self._shuffle_seed is not None:
            places = _order(size, self._shuffle_seed, task, epoch)[places]
        return rows[places], task, progress, epoch > 0 if self.epochs > 1 else None


@functools.lru_cache(maxsize=16)
def _order(size: int, seed: int, task: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 8, task, epoch]).permutation(size)
