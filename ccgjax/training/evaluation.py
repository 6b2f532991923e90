"""Predicting with a state, and scoring it on a stream's test set."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from ccgjax import metrics
from ccgjax._fast import backend, compiler, frozen
from ccgjax.base import Learner, Predictor, State
from ccgjax.batch import make_batch
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.kinds import require_learner
from ccgjax.common.rows import in_pieces, pad_rows
from ccgjax.training.batches import checked_batches
from ccgjax.training.chunking import count_classes

if TYPE_CHECKING:  # importing them would load the readers of files
    from ccgjax.data.split import Split


@dataclasses.dataclass(frozen=True)
class Scores:
    """How well a state does on some tasks. None stands where there is no test example.

    Attributes:
        accuracies: one for each task.
        accuracy: their mean.
        log_loss: as in `ccgjax.metrics`, over all those tasks' examples.
        calibration_error: likewise.
        balanced_accuracy: the mean over their classes of each one's accuracy.
        labels: the class index of each example that was scored.
        predictions: and of its prediction. `metrics.confusion_matrix` takes the two.
    """

    accuracies: list[float | None]
    accuracy: float | None
    log_loss: float | None
    calibration_error: float | None
    balanced_accuracy: float | None = None
    labels: Any = dataclasses.field(default=(), compare=False, repr=False)
    predictions: Any = dataclasses.field(default=(), compare=False, repr=False)


def predict_log_proba(
    learner: Learner[State], state: State, x: Any, *, task: Any = None, allowed: Any = None
) -> np.ndarray:
    """Log probabilities for any number of inputs, (rows, classes).

    `task` and `allowed` are as in `make_batch`: only `allowed` narrows the classes. The inputs have
    the type used in training.
    """
    require_learner(learner=learner)
    return predict_with(frozen.jit(learner.predictor)(state), x, task, allowed)


def predict_with(predictor: Predictor, x: Any, task: Any, allowed: Any) -> np.ndarray:
    rows = make_batch(x, np.zeros(len(x), int), task=task, allowed=allowed)
    size = _batch_size(rows.x)
    return in_pieces(lambda p: call_predictor(predictor, p.x, p.task, p.allowed), rows, size)


def evaluate(
    learner: Learner[State], state: State, stream: Any, *, tasks: int | None = None
) -> Scores:
    """Scores a Stream's test set, or any iterable of test batches, as `train` takes them.

    A Stream's task is scored on its own test set if it has one, and otherwise on all test examples
    of its classes. The choice is among its classes if the stream has task labels, and otherwise
    among all classes seen.

    Other batches are scored by their `task`, or as one task if they have none. The choice is among
    the classes that they allow, by default all that have been seen.

    Args:
        learner: the method.
        state: its state.
        stream: a Stream, or test batches.
        tasks: score only this many, from the first. By default all.
    """
    require_learner(learner=learner)
    require_at_least(1, tasks=1 if tasks is None else tasks)
    if hasattr(stream, "test_kind"):
        raise InputError("evaluate takes a Stream, as from ccgjax.data.disjoint(data), or batches")
    if not hasattr(stream, "boundaries"):
        return _score_batches(learner, state, stream, tasks)
    tasks = tasks or len(stream.tasks)
    if tasks > len(stream.tasks):
        raise InputError(f"cannot score {tasks} tasks: the stream has {len(stream.tasks)}")
    first_task = stream.first_task if stream.task_labels else None
    test = stream.data.test if stream.own_tests else stream.data.test._replace(task=None)
    return score_tasks(learner, state, test, stream.allowed, tasks, first_task)


def score_tasks(
    learner: Learner[State],
    state: State,
    test: "Split",
    allowed: np.ndarray,
    tasks: int,
    first_task: int | None,
) -> Scores:
    """Scores the first `tasks` rows of `allowed`. Without task labels, `first_task` is None."""
    # Where tasks share classes an example is scored in several, but embedded only once.
    by_class = np.argsort(~allowed, axis=0, stable=True)[: allowed.sum(0).max()]
    tasks_of = by_class[:, test.y] if test.task is None else test.task[None]
    scored = allowed[tasks_of, test.y] & (tasks_of < tasks)
    rows = np.flatnonzero(scored.any(0))
    # In order of task, for methods that run their network once for each task in a batch.
    rows = rows[np.argsort(tasks_of[0, rows], stable=True)]
    if not len(rows):
        return Scores([None] * tasks, None, None, None)
    predictor, size = compiler.jit(learner.predictor)(state), _batch_size(test.source)

    queued = []
    for start in range(0, len(rows), size):
        piece = test.select(at := rows[start : start + size])
        x, y, task, counts = pad_rows((piece.inputs(), piece.y, tasks_of.T[at], scored.T[at]), size)
        task, counts = task.T.astype(np.int32), counts.T
        labels = (None, None) if first_task is None else (task + first_task, allowed[task])
        queued.append((counts, task, y, *_outcomes(predictor, x, y, *labels)))
    # The host reads each piece while the device scores the one before, and waits only here.
    outcomes = [
        [np.broadcast_to(column, counts.shape)[counts] for column in columns]
        for counts, *columns in jax.device_get(queued)
    ]
    return _scores(outcomes, tasks)


def _score_batches(
    learner: Learner[State], state: State, batches: Iterable[Any], tasks: int | None
) -> Scores:
    predictor, outcomes = compiler.jit(learner.predictor)(state), []
    for batch in checked_batches(batches, 0, functools.partial(count_classes, learner, state)):
        task = np.zeros_like(batch.y) if batch.task is None else batch.task
        counts = np.asarray(batch.mask & (task < (tasks or np.inf)))
        labels = jax.tree.map(lambda a: a[None], (batch.task, batch.allowed))
        found = _outcomes(predictor, batch.x, batch.y, *labels)
        outcomes.append([np.ravel(a)[counts] for a in (task, batch.y, *found)])
    if not any(len(task) for task, *_ in outcomes):
        why = (
            f" in the first {tasks} tasks"
            if outcomes and tasks
            else "; an iterator gives its batches only once"
        )
        raise InputError(f"there is no example to score{why}")
    return _scores(outcomes, tasks or 1 + max(int(task.max(initial=0)) for task, *_ in outcomes))


def _scores(outcomes: list[list[np.ndarray]], tasks: int) -> Scores:
    task, y, predicted, truth, top, total = map(np.concatenate, zip(*outcomes, strict=True))
    if np.isnan(top).any():
        raise FloatingPointError("this learner predicts NaN, so its training has diverged")
    if (np.abs(total) > 0.05).any():
        warnings.warn(
            "this learner's predictions are not log probabilities over the allowed classes, so "
            "its log loss is wrong, and its accuracy may be. See ccgjax.testing.check_learner",
            stacklevel=4,
        )
    hit = predicted == y
    right, totals = (np.bincount(task, weights, tasks) for weights in (hit, None))
    row = [float(r / n) if n else None for r, n in zip(right, totals, strict=True)]
    calibration = metrics.calibration_error(np.exp(top), hit)
    overall = metrics.log_loss(truth), calibration, metrics.balanced_accuracy(y, predicted)
    return Scores(row, metrics.average_accuracy([row]), *overall, y, predicted)


def _batch_size(x: Any) -> int:
    return backend.tuning().images_to_score if x.ndim > 2 else 1000


@frozen.jit
def call_predictor(
    predictor: Predictor, x: Array, task: Array | None, allowed: Array | None
) -> Array:
    return predictor(x, task, allowed)


def outcomes_of(
    predictor: Predictor, x: Array, y: Array, task: Array | None, allowed: Array | None
) -> tuple[Array, Array, Array, Array]:
    """In each task: the prediction, and the log probabilities of y, of it and of all allowed."""
    if task is None and allowed is None:
        log_probs = predictor(x, None, None)
    else:
        log_probs = jax.vmap(predictor, (None, 0, 0))(x, task, allowed)
    among = log_probs if allowed is None else log_probs[..., : allowed.shape[-1]]
    total = jax.nn.logsumexp(among, -1, where=allowed)
    return log_probs.argmax(-1), log_probs[..., np.arange(len(y)), y], log_probs.max(-1), total


_outcomes = compiler.jit(outcomes_of)
