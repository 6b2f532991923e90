"""Rehearsal, one row at a time: a small memory, replayed for classes that have gone quiet.

All depends on a row's number, and nothing on the batch that it came in.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ccgjax._fast.kernels import kernel, read, write
from ccgjax.base import Key
from ccgjax.bayes.scaling import as_bits, from_bits

#: The most stored rows that follow one new row.
REPLAYS = 3
# A class is quiet after ten of its usual gaps, which a shuffled stream shows once in 22,000.
_GAPS, _LEAST_SILENCE = 10, 100


class Store(NamedTuple):
    """A reservoir for each class. When all slots are taken, the largest class gives one up.

    Attributes:
        rows: raw inputs, as bits.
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


def empty(size: int, per_class: int, classes: int, inputs: int) -> Store:
    rows, slots = jnp.zeros((size, inputs), "int32"), jnp.zeros((classes, per_class), "int32")
    return Store(rows, slots, *jnp.zeros((5, classes), "int32"))


def rehearse(
    key: Key, store: Store, new: Visits, numbers: Array, revisit: Array, forgetting: float
) -> tuple[Store, Visits]:
    """Offers the new rows to the memory, and puts the rows to replay after each."""
    draws = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(key, n), (REPLAYS + 2,)))
    run = kernel(functools.partial(_rehearse, forgetting=forgetting))
    return run(store, new, numbers, revisit, draws(numbers))


def _rehearse(
    store: Store, new: Visits, numbers: Array, revisit: Array, draws: Array, forgetting: float
) -> tuple[Store, Visits]:
    def step(row: Array, carry: tuple[Store, Visits]) -> tuple[Store, Visits]:
        x, y, number, draw = (read(a, row) for a in (new.x, new.y, numbers, draws))
        store = _noted(carry[0], y, number, read(revisit, row))
        store = _offered(store, x, y, read(revisit, row), read(draw, REPLAYS), forgetting)
        # Stored rows of quiet classes come as often as if they had stayed in the stream.
        quiet = store.held * _is_quiet(store, number)
        rate = quiet.sum() / jnp.maximum(store.held.sum() - quiet.sum(), 1)

        def replay(i: Array, visits: Visits) -> Visits:
            pick, ends = _below(quiet.sum(), read(draw, i)), jnp.cumsum(quiet)
            label = (ends <= pick).sum()
            slot = read(store.slots, label, read(ends, label) - 1 - pick)
            return _appended(visits, from_bits(read(store.rows, slot)), label, row)

        replays = jnp.minimum(rate + read(draw, REPLAYS + 1), REPLAYS).astype("int32")
        return store, lax.fori_loop(0, replays, replay, _appended(carry[1], x, y, row))

    room = (jnp.zeros((len(a) * (1 + REPLAYS), *a.shape[1:]), a.dtype) for a in new[:3])
    return lax.fori_loop(0, new.length, step, (store, Visits(*room, length=jnp.int32(0))))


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
