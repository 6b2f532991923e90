"""The training loop at its plainest. Read this first: `loop.train` gives the same states faster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from ccgjax.base import Batch, Info, Key, Learner, State


def train_step_by_step(
    learner: Learner[State],
    key: Key,
    state: State,
    batches: Iterable[Batch],
    *,
    first_step: int = 0,
    in_place: bool = False,
) -> Iterator[tuple[State, Info]]:
    """Threads the state over the batches, and yields after each. `in_place` reuses its memory."""
    step = _step_in_place if in_place else _step_on_a_copy
    for number, batch in enumerate(batches, first_step):
        state, info = step(learner.update, key, number, state, batch)
        yield state, info


def _step(update: Callable[..., Any], key: Key, number: int, state: Any, batch: Batch) -> Any:
    # The key depends on the step's number alone, so a state and that number are enough to resume.
    return update(jax.random.fold_in(key, number), state, batch)


_step_on_a_copy = jax.jit(_step, static_argnums=0)
_step_in_place = jax.jit(_step, static_argnums=0, donate_argnums=3)
