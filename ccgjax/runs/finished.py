"""A finished run, opened to predict with."""

import functools
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.dataset import Split
from ccgjax.data.inputs import read_inputs
from ccgjax.runs.stored import read_run
from ccgjax.training.evaluation import predict_with


class FinishedRun:
    """One seed of a run, which labels new inputs as it did its test set.

    Inputs are a path to an image, a folder of images or a data file; an array; or a DataFrame.

    Attributes:
        classes: the labels, in the order of the columns of `predict_proba`.
        tasks: the labels of each task.
        learner, state: for the functions of `ccgjax`, which take prepared inputs.
    """

    def __init__(self, folder: Path, seed: int | None = None) -> None:
        self._stored = stored = read_run(folder, seed)
        self.learner, self.state = stored.learner, stored.state
        self.classes = tuple(stored.problem.classes)
        self.tasks = tuple(tuple(self.classes[c] for c in task) for task in stored.problem.tasks)

    def __repr__(self) -> str:
        return f"<FinishedRun: {len(self.classes)} classes, inputs of {self._stored.form}>"

    def predict(self, inputs: Any, *, task: int | None = None) -> np.ndarray:
        """The likeliest labels. A run that had task labels needs a `task`, counted from 0."""
        return np.array(self.classes)[self.predict_proba(inputs, task=task).argmax(1)]

    def predict_proba(self, inputs: Any, *, task: int | None = None) -> np.ndarray:
        """The probability of each of `classes`."""
        return np.concatenate(list(probabilities(self, inputs, task)[1]))

    @functools.cached_property
    def _ready(self) -> tuple[Any, Any]:
        prepare = self._stored.preparation.function(self._stored.inputs, self._stored.form)
        return prepare, jax.jit(self.learner.predictor)(self.state)


def probabilities(
    run: FinishedRun, inputs: Any, task: int | None
) -> tuple[Iterable[str], Iterator[np.ndarray]]:
    """A name for each input, and their probabilities in blocks. Mistakes are raised at once."""
    labels = _task_labels(run, task)
    names, x, notes = read_inputs(inputs, run._stored.form)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    rows = Split.whole(x, np.zeros(len(x)))
    where = f" of {inputs}" if isinstance(inputs, str | os.PathLike) else ""
    for piece in rows.pieces() if x.dtype != np.uint8 else ():
        run._stored.preparation.check(run._stored.inputs, piece.inputs(), piece.rows, where)
    prepare, predictor = run._ready
    blocks = (predict_with(predictor, prepare(piece.inputs()), *labels) for piece in rows.pieces())
    return names, map(np.exp, blocks)


def _task_labels(run: FinishedRun, task: int | None) -> tuple[Any, Any]:
    if not run._stored.problem.task_labels:
        if task is not None:
            raise InputError("this run had no task labels, so it takes no --task")
        return None, None
    if task not in range(len(run.tasks)):
        some = "; ".join(f"{i}: {', '.join(map(str, t))}" for i, t in enumerate(run.tasks[:20]))
        raise InputError(
            f"this run had task labels, so give a --task from 0 to {len(run.tasks) - 1} ({some})"
        )
    return task, run._stored.problem.allowed(task or 0)
