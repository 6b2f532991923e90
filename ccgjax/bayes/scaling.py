"""Standardising columns as their values arrive. A value that is not finite counts as missing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# A rare value in a nearly constant column would otherwise outweigh all the other columns.
_CLIP = 5


class Scaler(NamedTuple):
    """Each column's running moments. The deviation is kept, as its square could overflow."""

    observed: Array
    mean: Array
    deviation: Array


def fresh(columns: int) -> Scaler:
    return Scaler(*jnp.zeros((3, columns)))


def standardise(scaler: Scaler, x: Array) -> Array:
    """Missing values, and columns that have been constant, become 0: the mean."""
    usable = jnp.isfinite(x) & (scaler.deviation > 0)
    z = (x - scaler.mean) / jnp.where(usable, scaler.deviation, 1)
    return jnp.where(usable, jnp.clip(z, -_CLIP, _CLIP), 0)


def observe(scaler: Scaler, x: Array, mask: Array, forgetting: float) -> tuple[Scaler, Array]:
    """Welford's update, row by row. Each row is standardised by the moments up to itself."""

    def step(scaler: Scaler, row: tuple[Array, Array]) -> tuple[Scaler, Array]:
        x, real = row
        present = real & jnp.isfinite(x)
        count = scaler.observed + present
        rate = present * jnp.maximum(1 / jnp.maximum(count, 1), forgetting)
        gap = jnp.where(present, x - scaler.mean, 0)
        spread = jnp.sqrt(1 - rate) * jnp.hypot(scaler.deviation, jnp.sqrt(rate) * gap)
        scaler = Scaler(
            count, scaler.mean + rate * gap, jnp.where(present, spread, scaler.deviation)
        )
        return scaler, standardise(scaler, x) * real

    return jax.lax.scan(step, scaler, (x, mask))
