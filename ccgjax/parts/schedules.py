"""A run's warm-up and cosine decay.

The stream's length is in the optimiser's state, and not in its program. So seeds whose streams
differ in length share one program, and a continued run can start the schedule again.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax.base import PyTree, State

_FINE = 2**20  # steps that stand for a task of unknown length


class ScheduleState(NamedTuple):
    step: Array
    total: Array


def scale_by_schedule(warmup: float, cosine: bool) -> optax.GradientTransformation:
    """Rises linearly over the first `warmup` share of the steps, and then may fall to zero."""

    def update(updates: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, ScheduleState]:
        rising = warmup * state.total
        factor = jnp.minimum((state.step + 1) / jnp.maximum(rising, 1), 1)
        if cosine:
            done = jnp.clip((state.step - rising) / (state.total - rising), 0, 1)
            factor *= (1 + jnp.cos(jnp.pi * done)) / 2
        return jax.tree.map(lambda u: factor * u, updates), state._replace(step=state.step + 1)

    return optax.GradientTransformation(
        lambda params: ScheduleState(jnp.int32(0), jnp.int32(1)), update
    )


def start_schedules(state: State, total: int | Array) -> State:
    """Sets each `--schedule` in a state to the first of this many steps."""
    return _with_schedules(state, 0, total)


def place_schedules(state: State, done: Array) -> State:
    """Sets each `--schedule` in a state to where this share of it is done."""
    return _with_schedules(state, (done * _FINE).astype(jnp.int32), _FINE)


def _with_schedules(state: State, step: int | Array, total: int | Array) -> State:
    def is_schedule(node: Any) -> bool:
        return isinstance(node, ScheduleState)

    def placed(node: Any) -> Any:
        if not is_schedule(node):
            return node
        return ScheduleState(0 * node.step + step, 0 * node.total + total)

    return jax.tree.map(placed, state, is_leaf=is_schedule)
