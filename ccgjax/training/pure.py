"""Training and evaluation as pure functions, for `jit`, `vmap` and `grad`."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax._fast.chunks import checked_update
from ccgjax._fast.meshes import without_sharding_types
from ccgjax.base import Batch, Info, Key, Learner, State
from ccgjax.checks import InputError, is_traced
from ccgjax.common.arrays import label_losses
from ccgjax.common.kinds import require_key, require_learner
from ccgjax.common.loops import frugal_scan
from ccgjax.common.rows import blank_padding, pad_rows
from ccgjax.metrics import LOG_FLOOR
from ccgjax.training.batches import checked_batches, require_labels_within
from ccgjax.training.chunking import count_classes


class Measures(NamedTuple):
    """How well a state does on some test batches.

    Attributes:
        accuracies: one for each batch, or NaN if it has no example.
        accuracy: the mean of those that are not NaN.
        log_loss: the mean over all examples, as in `ccgjax.metrics`. It has a gradient.
    """

    accuracies: Array
    accuracy: Array
    log_loss: Array


def stack(batches: Iterable[Any]) -> Batch:
    """A Stream, or any batches that `train` takes, as one Batch with a first axis of steps.

    Short batches are padded. The whole of it is then in memory, on the host.

    Examples:
        >>> stack([([[0.5], [1.5]], [2, 0]), ([[2.5]], [1])]).mask.tolist()
        [[True, True], [True, False]]
    """
    if not (each := list(checked_batches(batches, 0, lambda _: math.inf))):
        raise InputError("there is no batch to stack; an iterator gives its batches only once")
    size = max(len(batch.y) for batch in each)
    return jax.tree.map(lambda *rows: np.stack(rows), *(pad_rows(batch, size) for batch in each))


def scan(
    learner: Learner[State], key: Key, state: State | None, batches: Batch, *, first_step: int = 0
) -> tuple[State, Info]:
    """Learns stacked batches. Returns the last state, and the Info of every step, stacked.

    It gives what `train` gives, but it cannot raise an error while it runs. So divergence gives a
    loss of NaN, and under `jit` so does a label that the learner has no room for.

    A gradient keeps at most 32 states for 32 steps, 64 for a thousand, and 128 for a million.

    Args:
        learner: the method.
        key: the run's random key. Step i, from 0, uses `fold_in(key, i)`.
        state: the state to start from, or None for `learner.init(key, ...)`.
        batches: from `stack`.
        first_step: the number of the first of these batches, to go on with a stream.

    Examples:
        >>> batches = stack([([[0.0, 1.0], [1.0, 0.0]], [0, 1])] * 20)
        >>> def last_loss(rate):
        ...     learner = ccgjax.sgd(ccgjax.nets.MLP((8,)), optax.sgd(rate), num_classes=2)
        ...     return scan(learner, jax.random.key(0), None, batches)[1].loss[-1]
        >>> slow, fast = jax.vmap(last_loss)(jnp.array([0.01, 0.1]))
        >>> bool(fast < slow), bool(jax.grad(last_loss)(0.01) < 0)
        (True, True)
    """
    require_key(key)
    require_learner(learner=learner)
    return without_sharding_types(
        functools.partial(_scan, learner), key, state, batches, first_step
    )


def _scan(
    learner: Learner[State], key: Key, state: State | None, batches: Batch, first_step: int
) -> tuple[State, Info]:
    first = _first_of(batches)
    state = learner.init(key, first) if state is None else state
    _require_labels(batches, num_classes := count_classes(learner, state, first))

    def step(state: State, numbered: tuple[Array, Batch]) -> tuple[State, Info]:
        number, batch = numbered
        state, info = checked_update(learner.update, jax.random.fold_in(key, number), state, batch)
        fits = ((batch.y >= 0) & (batch.y < num_classes)).all(where=batch.mask)
        return state, info._replace(loss=jnp.where(fits, info.loss, jnp.nan))

    return frugal_scan(step, state, (first_step + jnp.arange(len(batches.y)), batches))


def measure(learner: Learner[State], state: State, tests: Batch) -> Measures:
    """`evaluate` as a pure function. Each of the stacked batches goes through the network whole.

    Args:
        learner: the method.
        state: its state.
        tests: from `stack`. With `stack(stream.test_batches())`, each batch is a task.
    """
    require_learner(learner=learner)
    return without_sharding_types(functools.partial(_measure, learner), state, tests)


def _measure(learner: Learner[State], state: State, tests: Batch) -> Measures:
    _require_labels(tests, count_classes(learner, state, _first_of(tests)))
    predict = learner.predictor(state)

    def totals(batch: Batch) -> tuple[Array, Array, Array]:
        x, y, mask, task, allowed = blank_padding(batch, batch.mask)[:5]
        log_probs = predict(x, task, allowed)
        unsound = jnp.isnan(log_probs).any(1) | (y < 0) | (y >= log_probs.shape[1])
        hits = jnp.where(unsound, jnp.nan, log_probs.argmax(1) == y)
        losses = label_losses(jnp.maximum(log_probs, LOG_FLOOR), y, mask)
        return hits.sum(where=mask), losses.sum(), mask.sum()

    right, losses, counts = jax.lax.map(totals, tests)
    accuracies = right / counts
    return Measures(accuracies, accuracies.mean(where=counts > 0), losses.sum() / counts.sum())


def _first_of(batches: Batch) -> Batch:
    if not isinstance(batches, Batch) or batches.y.ndim != 2:
        raise InputError("the batches must be stacked, as by ccgjax.stack(stream)")
    return jax.tree.map(lambda column: column[0], batches)


def _require_labels(batches: Batch, num_classes: int) -> None:
    if not (is_traced(batches.y) or is_traced(batches.mask)):
        require_labels_within(np.asarray(batches.y)[np.asarray(batches.mask)], num_classes)
