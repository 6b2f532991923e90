"""Building and padding batches."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import Batch, PyTree
from ccgjax.checks import InputError
from ccgjax.common.kinds import require_batch

T = TypeVar("T")


def make_batch(
    x: Any,
    y: Any,
    *,
    task: Any = None,
    allowed: Any = None,
    progress: Any = None,
    revisit: Any = None,
) -> Batch:
    """Builds a Batch of real rows on the host.

    The other fields are given for each row, or once for all rows.

    Examples:
        >>> make_batch([[0.5], [1.5]], [2, 0], task=1, allowed=[True, False, True]).task
        array([1, 1], dtype=int32)
    """
    x, y = np.asarray(x), np.asarray(y)
    if x.dtype.kind not in "biuf":
        raise InputError(f"inputs must be numbers, not {x.dtype}")
    if y.ndim != 1 or x.ndim < 2 or len(x) != len(y):
        raise InputError(
            f"a batch needs one label a row, but x has shape {x.shape} and y has shape {y.shape}"
        )
    if y.size and y.dtype.kind not in "biu":
        raise InputError(
            f"labels must be class indices, not {y.dtype}; ccgjax.data.from_arrays takes any labels"
        )

    def column(name: str, value: Any, dtype: type, axes: int) -> Any:
        if value is None:
            return None
        value = np.asarray(value)
        if value.dtype != dtype and not np.can_cast(value.dtype, dtype, "same_kind"):
            raise InputError(f"{name} must be of type {np.dtype(dtype)}, not {value.dtype}")
        if value.ndim < axes or value.shape[: value.ndim - axes] not in ((), y.shape):
            raise InputError(f"{name} has shape {value.shape}, which does not fit {len(y)} rows")
        return np.full(y.shape + value.shape[value.ndim - axes :], value, dtype)

    return Batch(
        x=x if x.dtype == np.uint8 else x.astype(np.float32, copy=False),
        y=y.astype(np.int32),
        mask=column("mask", True, np.bool_, 0),
        task=column("task", task, np.int32, 0),
        allowed=column("allowed", allowed, np.bool_, 1),
        progress=column("progress", progress, np.float32, 0),
        revisit=column("revisit", revisit, np.bool_, 0),
    )


def as_batch(item: Any) -> Batch:
    """A Batch on the host, from what a loader yields. It shares no array with the loader.

    That is a Batch; `(x, y)` or `(x, y, task)`; or a mapping with "image" and "label", or with "x"
    and "y". A mapping may have any other field of a Batch too, such as "task". Its other keys,
    such as TFDS's "id", are left out.

    Examples:
        >>> as_batch({"image": [[0.5], [1.5]], "label": [2, 0], "task": 1}).task
        array([1, 1], dtype=int32)
    """
    fields = {name: np.array(value) for name, value in _fields(item).items() if value is not None}
    if not fields["y"].ndim:
        raise InputError("this is one example and not a batch; have the loader batch them")
    real: Any = fields.pop("mask", None)
    batch = make_batch(**fields)
    if real is not None and real.shape != batch.y.shape:
        raise InputError(f"the mask has shape {real.shape}, but the labels {batch.y.shape}")
    return batch if real is None else batch._replace(mask=real.astype(bool))


def _fields(item: Any) -> dict[str, Any]:
    if isinstance(item, Batch):
        return item._asdict()
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        return dict(zip(("x", "y", "task"), item, strict=False))
    found = f"this {type(item).__name__}"
    if isinstance(item, Mapping):
        renamed = {{"image": "x", "label": "y"}.get(k, k): value for k, value in item.items()}
        if {"x", "y"} <= renamed.keys():
            return {name: renamed[name] for name in Batch._fields if name in renamed}
        found = f"one with the keys {list(item)}"
    raise InputError(
        'a batch is a Batch, (x, y), (x, y, task) or a mapping with "image" and "label", '
        f"not {found}"
    )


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


def scan_pieces(step: Callable[..., Any], state: PyTree, batch: Batch, size: int) -> Any:
    """`step(state, batch)` for a longer batch, by a compiled loop over padded pieces of it."""
    count = len(batch.y)

    def cut(column: Array) -> Array:
        padded = jnp.pad(column, [(0, -count % size)] + [(0, 0)] * (column.ndim - 1))
        return padded.reshape(-1, size, *column.shape[1:])

    state, results = jax.lax.scan(step, state, jax.tree.map(cut, batch))
    return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], results)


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
