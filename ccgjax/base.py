"""The types that everything else is written against: Batch, Info and Learner."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from jax import Array

__all__ = ["Batch", "Info", "Key", "Learner", "Predictor", "PyTree"]

Key: TypeAlias = Array
"""A JAX random key."""
PyTree: TypeAlias = Any
"""Arrays, nested in any containers."""
State = TypeVar("State")


class Batch(NamedTuple):
    """A table of examples: every field has one entry a row.

    Attributes:
        x: inputs, (rows, ...). Images are (rows, height, width, channels), usually uint8.
        y: class indices, (rows,).
        mask: True for real rows, False for padding, (rows,).
        task: each row's task, (rows,). None on a stream without task labels.
        allowed: the classes of each row's task, (rows, classes). None allows every class.
        progress: the share of its task that came before each row, (rows,). None if unknown.
        revisit: True for a row that an earlier epoch has shown, (rows,). None if there is one pass.
    """

    x: Array
    y: Array
    mask: Array
    task: Array | None = None
    allowed: Array | None = None
    progress: Array | None = None
    revisit: Array | None = None


class Info(NamedTuple):
    """What one update reports.

    Attributes:
        loss: the one that it saw before it changed the state.
        metrics: any other scalars to log, by name.
        predictions: if it has them, each row's log probabilities from before it learnt that row.
    """

    loss: Array
    metrics: Mapping[str, Array] = {}
    predictions: Array | None = None


Predictor: TypeAlias = Callable[[Array, Array | None, Array | None], Array]
"""`(x, task, allowed) -> log probabilities`, (rows, classes). The arguments are as in Batch."""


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
