"""Storing and counting: the end of a replay learner's step."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from ccgjax.base import Array, Batch, Key, State
from ccgjax.memory.sampling import reservoir_slots
from ccgjax.memory.store import first_visits, put, write


def remember(
    key: Key,
    state: State,
    batch: Batch,
    select: Callable[[Key, State, Batch], Array] = reservoir_slots,
    **beside: Array,
) -> State:
    """Offers the batch to the state's memory, and counts it. Padding and revisits are left out.

    Args:
        key: a random key.
        state: any named tuple with a `memory`, and with `examples`, the count so far.
        batch: the new rows.
        select: `(key, state, batch) -> slots`, one for each row, with -1 to drop it. The default
            is reservoir sampling.
        **beside: values for each row, to put in the same slots of the state's fields so named.

    Examples:
        >>> batch = ccgjax.make_batch([[0.0], [1.0], [2.0]], [0, 1, 1])
        >>> state = ccgjax.parts.ReplayState(None, ccgjax.memory.empty(batch, 2), jnp.int32(0))
        >>> state = remember(jax.random.key(0), state, batch)
        >>> state.memory.mask.sum().item(), state.examples.item()
        (2, 3)
    """
    old: Any = state
    batch = first_visits(batch)
    slots = jnp.where(batch.mask, select(key, state, batch), -1)
    return old._replace(
        memory=write(old.memory, batch, slots),
        examples=old.examples + batch.mask.sum(),
        **{name: put(getattr(old, name), values, slots) for name, values in beside.items()},
    )
