"""Predicting with a state, and scoring it on a stream's test set."""

from typing import Any

import jax
import numpy as np
from jax import Array

from ccgjax.base import (
    InputError,
    Learner,
    Predictor,
    State,
    make_batch,
    pad_rows,
    require_at_least,
)
from ccgjax.data import Stream

# Larger batches of images fall out of a CPU's cache.
_ROWS = {"cpu": 50, "accelerator": 1000}


def predict(
    learner: Learner[State], state: State, x: Any, *, task: Any = None, allowed: Any = None
) -> np.ndarray:
    """Log probabilities for any number of inputs, (rows, classes).

    `task` and `allowed` are as in `make_batch`. The inputs have the type used in training.
    """
    rows = make_batch(x, np.zeros(len(x), int), task=task, allowed=allowed)
    predictor, size = jax.jit(learner.predictor)(state), _batch_size(rows.x)
    pieces = []
    for start in range(0, max(len(x), 1), size):
        piece = pad_rows(jax.tree.map(lambda a, at=start: a[at : at + size], rows), size)
        pieces.append(call_predictor(predictor, piece.x, piece.task, piece.allowed))
    return np.concatenate(pieces)[: len(x)]


def evaluate(
    learner: Learner[State], state: State, stream: Stream, *, tasks: int | None = None
) -> list[float | None]:
    """The test accuracy on each of the stream's first `tasks` tasks, by default all.

    A task is scored on all test examples of its classes: among those classes if the stream has
    task labels, and among all classes seen if not. Its accuracy is None if there are none.
    """
    tasks = len(stream.tasks) if tasks is None else tasks
    require_at_least(1, tasks=tasks)
    if tasks > len(stream.tasks):
        raise InputError(f"cannot score {tasks} tasks: the stream has {len(stream.tasks)}")
    test, member = stream.data.test, stream.allowed[:tasks]
    # Where tasks share classes an example is scored in several, but embedded only once.
    tasks_of = np.argsort(~stream.allowed, axis=0, stable=True)[: stream.allowed.sum(0).max()]
    rows = np.flatnonzero(member[:, test.y].any(0))
    # In order of task, for methods that run their network once for each task in a batch.
    rows = rows[np.argsort(tasks_of[0, test.y[rows]], stable=True)]
    predictor, size = jax.jit(learner.predictor)(state), _batch_size(test.source)

    right = np.zeros(len(stream.tasks), int)
    for start in range(0, len(rows), size):
        piece = test.select(rows[start : start + size])
        x, y = pad_rows((piece.inputs(), piece.y), size)
        task = tasks_of[:, y].astype(np.int32)
        given = (task, stream.allowed[task]) if stream.task_labels else (None, None)
        hit = np.asarray(_label_in_each_task(predictor, x, *given)) == y
        np.add.at(right, task, hit & stream.allowed[task, y] & (np.arange(size) < len(piece.y)))

    totals = member @ np.bincount(test.y, minlength=member.shape[1])
    return [float(r / n) if n else None for r, n in zip(right[:tasks], totals, strict=True)]


def _batch_size(x: Any) -> int:
    return _ROWS["cpu" if x.ndim > 2 and jax.default_backend() == "cpu" else "accelerator"]


@jax.jit
def call_predictor(
    predictor: Predictor, x: Array, task: Array | None, allowed: Array | None
) -> Array:
    return predictor(x, task, allowed)


@jax.jit
def _label_in_each_task(
    predictor: Predictor, x: Array, task: Array | None, allowed: Array | None
) -> Array:
    if task is None:
        return predictor(x, None, None).argmax(-1)
    return jax.vmap(predictor, (None, 0, 0))(x, task, allowed).argmax(-1)
