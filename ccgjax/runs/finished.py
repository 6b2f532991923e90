"""A finished run, opened to predict with."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ccgjax import memory
from ccgjax.base import Batch
from ccgjax.checks import InputError
from ccgjax.common.rows import nodes_of
from ccgjax.model.classifier import FittedClassifier
from ccgjax.parts import StagedPredictor
from ccgjax.parts.class_reservoir import Store
from ccgjax.runs.stored import read_run
from ccgjax.settings.sizes import explaining_lack_of_memory
from ccgjax.training.readout import features_with


class FinishedRun:
    """One seed of a run, which labels new inputs as it did its test set.

    Inputs are a path to an image, a folder of images or a data file; an array; or a DataFrame.
    For a text table, the methods also take `encoding`, `delimiter` and `decimal`, as `load` does.

    Attributes:
        classes: the labels, in the order of the columns of `predict_proba`.
        tasks: the labels of each task.
        learner, state: for the functions of `ccgjax`, which take prepared inputs.
    """

    def __init__(self, folder: Path, seed: int | None = None, trust: bool = False) -> None:
        self._model = model = read_run(folder, seed, trust)
        self.learner, self.state = model.learner, model.state
        self.classes = tuple(model.problem.classes)
        self.tasks = tuple(tuple(self.classes[c] for c in task) for task in model.problem.tasks)

    def __repr__(self) -> str:
        return f"<FinishedRun: {len(self.classes)} classes, inputs of {self._model.encoding.form}>"

    def predict(self, inputs: Any, *, task: int | None = None, **text: str) -> np.ndarray:
        """The likeliest labels. A run that had task labels needs a `task`, counted from 0."""
        return np.array(self.classes)[self.predict_proba(inputs, task=task, **text).argmax(1)]

    def predict_proba(self, inputs: Any, *, task: int | None = None, **text: str) -> np.ndarray:
        """The probability of each of `classes`."""
        return np.concatenate(list(probabilities(self, inputs, task, text)[1]))

    def embed(self, inputs: Any, *, task: int | None = None, **text: str) -> np.ndarray:
        """The vectors that its predictions come from, (rows, features).

        They are the network's outputs under the weights that predict. For a method without a
        network they are the prepared inputs, such as a backbone's features, but no n-grams. Only
        PackNet's depend on the `task`, which is the last by default.
        """
        model = self._model
        if model.problem.task_labels and task is None:
            task = len(self.tasks) - 1
        _require_task(self, task)
        if model.settings.has_network and not nodes_of(StagedPredictor, model.predictor):
            raise InputError(
                "this method's predictor does not offer its network's features; "
                "make it a ccgjax.parts.StagedPredictor"
            )
        _, blocks = _encoded(model, inputs, text)
        z = np.concatenate([features_with(model.predictor, block, task) for block in blocks])
        if not (bins := model.encoding.ngrams):
            return z
        end = z.shape[1] - model.problem.columns
        return np.delete(z, np.s_[end - bins : end], 1)

    def stored_examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs in its memory, as the learner got them, and their labels."""
        if stores := nodes_of(Store, self.state):
            x, y = stores[-1].examples()
            return x.reshape(-1, *self._model.problem.form.shape), np.array(self.classes)[y]
        if not (memories := nodes_of(Batch, self.state)):
            raise InputError("this run's method stores no examples")
        x, y, mask = jax.device_get(memory.join(*memories)[:3])
        return x[mask], np.array(self.classes)[y[mask]]


def probabilities(
    run: FinishedRun, inputs: Any, task: int | None, text: Mapping[str, Any]
) -> tuple[Iterable[str], Iterator[np.ndarray]]:
    """A name for each input, and their probabilities in blocks. Mistakes are raised at once."""
    _require_task(run, task)
    names, blocks = _encoded(model := run._model, inputs, text)

    def each() -> Iterator[np.ndarray]:
        with explaining_lack_of_memory(None):
            yield from (np.exp(model.log_probabilities(block, task)) for block in blocks)

    return names, each()


def _encoded(
    model: FittedClassifier, inputs: Any, text: Mapping[str, Any]
) -> tuple[Iterable[str], Iterator[np.ndarray]]:
    names, rows = model.read(inputs, text)
    return names, (model.encode(piece.inputs()) for piece in rows.pieces())


def _require_task(run: FinishedRun, task: int | None) -> None:
    if not run._model.problem.task_labels:
        if task is not None:
            raise InputError("this run had no task labels, so it takes no --task")
    elif task not in range(len(run.tasks)):
        some = "; ".join(f"{i}: {', '.join(map(str, t))}" for i, t in enumerate(run.tasks[:20]))
        raise InputError(
            f"this run had task labels, so give a --task from 0 to {len(run.tasks) - 1} ({some})"
        )
