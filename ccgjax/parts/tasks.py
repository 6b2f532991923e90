"""What a learner may do where one task ends and the next begins.

Both wrappers read a batch's own marks, inside `update`. So they work in any loop, under any other
wrapper, and across a resume.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, Info, Key, Learner, State
from ccgjax.checks import InputError, require_kind
from ccgjax.common.arrays import in_type_of
from ccgjax.common.kinds import require_learner
from ccgjax.common.loops import bounded_loop
from ccgjax.parts.schedules import place_schedules
from ccgjax.parts.wrappers import map_fields


def at_task_end(learner: Learner[State], step: Callable[[Key, State], State]) -> Learner[State]:
    """Makes a learner take `step(key, state)` as soon as it has learnt a task's last batch.

    The step comes before that task is scored, and it must keep the state's shapes. Batches need
    `ends_task`, which `data.with_boundaries` gives.

    Examples:
        >>> def forget(key, state):
        ...     return state._replace(counts=0 * state.counts)
        >>> learner = at_task_end(ccgjax.lda(num_classes=2), forget)
        >>> batch = ccgjax.make_batch([[0.0], [1.0]], [0, 1], ends_task=[False, True])
        >>> state, info = learner.update(key := jax.random.key(0), learner.init(key, batch), batch)
        >>> state.counts.tolist()
        [0, 0]
    """
    require_learner(learner=learner)
    require_kind("a function", "__call__", step=step)

    def update(key: Key, state: State, batch: Batch) -> tuple[State, Info]:
        if batch.ends_task is None:
            raise _unmarked("a step at a task's end")
        state, info = learner.update(key, state, batch)
        own_key = jax.random.fold_in(jax.random.fold_in(key, 0), 3)  # apart from a split of `key`
        return when((batch.mask & batch.ends_task).any(), lambda s: step(own_key, s), state), info

    return learner._replace(update=update)


def restarted(learner: Learner[State]) -> Learner[State]:
    """Gives each task a fresh optimiser, and any `--schedule` the length of that task.

    It finds the optimiser's state in each field that is called `opt_state`, so an Optax schedule
    starts again too. Batches need `progress`, which `data.with_boundaries` gives.
    """
    require_learner(learner=learner)

    def update(key: Key, state: State, batch: Batch) -> tuple[State, Info]:
        if batch.progress is None:
            raise _unmarked("restarting at each task")
        begins = (batch.mask & (batch.progress == 0)).any()

        def renewed(old: Array, fresh: Array) -> Array:
            return jnp.where(begins, fresh, old)

        # Compiling keeps only the optimiser's part of this. Frozen weights stay the state's own.
        fresh = jax.tree.structure(state).unflatten(jax.tree.leaves(learner.init(key, batch)))
        state = map_fields(["opt_state"], renewed, lambda old, _: old, state, fresh)
        done = jnp.where(batch.mask, batch.progress, 0).sum() / jnp.maximum(batch.mask.sum(), 1)
        return learner.update(key, place_schedules(state, done), batch)

    return learner._replace(update=update)


def when(is_due: Array, step: Callable[[State], State], state: State) -> State:
    """Returns `step(state)` if it is due, and otherwise the state.

    Under `vmap`, `lax.cond` would always pay for the step. This pays only if some run is due.
    """

    def checked(_: Array, old: State) -> State:
        if jax.tree.structure(new := step(old)) != jax.tree.structure(old):
            raise InputError("a step must return the state alone, in the form that it got it")
        return jax.tree.map(in_type_of, old, new)  # as any constant widens where 64 bits are on

    return bounded_loop(is_due, 1, checked, state)


def _unmarked(what: str) -> InputError:
    return InputError(
        f"{what} needs batches that mark where tasks begin and end. Give your method a parameter "
        "called `boundaries`, or in Python use ccgjax.data.with_boundaries(stream)"
    )
