"""Rehearsal, one row at a time: a small memory, replayed for classes that have gone quiet.

Every draw goes by a row's number in the stream, so the cut into batches plays no part.
"""

import math
from typing import Any, Generic, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ccgjax._fast.kernels import kernel, read, write
from ccgjax.base import Batch, Info, Key, Learner, State
from ccgjax.bayes.scaling import from_bits
from ccgjax.checks import require_at_least, require_share
from ccgjax.common.kinds import require_learner
from ccgjax.parts.class_reservoir import Store, below, empty, noted, offered
from ccgjax.parts.wrapping import count_classes, update_in_pieces

#: The most stored rows that follow one new row.
REPLAYS = 3
# A class is quiet after ten of its usual gaps, which a shuffled stream shows once in 22,000.
_GAPS, _LEAST_SILENCE = 10, 100
_FIRST_ROWS, _GAPS_BESIDE_NEW = 100, 5
_PER_CLASS = 100


class Visits(NamedTuple):
    """New and replayed rows in the order to learn them, in the first `length` entries."""

    x: Array
    y: Array
    row: Array  # the new row that each is, or follows
    length: Array


class RehearsedState(NamedTuple, Generic[State]):
    latest: State
    memory: Store
    key: Key


def rehearsed(
    learner: Learner[State], memory: int | Literal["auto"] = "auto", forgetting: float = 0.0
) -> Learner[RehearsedState[State]]:
    """Stores a sample of each class's rows, and replays those of classes that have gone quiet.

    A class is quiet after ten of its usual gaps, and at least 100 rows; or after five gaps, beside
    the first 100 rows of another class. Up to three stored rows then follow each new one, so the
    learner takes up to four steps a batch. A replayed row is marked `revisit`, keeps its task, and
    allows every class.

    Args:
        learner: any learner.
        memory: how many rows to store, shared evenly. "auto" is 100 a class.
        forgetting: above 0, the sample leans to about the last 1 / forgetting rows of a class.

    Examples:
        >>> learner, key = ccgjax.rehearsed(ccgjax.lda(num_classes=2), 6), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0]] * 10 + [[9.0]] * 10, [0] * 10 + [1] * 10)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.held.tolist()
        [3, 3]
    """
    require_learner(learner=learner)
    require_share("[)", forgetting=forgetting)
    if memory != "auto":
        require_at_least(1, memory=memory)

    def init(key: Key, batch: Batch) -> RehearsedState[State]:
        latest = learner.init(key, _marked(batch))
        classes = count_classes(learner, latest, batch)
        room = (_PER_CLASS * classes, _PER_CLASS) if memory == "auto" else (memory, memory)
        store = empty(*room, classes, math.prod(batch.x.shape[1:]) + 1)
        own_key = jax.random.fold_in(jax.random.fold_in(key, 0), 2)  # apart from a split of `key`
        return RehearsedState(latest, store, jax.random.key_data(own_key))

    def update(
        key: Key, state: RehearsedState[State], batch: Batch
    ) -> tuple[RehearsedState[State], Info]:
        own_key = jax.random.wrap_key_data(state.key)
        store, rows, places = _with_replays(own_key, state.memory, _marked(batch), forgetting)
        latest, info = update_in_pieces(learner.update, key, state.latest, rows, len(batch.y))
        info = info._replace(predictions=jax.tree.map(lambda a: a[places], info.predictions))
        return RehearsedState(latest, store, state.key), info

    return Learner(init, update, lambda state: learner.predictor(state.latest))


def _marked(batch: Batch) -> Batch:
    return batch._replace(revisit=jnp.zeros_like(batch.mask)) if batch.revisit is None else batch


def _with_replays(
    key: Key, store: Store, batch: Batch, forgetting: float
) -> tuple[Store, Batch, Array]:
    """The new store, the rows to learn, and the place among them of each row of the batch."""
    size = len(batch.y)
    task = jnp.zeros(size) if batch.task is None else batch.task
    x = jnp.column_stack([batch.x.reshape(size, -1), task]).astype("float32")
    store, visits, places = rehearse(key, store, batch._replace(x=x), forgetting)
    place = jnp.arange(len(visits.y))
    replayed = places[visits.row] != place
    followed = jax.tree.map(lambda a: jnp.asarray(a)[visits.row], batch)
    rows = Batch(
        x=visits.x[:, :-1].astype(batch.x.dtype).reshape(-1, *batch.x.shape[1:]),
        y=visits.y,
        mask=place < visits.length,
        task=None if batch.task is None else visits.x[:, -1].astype("int32"),
        allowed=None if batch.allowed is None else followed.allowed | replayed[:, None],
        progress=followed.progress,
        revisit=followed.revisit | replayed,
        last_pass=followed.last_pass,
        ends_task=None if batch.ends_task is None else followed.ends_task & ~replayed,
    )
    return store, rows, places


def rehearse(
    key: Key, store: Store, batch: Batch, forgetting: float
) -> tuple[Store, Visits, Array]:
    """Offers the real rows to the memory, and puts the rows to replay after each.

    Returns each row's place among the visits, too.
    """
    numbers = store.arrivals.sum() + jnp.cumsum(batch.mask) - 1
    draws = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(key, n), (REPLAYS + 2,)))
    run = kernel(_rehearse, forgetting=forgetting)
    rows = Batch(batch.x, batch.y, batch.mask, revisit=batch.revisit)
    return run(store, rows, numbers, draws(numbers))


def _rehearse(
    store: Store, batch: Batch, numbers: Array, draws: Array, forgetting: float
) -> tuple[Store, Visits, Array]:
    def step(row: Array, store: Store, visits: Visits) -> tuple[Store, Visits]:
        columns: Any = batch.x, batch.y, batch.revisit, numbers, draws
        x, y, revisit, number, draw = (read(a, row) for a in columns)
        store = noted(store, y, number, revisit)
        store = offered(store, x, y, revisit, read(draw, REPLAYS), forgetting)
        # Stored rows of quiet classes come as often as if they had stayed in the stream.
        quiet = store.held * _is_quiet(store, y, number)
        rate = quiet.sum() / jnp.maximum(store.held.sum() - quiet.sum(), 1)

        def replay(i: Array, visits: Visits) -> Visits:
            pick, ends = below(quiet.sum(), read(draw, i)), jnp.cumsum(quiet)
            label = (ends <= pick).sum()
            slot = read(store.slots, label, read(ends, label) - 1 - pick)
            return _appended(visits, from_bits(read(store.rows, slot)), label, row)

        replays = jnp.minimum(rate + read(draw, REPLAYS + 1), REPLAYS).astype("int32")
        return store, lax.fori_loop(0, replays, replay, _appended(visits, x, y, row))

    def if_real(row: Array, carry: tuple[Store, Visits, Array]) -> tuple[Store, Visits, Array]:
        store, visits, places = carry
        places, times = write(places, visits.length, row), 1 * read(batch.mask, row)
        return *lax.fori_loop(0, times, lambda _, both: step(row, *both), (store, visits)), places

    size = len(numbers)
    room = (jnp.zeros((size * (1 + REPLAYS), *a.shape[1:]), a.dtype) for a in (*batch[:2], numbers))
    start = store, Visits(*room, length=jnp.int32(0)), jnp.zeros(size, "int32")
    return lax.fori_loop(0, size, if_real, start)


def _is_quiet(store: Store, y: Array, number: Array) -> Array:
    # One more gap, as in an even mix of all classes so far, stands in until it has its own.
    gap = (store.last - store.first + (store.arrivals > 0).sum()) / jnp.maximum(store.arrivals, 1)
    # A class's first rows overturn the most, so then the others cannot wait as long.
    is_new = read(store.arrivals, y) <= _FIRST_ROWS
    patience = jnp.where(is_new, _GAPS_BESIDE_NEW * gap, jnp.maximum(_GAPS * gap, _LEAST_SILENCE))
    return number - store.last > patience


def _appended(visits: Visits, *entry: Array) -> Visits:
    columns = (write(a, value, visits.length) for a, value in zip(visits, entry, strict=False))
    return Visits(*columns, length=visits.length + 1)
