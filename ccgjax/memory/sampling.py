"""Reservoir sampling: every example so far is equally likely to be in memory."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Integer

from ccgjax.base import Array, Batch, Key


def reservoir(
    key: Key,
    size: int,
    count: Integer[Array, ""] | int,
    mask: Bool[Array, "rows"],
    *,
    filled: Integer[Array, ""] | int | None = None,
) -> Integer[Array, "rows"]:
    """A slot for each row, or -1, as if the rows arrived one by one.

    Args:
        key: a random key.
        size: the memory's number of slots.
        count: how many examples came before this batch.
        mask: the batch's real rows.
        filled: how many slots are in use. It is needed only if the memory has been enlarged.
    """
    earlier = count + jnp.cumsum(mask) - 1
    drawn = jax.random.randint(key, mask.shape, 0, earlier + 1)
    vacancy = earlier if filled is None else earlier - count + filled
    slots = jnp.where(vacancy < size, vacancy, drawn)
    slots = jnp.where(mask & (slots < size), slots, -1)
    # A scatter with repeated indices has no defined order, so settle clashes here.
    overwritten = jnp.triu(slots[:, None] == slots, k=1).any(1)
    return jnp.where(overwritten, -1, slots)


def reservoir_slots(key: Key, state: Any, batch: Batch, *_: Any) -> Integer[Array, "rows"]:
    """Reservoir sampling, as the storage of `replay` or the selection of `ccgjax.deepccg`."""
    filled = state.memory.mask
    return reservoir(key, len(filled), state.examples, batch.mask, filled=filled.sum())
