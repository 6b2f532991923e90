"""What a wrapper needs in order to feed any learner, and to know what it has met."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, Info, Key, Learner, State
from ccgjax.checks import InputError


def update_in_pieces(
    update: Callable[[Key, State, Batch], tuple[State, Info]],
    key: Key,
    state: State,
    batch: Batch,
    size: int,
) -> tuple[State, Info]:
    """Updates on `size` rows at a time, up to the last real one. With none, nothing happens.

    The loss and the metrics are means over the pieces, weighted by their real rows.
    """
    update, rows = jax.jit(update), len(batch.y)  # jitted, so that it is traced once

    def cut(column: Array) -> Array:
        padded = jnp.pad(column, [(0, -rows % size)] + [(0, 0)] * (column.ndim - 1))
        return padded.reshape(-1, size, *column.shape[1:])

    pieces = jax.tree.map(cut, batch)

    def update_on(number: Array | int, state: State) -> tuple[State, Info]:
        own_key = jax.random.fold_in(key, number)
        return update(own_key, state, jax.tree.map(lambda a: a[number], pieces))

    def step(number: Array, carry: tuple[State, Info]) -> tuple[State, Info]:
        state, info = update_on(number, carry[0])
        return state, jax.tree.map(lambda a, b: a.at[number].set(b), carry[1], info)

    _, shapes = jax.eval_shape(update_on, 0, state)
    infos = jax.tree.map(lambda a: jnp.zeros((len(pieces.y), *a.shape), a.dtype), shapes)
    state, infos = jax.lax.fori_loop(0, -(-used_rows(batch.mask) // size), step, (state, infos))
    shares = pieces.mask.sum(1) / jnp.maximum(batch.mask.sum(), 1)
    loss, metrics = jax.tree.map(lambda a: (shares * a).sum(), (infos.loss, infos.metrics))
    predictions = jax.tree.map(lambda a: a.reshape(-1, a.shape[-1])[:rows], infos.predictions)
    return state, Info(loss, metrics, predictions)


def update_in_doubling_pieces(
    update: Callable[[State, Batch], tuple[State, Array]], state: State, batch: Batch, count: Array
) -> tuple[State, Array]:
    """For an update that predicts a whole batch first, after `count` rows.

    A piece ends wherever the count doubles, so each row is predicted from at least half of those
    before it, however the stream is cut into batches.
    """
    update, before = jax.jit(update), count + jnp.cumsum(batch.mask) - batch.mask
    pieces = 32 - jax.lax.clz(before.astype("int32"))

    def step(piece: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        own = pieces == piece
        state, found = update(carry[0], batch._replace(mask=batch.mask & own))
        return state, jnp.where(own.reshape(-1, *[1] * (found.ndim - 1)), found, carry[1])

    start = state, jnp.zeros_like(jax.eval_shape(update, state, batch)[1])
    return jax.lax.fori_loop(pieces[0], pieces[-1] + 1, step, start)


def predicting_first(learner: Learner[State]) -> Learner[State]:
    """A learner that gives no predictions of its own predicts each batch, and then learns it."""

    def update(key: Key, state: State, batch: Batch) -> tuple[State, Info]:
        after, info = learner.update(key, state, batch)
        if isinstance(info, Info) and info.predictions is None:  # the loop refuses any other info
            info = info._replace(predictions=predicted(learner, state, batch))
        return after, info

    return learner._replace(update=update)


def used_rows(mask: Array) -> Array:
    """How many rows there are up to the last real one, where a loop over them can stop."""
    return (mask * jnp.arange(1, len(mask) + 1)).max()


def count_classes(learner: Learner[State], state: State, batch: Batch) -> int:
    """How many classes it has room for."""
    return jax.eval_shape(lambda *both: predicted(learner, *both), state, batch).shape[-1]


def common_classes(learners: Sequence[Learner[Any]], states: Sequence[Any], batch: Batch) -> int:
    rooms = {count_classes(*pair, batch) for pair in zip(learners, states, strict=True)}
    if len(rooms) > 1:
        raise InputError(f"the learners need the same num_classes, not {sorted(rooms)}")
    return rooms.pop()


def predicted(learner: Learner[State], state: State, batch: Batch) -> Array:
    return learner.predictor(state)(batch.x, batch.task, batch.allowed)


def classes_so_far(seen: Array, batch: Batch) -> tuple[Array, Array]:
    """Those seen before each row, and with it, (rows, classes)."""
    labels = batch.mask[:, None] & (batch.y[:, None] == jnp.arange(len(seen)))
    with_row = seen | (jnp.cumsum(labels, 0) > 0)
    return jnp.vstack([seen, with_row[:-1]]), with_row
