"""All that a method needs to know to build its learner. It holds no example."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ccgjax.base import Batch
from ccgjax.batch import make_batch
from ccgjax.data import Stream
from ccgjax.data.forms import InputForm


class Problem(NamedTuple):
    """The classes and tasks so far, and the shape of a batch.

    Attributes:
        tasks: each task's class indices, those of an earlier run that this one continues included.
        form: of the inputs as the learner gets them.
        spare: room for this many more classes.
        columns: how many of the last inputs are a table's columns, if they follow a text's.
    """

    classes: Sequence[Any]
    tasks: list[list[int]]
    task_labels: bool
    form: InputForm
    batch_size: int
    spare: int = 0
    columns: int = 0

    @property
    def capacity(self) -> int:
        return len(self.classes) + self.spare

    @classmethod
    def of(cls, stream: Stream, earlier: "Problem | None" = None) -> "Problem":
        tasks = [np.flatnonzero(row).tolist() for row in stream.allowed]
        tasks = [*earlier.tasks, *tasks] if earlier else tasks
        data = stream.data
        # A first day may have one class, but a method's defaults are for two or more.
        spare = int(len(data.classes) == 1 and not stream.task_labels)
        return cls(data.classes, tasks, stream.task_labels, data.form, stream.batch_size, spare)

    @classmethod
    def of_one_task(
        cls, classes: Sequence[Any], form: InputForm, batch_size: int = 1, least_room: int = 2
    ) -> "Problem":
        """Leaves room for a few more classes, as each size compiles anew."""
        room = least_room if len(classes) <= least_room else len(classes) | 3
        return cls([], [], False, form, batch_size, room).with_classes(classes)

    def with_classes(self, classes: Sequence[Any]) -> "Problem":
        """Takes all the classes as one task. If they do not fit, the room at least doubles."""
        fits = len(classes) <= self.capacity
        capacity = self.capacity if fits else max(len(classes), 2 * self.capacity)
        tasks = [list(range(capacity))]
        return self._replace(classes=list(classes), tasks=tasks, spare=capacity - len(classes))

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"form": self.form._replace(schema=None).as_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Problem":
        return cls(**stored)._replace(form=InputForm.from_json(stored["form"]))

    def allowed(self, task: int) -> np.ndarray:
        return np.isin(np.arange(len(self.classes)), self.tasks[task])

    def tasks_overlap(self) -> bool:
        return self.task_labels and sum(map(len, self.tasks)) > len(set().union(*self.tasks))

    def blank_batch(self, boundaries: bool = False) -> Batch:
        x = np.zeros((self.batch_size, *self.form.shape), self.form.dtype)
        labels = {"task": 0, "allowed": self.allowed(0)} if self.task_labels else {}
        progress = 0.0 if self.task_labels or boundaries else None
        marks = {"last_pass": True, "ends_task": False} if boundaries else {}
        return make_batch(x, np.zeros(len(x), int), progress=progress, **labels, **marks)
