"""The two types that everything else is written against: Batch and Learner."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Key: TypeAlias = Array
PyTree: TypeAlias = Any
State = TypeVar("State")

# GPUs and TPUs multiply in reduced precision unless asked not to.
HIGHEST = jax.lax.Precision.HIGHEST


class InputError(ValueError):
    """A mistake in the data or the settings. The message names the cause."""


class Batch(NamedTuple):
    """A table of examples: every field has one entry a row.

    Attributes:
        x: inputs, (rows, ...). Images are (rows, height, width, channels), usually uint8.
        y: class indices, (rows,).
        mask: True for real rows, False for padding, (rows,).
        task: each row's task, (rows,). None on a stream without task labels.
        allowed: the classes of each row's task, (rows, classes). None allows every class.
        progress: the share of its task that came before each row, (rows,). None if unknown.
    """

    x: Array
    y: Array
    mask: Array
    task: Array | None = None
    allowed: Array | None = None
    progress: Array | None = None


class Info(NamedTuple):
    """What one update reports: the loss that it saw before it changed the state."""

    loss: Array


#: (x, task, allowed) -> log probabilities, (rows, classes). The arguments are as in Batch.
Predictor: TypeAlias = Callable[[Array, Array | None, Array | None], Array]


class Learner(NamedTuple, Generic[State]):
    """A continual learner: three pure functions over a state.

    Attributes:
        init: makes the first state. The batch only gives shapes; nothing is learnt from it.
        update: learns one batch.
        predictor: does the work that depends on the state alone, such as embedding the memory.
            It returns a `jax.tree_util.Partial`, which can pass in and out of `jax.jit`.
    """

    init: Callable[[Key, Batch], State]
    update: Callable[[Key, State, Batch], tuple[State, Info]]
    predictor: Callable[[State], Predictor]


def make_batch(
    x: Any, y: Any, *, task: Any = None, allowed: Any = None, progress: Any = None
) -> Batch:
    """Builds a Batch of real rows on the host.

    `task`, `allowed` and `progress` are given for each row, or once for all rows.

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
    if batch.task is None:
        raise InputError(
            f"{method} needs task labels, which only the disjoint and window settings have"
        )
    return jnp.asarray(batch.task)[batch.mask.argmax()]


def log_softmax_among(logits: Array, known: Array, allowed: Array | None) -> Array:
    """Normalises over the classes that are both known and allowed; the others get -inf.

    A row that allows no known class is uniform over those that it allows.
    """
    allowed = jnp.ones(logits.shape, bool) if allowed is None else allowed
    allowed = allowed | ~allowed.any(-1, keepdims=True)  # padding allows nothing
    competing = allowed & known
    informed = competing.any(-1, keepdims=True)
    competing = jnp.where(informed, competing, allowed)
    return jax.nn.log_softmax(jnp.where(competing, jnp.where(informed, logits, 0), -jnp.inf))


def label_losses(log_probs: Array, y: Array, mask: Array) -> Array:
    """Each row's negative log probability of its label, or zero outside the mask."""
    return jnp.where(mask, -jnp.take_along_axis(log_probs, y[:, None], axis=1)[:, 0], 0)


def require_at_least(least: int, **values: Any) -> None:
    """Checks that each named value is a whole number of at least `least`."""
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_share(ends: str, **values: Any) -> None:
    """Checks that each named value lies from 0 to 1. `ends`, such as "[)", says which count."""
    for name, value in values.items():
        edges = [edge for edge, end in enumerate(ends) if end in "[]"]
        if not is_number(value) or not (0 < value < 1 or value in edges):
            low = "at least" if 0 in edges else "above"
            high = "at most" if 1 in edges else "below"
            raise InputError(f"{name} must be {low} 0 and {high} 1, not {value!r}")


def require_not_negative(**values: Any) -> None:
    for name, value in values.items():
        if not is_number(value) or not 0 <= value < np.inf:
            raise InputError(f"{name} must be zero or a positive number, not {value!r}")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def require_one_of(what: str, value: Any, choices: Iterable[Any]) -> None:
    """Checks a choice, and suggests the nearest one if it is mistyped."""
    choices = list(choices)
    if value in choices:
        return
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(value), names, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" (choose from {', '.join(names)})" if 0 < len(names) <= 20 else ""
    raise InputError(f"unknown {what} {value!r}{listing}{hint}")
