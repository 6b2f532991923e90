"""The training loop at its plainest. Read this first: `loop.train` gives the same states faster."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax

from ccgjax.base import Info, Key, Learner, State
from ccgjax.common.rows import as_batch


def train_step_by_step(
    learner: Learner[State], key: Key, state: State, batches: Iterable[Any], *, start: int = 0
) -> Iterator[tuple[State, Info]]:
    """Threads the state over the batches from number `start` on, and yields after each."""
    update = jax.jit(learner.update)
    for step, batch in enumerate(batches):
        if step >= start:
            # The key depends on the step alone, so a state and its step are enough to resume.
            state, info = update(jax.random.fold_in(key, step), state, as_batch(batch))
            yield state, info
