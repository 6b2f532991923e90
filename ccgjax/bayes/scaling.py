"""Bringing columns to unit size, for runs and estimators alike. What is not finite is missing.

A column is standardised, unless its deviation is far above the distance of its typical value from
its median. Then a few wild values or a heavy tail would squeeze the rest together, so each value
becomes the normal score of its rank. There, a far-off code such as −999 counts as missing.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

Scaling = Literal["robust", "standard"]
# A rare value in a nearly constant column would otherwise outweigh all the other columns.
CLIP = 5
_KNOTS, _LAST_SCORE, _SAMPLE_ROWS = 17, 2.4, 1024
_LEVELS = ndtr(np.linspace(-_LAST_SCORE, _LAST_SCORE, _KNOTS, dtype=np.float32))
NINES = 10 ** np.arange(2, 8) - 1


class Quantiles(NamedTuple):
    knots: Any  # (columns, knots), at evenly spaced normal scores
    spread: Any  # the distance from the median that covers 80% of the values that differ from it


class Sample(NamedTuple):
    """A reservoir of rows as bits, and its quantiles when they were last taken."""

    rows: Array
    offered: Array
    quantiles: Quantiles


class Scaler(NamedTuple):
    """Each column's running moments. The deviation is kept, as its square could overflow."""

    observed: Array
    mean: Array
    deviation: Array
    sample: Sample | None = None  # None only standardises


def as_bits(x: Array) -> Array:
    """For raw rows in a state, where a NaN would be taken for divergence."""
    return jax.lax.bitcast_convert_type(x.astype("float32"), "int32")


def from_bits(bits: Array) -> Array:
    return jax.lax.bitcast_convert_type(bits, "float32")


def quantiles_of(rows: Any) -> Quantiles:
    """For NumPy's arrays or JAX's."""
    xp = rows.__array_namespace__()

    def at(values: Any, levels: Any) -> Any:
        known = xp.isfinite(values)
        places = xp.round(xp.maximum(known.sum(1, keepdims=True) - 1, 0) * levels).astype(int)
        found = xp.take_along_axis(xp.sort(xp.where(known, values, xp.inf), axis=1), places, axis=1)
        return xp.where(xp.isfinite(found), found, 0)

    knots = at(rows.T, _LEVELS)
    gaps = abs(rows.T - knots[:, _KNOTS // 2, None])
    return Quantiles(knots, at(xp.where(gaps > 0, gaps, xp.nan), 0.8)[:, 0])


def is_wild(deviation: Any, quantiles: Quantiles) -> Any:
    return (quantiles.spread > 0) & (deviation > 2 * quantiles.spread)


def is_code(x: Any, knots: Any) -> Any:
    middle, bulk = knots[:, _KNOTS // 2], knots[:, -5] - knots[:, 4]
    return (abs(x[..., None]) == NINES).any(-1) & (abs(x - middle) > 20 * bulk) & (bulk > 0)


def rank_scores(x: Any, knots: Any) -> Any:
    """Piecewise linear through the knots. Tied knots give their middle score."""
    xp, above, width = (
        x.__array_namespace__(),
        x[..., None] - knots[:, :-1],
        knots[:, 1:] - knots[:, :-1],
    )
    passed = xp.where(
        width > 0, above.clip(0, width) / xp.where(width > 0, width, 1), (xp.sign(above) + 1) / 2
    )
    return xp.where(is_code(x, knots), 0, _LAST_SCORE * (2 * passed.mean(-1) - 1))


def fresh(columns: int, scaling: Scaling = "standard") -> Scaler:
    quantiles = Quantiles(jnp.zeros((columns, _KNOTS)), jnp.zeros(columns))
    sample = Sample(as_bits(jnp.full((_SAMPLE_ROWS, columns), jnp.nan)), jnp.int32(0), quantiles)
    observed, mean, deviation = jnp.zeros((3, columns))
    return Scaler(observed, mean, deviation, sample if scaling == "robust" else None)


def standardise(scaler: Scaler, x: Array) -> Array:
    """Missing values, and columns that have been constant, become 0: the middle."""
    usable = jnp.isfinite(x) & (scaler.deviation > 0)
    z = jnp.clip((x - scaler.mean) / jnp.where(usable, scaler.deviation, 1), -CLIP, CLIP)
    if scaler.sample is not None:
        quantiles = scaler.sample.quantiles
        z = jnp.where(is_wild(scaler.deviation, quantiles), rank_scores(x, quantiles.knots), z)
    return jnp.where(usable, z, 0)


def observe(
    scaler: Scaler, rows: Array, mask: Array, forgetting: float, count: Array | None = None
) -> tuple[Scaler, Array]:
    """Welford's update with the masked rows. Each of the first `count` is scaled in its turn."""

    def step(i: Array, carry: tuple[Scaler, Array]) -> tuple[Scaler, Array]:
        (scaler, scaled), x, real = carry, jnp.asarray(rows)[i], jnp.asarray(mask)[i]
        present = real & jnp.isfinite(x)
        count = scaler.observed + present
        rate = present * jnp.maximum(1 / jnp.maximum(count, 1), forgetting)
        gap = jnp.where(present, x - scaler.mean, 0)
        spread = jnp.sqrt(1 - rate) * jnp.hypot(scaler.deviation, jnp.sqrt(rate) * gap)
        sample = scaler.sample and _sampled(scaler.sample, x, real, forgetting)
        deviation = jnp.where(present, spread, scaler.deviation)
        scaler = Scaler(count, scaler.mean + rate * gap, deviation, sample)
        return scaler, scaled.at[i].set(standardise(scaler, x))

    start = scaler, jnp.zeros(rows.shape)
    return jax.lax.fori_loop(0, len(rows) if count is None else count, step, start)


def _sampled(sample: Sample, x: Array, real: Array, forgetting: float) -> Sample:
    count = sample.offered + real
    horizon = jnp.minimum(count, max(1 / forgetting, _SAMPLE_ROWS)) if forgetting else count
    draw = (count * 0x61C88647).astype("uint32") / 2.0**32  # evenly spread, by the golden ratio
    slot = jnp.where(count <= _SAMPLE_ROWS, count - 1, (draw * horizon).astype(int))
    rows = sample.rows.at[jnp.where(real, slot, _SAMPLE_ROWS)].set(as_bits(x), mode="drop")
    # Sorting is slow, so it happens only as the count doubles, unless the stream drifts.
    due = (count & (count - 1) == 0) | (bool(forgetting) & (count % _SAMPLE_ROWS == 0))
    quantiles = jax.lax.cond(
        real & due & (count > 4), lambda: quantiles_of(from_bits(rows)), lambda: sample.quantiles
    )
    return Sample(rows, count, quantiles)
