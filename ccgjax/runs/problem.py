"""All that a method needs to know to build its learner. It holds no example."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ccgjax.base import Batch
from ccgjax.common.rows import make_batch
from ccgjax.data import Stream
from ccgjax.data.forms import InputForm


class Problem(NamedTuple):
    """The classes and tasks so far, and the shape of a batch.

    Attributes:
        tasks: each task's class indices, those of an earlier run that this one continues included.
        form: of the inputs as the learner gets them.
    """

    classes: Sequence[Any]
    tasks: list[list[int]]
    task_labels: bool
    form: InputForm
    batch_size: int

    @classmethod
    def of(cls, stream: Stream, earlier: "Problem | None" = None) -> "Problem":
        tasks = [np.flatnonzero(row).tolist() for row in stream.allowed]
        tasks = [*earlier.tasks, *tasks] if earlier else tasks
        data = stream.data
        return cls(data.classes, tasks, stream.task_labels, data.form, stream.batch_size)

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"form": self.form._replace(schema=None).as_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Problem":
        return cls(**stored)._replace(form=InputForm.from_json(stored["form"]))

    def allowed(self, task: int) -> np.ndarray:
        return np.isin(np.arange(len(self.classes)), self.tasks[task])

    def tasks_overlap(self) -> bool:
        return self.task_labels and sum(map(len, self.tasks)) > len(set().union(*self.tasks))

    def blank_batch(self) -> Batch:
        x = np.zeros((self.batch_size, *self.form.shape), self.form.dtype)
        labels = {"task": 0, "allowed": self.allowed(0), "progress": 0.0}
        return make_batch(x, np.zeros(len(x), int), **labels if self.task_labels else {})
