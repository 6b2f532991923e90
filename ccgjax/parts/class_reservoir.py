"""A sample of each class's raw rows, which never go stale as a scale moves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ccgjax._fast.kernels import kernel, read, write
from ccgjax.base import Batch, Key
from ccgjax.bayes.scaling import as_bits
from ccgjax.checks import is_on


class Store(NamedTuple):
    """A reservoir for each class. When all slots are taken, the largest class gives one up.

    Attributes:
        rows: each one's raw inputs, and then one number for its owner's use, as bits.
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

    def widened(self, larger: "Store") -> "Store":
        """With 0 for the inputs that are new."""
        zeros = jnp.zeros((len(self.rows), max(larger.rows.shape[1] - self.rows.shape[1], 0)), int)
        return self._replace(rows=jnp.hstack([self.rows[:, :-1], zeros, self.rows[:, -1:]]))

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The stored inputs and their classes, on the host."""
        rows, slots, held = jax.device_get(self[:3])
        y, places = np.nonzero(np.arange(slots.shape[1]) < held[:, None])
        return rows[slots[y, places], :-1].view(np.float32), y


def empty(size: int, per_class: int, classes: int, inputs: int) -> Store:
    rows, slots = jnp.zeros((size, inputs), "int32"), jnp.zeros((classes, per_class), "int32")
    return Store(rows, slots, *jnp.zeros((5, classes), "int32"))


def offer_each(key: Key, store: Store, batch: Batch) -> Store:
    """Offers the real rows, each by a draw that goes by its number in the stream."""

    def run(store: Store, *columns: Array) -> Store:
        def step(row: Array, store: Store) -> Store:
            x, y, real, number, draw = (read(a, row) for a in columns)
            absent = jnp.where(real, y, -1)  # which no class counts
            return offered(noted(store, absent, number, ~real), x, y, ~real, draw, 0)

        return lax.fori_loop(0, len(batch.y), step, store)

    numbers = store.arrivals.sum() + jnp.cumsum(batch.mask) - 1
    draws: Any = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(key, n)))(numbers)
    return kernel(run)(store, batch.x, batch.y, batch.mask, numbers, draws)


def noted(store: Store, y: Array, number: Array, revisit: Array) -> Store:
    own = jnp.arange(len(store.held)) == y
    return store._replace(
        offered=store.offered + (own & ~revisit),
        arrivals=store.arrivals + own,
        first=jnp.where(own & (store.arrivals == 0), number, store.first),
        last=jnp.where(own, number, store.last),
    )


def offered(
    store: Store, x: Array, y: Array, revisit: Array, draw: Array, forgetting: float
) -> Store:
    held, total, count = read(store.held, y), store.held.sum(), read(store.offered, y)
    free = (total < len(store.rows)) & (held < store.slots.shape[1])
    takes = ~free & (held + 1 < store.held.max())
    if is_on(forgetting):  # with a margin, as in float32 1 / 0.001 falls short of 1,000
        horizon = jnp.minimum((1 + 2**-22) / forgetting, 2**30).astype("int32")
        count = jnp.minimum(count, jnp.maximum(horizon, held))
    place = below(count, draw)

    def keep(_: Array, store: Store) -> Store:
        giver = jnp.where(takes, store.held.argmax(), y)
        theirs = read(store.held, giver)
        at = jnp.where(takes, below(theirs, draw), place)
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


def below(limit: Array, draw: Array) -> Array:
    return jnp.minimum((draw * limit).astype("int32"), limit - 1)
