"""The types that everything else is written against: Batch, Info and Learner."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import jax
import numpy as np

from ccgjax.batch import Array, Batch, as_batch
from ccgjax.checks import is_traced

__all__ = ["Batch", "Info", "Key", "Learner", "Predictor", "PyTree"]

Key: TypeAlias = jax.Array
"""A JAX random key."""
PyTree: TypeAlias = Any
"""Arrays, nested in any containers."""
State = TypeVar("State")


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


class _Functions(NamedTuple, Generic[State]):
    init: Callable[[Key, Any], State]
    update: Callable[[Key, State, Batch], tuple[State, Info]]
    predictor: Callable[[State], Predictor]


class Learner(_Functions[State]):
    """A continual learner: three pure functions over a state.

    Attributes:
        init: makes the first state. The batch only gives shapes; nothing is learnt from it. It
            may be anything that `as_batch` takes, and your own function gets it as a Batch.
        update: learns one batch.
        predictor: does the work that depends on the state alone, such as embedding the memory.
            It returns a `parts.StagedPredictor` or a `jax.tree_util.Partial`, which can both pass
            in and out of `jax.jit`.
    """

    __slots__ = ()

    def __new__(
        cls,
        init: Callable[[Key, Batch], State],
        update: Callable[[Key, State, Batch], tuple[State, Info]],
        predictor: Callable[[State], Predictor],
    ) -> Self:
        return super().__new__(cls, _taking_any_batch(init), update, predictor)

    @classmethod
    def _make(cls, iterable: Iterable[Any]) -> Self:  # pyright: ignore
        """For `_replace`."""
        return cls(*iterable)


def _taking_any_batch(init: Callable[[Key, Batch], State]) -> Callable[[Key, Any], State]:
    def concrete(array: Any) -> Any:
        return np.zeros(array.shape, array.dtype) if is_traced(array) else array

    @functools.wraps(init)
    def from_any(key: Key, batch: Any) -> State:
        if isinstance(batch, Mapping | tuple | list) and not isinstance(batch, Batch):
            batch = as_batch(jax.tree.map(concrete, batch))
        return init(key, batch)

    return from_any
