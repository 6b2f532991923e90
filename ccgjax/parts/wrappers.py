"""Additions to any gradient learner, a user's own included.

They find its weights by name: in every field of the state, at any depth, that is called `params`
or `stats`. Its optimiser's state is the field `opt_state`.
"""

import functools
from collections.abc import Callable, Container
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree, State
from ccgjax.checks import InputError, require_at_least, require_share
from ccgjax.common.kinds import require_learner

_WEIGHTS = ("params", "stats")


class AveragedState(NamedTuple, Generic[State]):
    latest: State
    average: PyTree  # shaped like `latest`, with None in place of all but its weights
    steps: Array


def averaged(learner: Learner[State], decay: float = 0.995) -> Learner[AveragedState[State]]:
    """Predicts with a moving average of the weights and batch statistics. Training is unchanged.

    Args:
        learner: any learner with `params` in its state.
        decay: the share of the average that each batch keeps. It starts lower.
    """
    require_learner(learner=learner)
    require_share("[)", decay=decay)

    def weights(state: State) -> PyTree:
        return map_fields(_WEIGHTS, lambda a: a if _is_float(a) else None, lambda _: None, state)

    def init(key: Key, batch: Batch) -> AveragedState[State]:
        state = _require_weights(learner.init(key, batch), "averaged")
        return AveragedState(state, weights(state), jnp.int32(0))

    def update(
        key: Key, state: AveragedState[State], batch: Batch
    ) -> tuple[AveragedState[State], Info]:
        latest, info = learner.update(key, state.latest, batch)
        average = moving_average(state.average, weights(latest), decay, state.steps)
        return AveragedState(latest, average, state.steps + 1), info

    def predictor(state: AveragedState[State]) -> Predictor:
        merged = jax.tree.map(lambda a, b: a if b is None else b, state.latest, state.average)
        return learner.predictor(merged)

    return Learner(init, update, predictor)


def moving_average(average: PyTree, latest: PyTree, decay: float, steps: Array) -> PyTree:
    """One step of a moving average. Early on it covers about the last tenth of the steps."""
    share = jnp.maximum(1 - decay, 9 / (10 + steps))
    return jax.tree.map(
        lambda a, b: (a + share * (b - a)).astype(a.dtype) if _is_float(a) else b, average, latest
    )


def repeated(learner: Learner[State], steps: int) -> Learner[State]:
    """Takes `steps` optimiser steps on each batch, each with its own replay and augmentation.

    The first is the learner's whole update. The others change only the weights and the
    optimiser's state, so an example is stored and counted once. On a batch that ends a task, the
    whole update comes last, so that a step at the task's end follows all the others.
    """
    require_learner(learner=learner)
    require_at_least(1, steps=steps)

    def init(key: Key, batch: Batch) -> State:
        return _require_weights(learner.init(key, batch), "repeated")

    def where_tasks_end(key: Key, state: State, batch: Batch, ends: Array) -> tuple[State, Info]:
        def turn(old: State, step: Array) -> tuple[State, Info]:
            is_whole = step == jnp.where((batch.mask & ends).any(), steps - 1, 0)
            rows = batch._replace(ends_task=ends & is_whole)
            new, info = learner.update(jax.random.fold_in(key, step), old, rows)
            if_whole = functools.partial(jnp.where, is_whole)
            return map_fields((*_WEIGHTS, "opt_state"), lambda a, _: a, if_whole, new, old), info

        state, infos = jax.lax.scan(turn, state, jnp.arange(steps))
        return state, jax.tree.map(lambda a: a[0], infos)

    def update(key: Key, state: State, batch: Batch) -> tuple[State, Info]:
        if batch.ends_task is not None:
            return where_tasks_end(key, state, batch, batch.ends_task)

        def again(step: Array, old: State) -> State:
            new, _ = learner.update(jax.random.fold_in(key, step), old, batch)
            return map_fields((*_WEIGHTS, "opt_state"), lambda a, _: a, lambda _, b: b, new, old)

        state, info = learner.update(jax.random.fold_in(key, 0), state, batch)
        return jax.lax.fori_loop(1, steps, again, state), info

    return Learner(init, update, learner.predictor)


def map_fields(
    fields: Container[Any], inside: Callable[..., Any], outside: Callable[..., Any], *states: PyTree
) -> PyTree:
    """Maps one function over the arrays inside the named fields, and another over the rest."""

    def choose(path: Any, *leaves: Any) -> Any:
        names = (getattr(step, "name", getattr(step, "key", None)) for step in path)
        return (inside if any(name in fields for name in names) else outside)(*leaves)

    return jax.tree.map_with_path(choose, *states)


def _require_weights(state: State, part: str) -> State:
    if not jax.tree.leaves(map_fields(["params"], lambda a: a, lambda _: None, state)):
        raise InputError(f"{part} needs a learner whose state has a field called params")
    return state


def _is_float(array: Array) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(array), jnp.floating))
