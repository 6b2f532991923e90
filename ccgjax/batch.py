"""A batch of examples, and making one from what a loader yields."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float, Integer, Shaped

from ccgjax.checks import InputError

if TYPE_CHECKING:
    Array: TypeAlias = jax.Array
else:  # The tests check shapes as the code runs, and a batch on the host holds NumPy's arrays.
    Array = jax.Array | np.ndarray


class Batch(NamedTuple):
    """A table of examples: every field has one entry a row.

    Attributes:
        x: inputs. Images are (rows, height, width, channels), usually uint8.
        y: class indices.
        mask: True for real rows, False for padding.
        task: each row's task. None on a stream without task labels.
        allowed: the classes of each row's task. None allows every class.
        progress: the share of its task that came before each row. None if unknown.
        revisit: True for a row that an earlier epoch has shown. None if there is one pass.
        last_pass: True for a row of its task's last epoch. None unless boundaries are marked.
        ends_task: True for the very last row of a task. None unless boundaries are marked.
    """

    x: Shaped[Array, "rows ..."]
    y: Integer[Array, "rows"]
    mask: Bool[Array, "rows"]
    task: Integer[Array, "rows"] | None = None
    allowed: Bool[Array, "rows classes"] | None = None
    progress: Float[Array, "rows"] | None = None
    revisit: Bool[Array, "rows"] | None = None
    last_pass: Bool[Array, "rows"] | None = None
    ends_task: Bool[Array, "rows"] | None = None


def make_batch(
    x: Any,
    y: Any,
    *,
    task: Any = None,
    allowed: Any = None,
    progress: Any = None,
    revisit: Any = None,
    last_pass: Any = None,
    ends_task: Any = None,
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
        last_pass=column("last_pass", last_pass, np.bool_, 0),
        ends_task=column("ends_task", ends_task, np.bool_, 0),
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
    given = {name: value for name, value in _fields(item).items() if value is not None}
    fields = {name: np.asarray(value).copy() for name, value in given.items()}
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
