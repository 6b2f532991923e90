"""Padding batches, and working through rows in pieces."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import Batch, PyTree
from ccgjax.checks import InputError
from ccgjax.common.kinds import require_batch

T = TypeVar("T")


def pad_rows(rows: PyTree, size: int) -> PyTree:
    """Appends rows of zeros on the host. In a Batch they are padding, as their mask is False."""

    def pad(column: Any) -> np.ndarray:
        column = np.asarray(column)
        if len(column) == size:
            return column
        return np.pad(column, [(0, size - len(column))] + [(0, 0)] * (column.ndim - 1))

    return jax.tree.map(pad, rows)


def blank_padding(rows: PyTree, mask: Array) -> PyTree:
    """Zeroes padded rows. Masking a loss is not enough: a NaN there would reach the gradient."""
    return jax.tree.map(
        lambda a: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, jnp.zeros_like(a)), rows
    )


def put_rows(column: Any, values: Any, slots: Array) -> Array:
    """Sets column[slots[i]] to values[i], leaving out each i whose slot is not in the column.

    A scatter could drop those itself, but XLA's deterministic one gets that wrong under `vmap`.
    So they repeat one of the real writes, or if there is none, write back what is there.
    """
    column, slots = jnp.asarray(column), jnp.asarray(slots)
    if not (len(column) and len(slots)):
        return column
    values = jnp.broadcast_to(values, (len(slots), *column.shape[1:])).astype(column.dtype)
    real = (slots >= 0) & (slots < len(column))
    rows = jnp.where(real, jnp.arange(len(slots)), real.argmax())
    values = jnp.where(real.any(), values[rows], column[0])
    return column.at[jnp.where(real.any(), slots[rows], 0)].set(values)


def flat_floats(x: Array) -> Array:
    """Raw values as they are, with one axis for a row."""
    return jnp.asarray(x, jnp.float32).reshape(len(x), -1)


def task_of(batch: Batch, method: str) -> Array:
    """The task of the first real row, for a method that cannot do without one."""
    require_batch(batch=batch)
    if batch.task is None:
        raise InputError(
            f"{method} needs task labels, which only the disjoint and window settings have"
        )
    return jnp.asarray(batch.task)[batch.mask.argmax()]


def in_pieces(f: Callable[[Any], Any], rows: PyTree, size: int) -> Any:
    """Applies f to any number of rows, in padded pieces of one size so that it compiles once."""
    count = len(jax.tree.leaves(rows)[0])
    starts = range(0, max(count, 1), size)
    pieces = (jax.tree.map(lambda a, at=at: a[at : at + size], rows) for at in starts)
    results = [f(pad_rows(piece, size)) for piece in pieces]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def nodes_of(kind: type[T], state: PyTree) -> list[T]:
    """The values of one type at any depth of a state, such as its memories."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def bytes_of(arrays: PyTree) -> int:
    """Their size, which for `jax.eval_shape`'s results is the size that they would have."""
    return sum(math.prod(a.shape) * a.dtype.itemsize for a in jax.tree.leaves(arrays))


def row_type(column: Any) -> str:
    """As in "uint8[32, 32, 3]"."""
    return "none" if column is None else f"{column.dtype}{list(column.shape[1:])}"
