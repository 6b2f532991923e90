"""Rehearsal, one row at a time: a small memory, replayed for classes that have gone quiet.

Every draw goes by a row's number in the stream, so the cut into batches plays no part.
"""

import functools
import math
from typing import Any, Generic, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ccgjax._fast.kernels import kernel, read, write
from ccgjax.base import Batch, Info, Key, Learner, State
from ccgjax.bayes.scaling import as_bits, from_bits
from ccgjax.checks import require_at_least, require_share
from ccgjax.common.kinds import require_learner
from ccgjax.parts.wrapping import count_classes, update_in_pieces

#: The most stored rows that follow one new row.
REPLAYS = 3
# A class is quiet after ten of its usual gaps, which a shuffled stream shows once in 22,000.
_GAPS, _LEAST_SILENCE = 10, 100
_PER_CLASS = 100


class Store(NamedTuple):
    """A reservoir for each class. When all slots are taken, the largest class gives one up.

    Attributes:
        rows: each one's raw inputs and then its task, as bits.
        slots: where each class's rows are, (classes, the most that one may hold).
        held: how many rows each class holds, of the `offered` that could have been stored.
        arrivals, first, last: how many rows each class has had, and the numbers of the outer two.
    """

    rows: Array
    slots: Array
    held: Array
    offered: Array
    arrivals: Array
    first: Array
    last: Array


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

    A class is quiet after ten of its usual gaps, and at least 100 rows. Up to three stored rows
    then follow each new one, so the learner takes up to four steps a batch. A replayed row is
    marked `revisit`, keeps its task, and allows every class.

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
    )
    return store, rows, places


def empty(size: int, per_class: int, classes: int, inputs: int) -> Store:
    rows, slots = jnp.zeros((size, inputs), "int32"), jnp.zeros((classes, per_class), "int32")
    return Store(rows, slots, *jnp.zeros((5, classes), "int32"))


def rehearse(
    key: Key, store: Store, batch: Batch, forgetting: float
) -> tuple[Store, Visits, Array]:
    """Offers the real rows to the memory, and puts the rows to replay after each.

    Returns each row's place among the visits, too.
    """
    numbers = store.arrivals.sum() + jnp.cumsum(batch.mask) - 1
    draws = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(key, n), (REPLAYS + 2,)))
    run = kernel(functools.partial(_rehearse, forgetting=forgetting))
    rows = Batch(batch.x, batch.y, batch.mask, revisit=batch.revisit)
    return run(store, rows, numbers, draws(numbers))


def _rehearse(
    store: Store, batch: Batch, numbers: Array, draws: Array, forgetting: float
) -> tuple[Store, Visits, Array]:
    def step(row: Array, store: Store, visits: Visits) -> tuple[Store, Visits]:
        columns: Any = batch.x, batch.y, batch.revisit, numbers, draws
        x, y, revisit, number, draw = (read(a, row) for a in columns)
        store = _noted(store, y, number, revisit)
        store = _offered(store, x, y, revisit, read(draw, REPLAYS), forgetting)
        # Stored rows of quiet classes come as often as if they had stayed in the stream.
        quiet = store.held * _is_quiet(store, number)
        rate = quiet.sum() / jnp.maximum(store.held.sum() - quiet.sum(), 1)

        def replay(i: Array, visits: Visits) -> Visits:
            pick, ends = _below(quiet.sum(), read(draw, i)), jnp.cumsum(quiet)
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


def _noted(store: Store, y: Array, number: Array, revisit: Array) -> Store:
    own = jnp.arange(len(store.held)) == y
    return store._replace(
        offered=store.offered + (own & ~revisit),
        arrivals=store.arrivals + own,
        first=jnp.where(own & (store.arrivals == 0), number, store.first),
        last=jnp.where(own, number, store.last),
    )


def _is_quiet(store: Store, number: Array) -> Array:
    # One more gap, as in an even mix of all classes so far, stands in until it has its own.
    gap = (store.last - store.first + (store.arrivals > 0).sum()) / jnp.maximum(store.arrivals, 1)
    return number - store.last > jnp.maximum(_GAPS * gap, _LEAST_SILENCE)


def _offered(
    store: Store, x: Array, y: Array, revisit: Array, draw: Array, forgetting: float
) -> Store:
    held, total, offered = read(store.held, y), store.held.sum(), read(store.offered, y)
    free = (total < len(store.rows)) & (held < store.slots.shape[1])
    takes = ~free & (held + 1 < store.held.max())
    if forgetting:
        offered = jnp.minimum(offered, jnp.maximum(min(int(1 / forgetting), 2**30), held))
    place = _below(offered, draw)

    def keep(_: Array, store: Store) -> Store:
        giver = jnp.where(takes, store.held.argmax(), y)
        theirs = read(store.held, giver)
        at = jnp.where(takes, _below(theirs, draw), place)
        slot = jnp.where(free, total, read(store.slots, giver, at))
        # The giver's last row fills the gap. Without a giver, these two writes change one entry.
        grows, classes = free | takes, jnp.arange(len(store.held))
        moved = read(store.slots, giver, jnp.where(takes, theirs - 1, at))
        slots = write(write(store.slots, moved, giver, at), slot, y, jnp.where(grows, held, at))
        change = 1 * (grows & (classes == y)) - (takes & (classes == giver))
        rows = write(store.rows, as_bits(x), slot)
        return store._replace(rows=rows, slots=slots, held=store.held + change)

    # A loop of one step or none, as a condition would copy the memory.
    return lax.fori_loop(0, 1 * (~revisit & (free | takes | (place < held))), keep, store)


def _below(limit: Array, draw: Array) -> Array:
    return jnp.minimum((draw * limit).astype("int32"), limit - 1)


def _appended(visits: Visits, *entry: Array) -> Visits:
    columns = (write(a, value, visits.length) for a, value in zip(visits, entry, strict=False))
    return Visits(*columns, length=visits.length + 1)
