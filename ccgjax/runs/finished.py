"""A finished run, opened to predict with."""

import functools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ccgjax import memory
from ccgjax.base import Batch
from ccgjax.bayes.scaling import Scaler
from ccgjax.checks import InputError, explained, require_one_of
from ccgjax.common.rows import nodes_of
from ccgjax.data.dataset import Split
from ccgjax.data.forms import TEXT_OPTIONS, Reading
from ccgjax.data.inputs import read_inputs
from ccgjax.embedding import Embedding, as_embedding
from ccgjax.runs.column_scales import input_names
from ccgjax.runs.column_warnings import out_of_running_range
from ccgjax.runs.preparation import Preparation
from ccgjax.runs.stored import read_run
from ccgjax.training.evaluation import predict_with


class FinishedRun:
    """One seed of a run, which labels new inputs as it did its test set.

    Inputs are a path to an image, a folder of images or a data file; an array; or a DataFrame.
    For a text table, the methods also take `encoding`, `delimiter` and `decimal`, as `load` does.

    Attributes:
        classes: the labels, in the order of the columns of `predict_proba`.
        tasks: the labels of each task.
        learner, state: for the functions of `ccgjax`, which take prepared inputs.
    """

    def __init__(self, folder: Path, seed: int | None = None) -> None:
        self._stored = stored = read_run(folder, seed)
        self.learner, self.state = stored.learner, stored.state
        self._captured: list[Any] = []
        self.classes = tuple(stored.problem.classes)
        self.tasks = tuple(tuple(self.classes[c] for c in task) for task in stored.problem.tasks)

    def __repr__(self) -> str:
        return f"<FinishedRun: {len(self.classes)} classes, inputs of {self._stored.form}>"

    def predict(self, inputs: Any, *, task: int | None = None, **text: str) -> np.ndarray:
        """The likeliest labels. A run that had task labels needs a `task`, counted from 0."""
        return np.array(self.classes)[self.predict_proba(inputs, task=task, **text).argmax(1)]

    def predict_proba(self, inputs: Any, *, task: int | None = None, **text: str) -> np.ndarray:
        """The probability of each of `classes`."""
        return np.concatenate(list(probabilities(self, inputs, task, text)[1]))

    def embed(self, inputs: Any, *, task: int | None = None, **text: str) -> np.ndarray:
        """The vectors that its predictions come from, (rows, features).

        They are the network's outputs under the weights that predict. For a method without a
        network they are the prepared inputs, such as a backbone's features. Only PackNet's
        depend on the `task`, which is the last by default.
        """
        if self._stored.problem.task_labels and task is None:
            task = len(self.tasks) - 1
        labels, (_, blocks), captured = (
            _task_labels(self, task),
            _prepared(self, inputs, text),
            self._captured,
        )
        if (predictor := self._watched) is None:
            return np.concatenate(list(blocks))
        found = []
        for block in blocks:
            captured.clear()
            predict_with(predictor, block, *labels)
            jax.effects_barrier()
            found.append(np.concatenate(captured)[: len(block)])
        return np.concatenate(found)

    def stored_examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs in its memory, as the learner got them, and their labels."""
        if not (memories := nodes_of(Batch, self.state)):
            raise InputError("this run's method stores no examples")
        x, y, mask = jax.device_get(memory.join(*memories)[:3])
        return x[mask], np.array(self.classes)[y[mask]]

    @functools.cached_property
    def _watched(self) -> Any:
        """A predictor whose network leaves its outputs in `_captured`, if it has a network.

        Watching is exact for any method, where looking for the weights in its state would not be.
        """
        watched = []

        def watch(net: Any) -> Embedding:
            watched.append(net := as_embedding(net))

            def apply(*arguments: Any) -> tuple[jax.Array, Any]:
                z, stats = net.apply(*arguments)
                jax.debug.callback(self._captured.append, z, ordered=True)
                return z, stats

            return net._replace(apply=apply)

        with explained("this method's embeddings cannot be read unless it uses as_embedding(net)"):
            predictor = jax.jit(self._stored.rebuild(wrap_net=watch)[1].predictor)(self.state)
        jax.effects_barrier()
        return predictor if watched else None

    @functools.cached_property
    def _prepare(self) -> Any:
        return self._stored.preparation.function(self._stored.inputs, self._stored.form)

    @functools.cached_property
    def _predictor(self) -> Any:
        return jax.jit(self.learner.predictor)(self.state)


def probabilities(
    run: FinishedRun, inputs: Any, task: int | None, text: Mapping[str, Any]
) -> tuple[Iterable[str], Iterator[np.ndarray]]:
    """A name for each input, and their probabilities in blocks. Mistakes are raised at once."""
    labels, (names, blocks) = _task_labels(run, task), _prepared(run, inputs, text)
    return names, (np.exp(predict_with(run._predictor, block, *labels)) for block in blocks)


def _prepared(
    run: FinishedRun, inputs: Any, text: Mapping[str, Any]
) -> tuple[Iterable[str], Iterator[np.ndarray]]:
    for name in text:
        require_one_of("argument", name, TEXT_OPTIONS)
    reading = Reading(like=run._stored.form, labelled=False).with_text(*map(text.get, TEXT_OPTIONS))
    names, x, notes = read_inputs(inputs, reading)
    rows = Split.whole(x, np.zeros(len(x)))
    first = next(rows.pieces()).inputs()
    for note in (*notes, *_range_warnings(run, first)):
        warnings.warn(note, stacklevel=4)
    where = f" of {inputs}" if isinstance(inputs, str | os.PathLike) else ""
    for piece in rows.pieces() if x.dtype != np.uint8 else ():
        run._stored.preparation.check(run._stored.inputs, piece.inputs(), piece.rows, where)
    return names, (run._prepare(piece.inputs()) for piece in rows.pieces())


def _range_warnings(run: FinishedRun, rows: np.ndarray) -> Iterable[str]:
    preparation, form = run._stored.preparation, run._stored.form
    if (scalers := nodes_of(Scaler, run.state)) and preparation == Preparation():
        return out_of_running_range(rows, input_names(form), scalers[0])
    return preparation.range_warnings(rows, form)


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
