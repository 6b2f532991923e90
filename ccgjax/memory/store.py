"""Storing, drawing and joining rows."""

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, InputError, Key, blank_padding


def empty(like: Batch, size: int) -> Batch:
    """A memory of `size` unfilled slots, for rows like those of the given batch."""
    return jax.tree.map(lambda a: jnp.zeros((size, *a.shape[1:]), a.dtype), _storable(like))


def take(rows: Batch, indices: Array) -> Batch:
    """The rows at the given indices."""
    return jax.tree.map(lambda a: jnp.asarray(a)[indices], rows)


def join(first: Batch, second: Batch) -> Batch:
    """One batch after the other, with any padding zeroed."""
    _require_alike(first, second)
    rows = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), _storable(first), _storable(second))
    return blank_padding(rows, rows.mask)


def sample_slots(key: Key, memory: Batch, size: int) -> Array:
    """Distinct slots, drawn uniformly. Unfilled slots come only after all the filled ones."""
    lots = jnp.where(memory.mask, jax.random.uniform(key, memory.mask.shape), -1)
    return jax.lax.top_k(lots, min(size, len(lots)))[1]


def draw(key: Key, memory: Batch, size: int) -> Batch:
    """The rows of a `sample`."""
    return take(memory, sample_slots(key, memory, size))


def write(memory: Batch, batch: Batch, slots: Array) -> Batch:
    """Puts row i of the batch in slots[i]. Padding, and rows with slot -1, are left out."""
    _require_alike(memory, batch)
    slots = jnp.where(batch.mask, slots, -1)
    return jax.tree.map(lambda old, new: put(old, new, slots), memory, _storable(batch))


def put(column: Array, values: Array, slots: Array) -> Array:
    """`write` for one more column that is kept beside a memory."""
    return jnp.asarray(column).at[jnp.where(slots < 0, len(column), slots)].set(values, mode="drop")


def vacancies(stays: Array, enters: Array) -> Array:
    """For each row that enters, its own slot among those not staying. The other rows get -1."""
    return jnp.where(enters, jnp.argsort(stays, stable=True)[jnp.cumsum(enters) - 1], -1)


def _storable(batch: Batch) -> Batch:
    return batch._replace(progress=None)


def _require_alike(first: Batch, second: Batch) -> None:
    # Concatenation would promote uint8 to float in silence, and so change the inputs' scale.
    for name in ("x", "task", "allowed"):
        old, new = (
            "none" if a is None else f"{a.dtype}{list(a.shape[1:])}"
            for a in (getattr(first, name), getattr(second, name))
        )
        if old != new:
            raise InputError(f"the memory's rows have {name} {old}, but the batch's have {new}")
