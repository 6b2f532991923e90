"""Bringing columns to unit size, for runs and estimators alike. What is not finite is missing.

A column is standardised, unless that would squeeze many of its values together, as wild values, a
heavy tail, a lump of one code or a second scale do. Then each value becomes the normal score of its
rank. There, a rare and far-off code such as −999 counts as missing.
"""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Real

from ccgjax.checks import is_on, is_traced
from ccgjax.common.rows import put_rows

Scaling = Literal["robust", "standard"]
AnyArray = Array | np.ndarray
# A rare value in a nearly constant column would otherwise outweigh all the other columns.
CLIP = np.float32(5)
_KNOTS, _LAST_SCORE, _SAMPLE_ROWS = 17, 2.4, 1024
_SCORES = np.linspace(-_LAST_SCORE, _LAST_SCORE, _KNOTS, dtype=np.float32)
_LEVELS = np.array([NormalDist().cdf(score) for score in _SCORES.tolist()], np.float32)
NINES = 10 ** np.arange(2, 8) - 1


class Quantiles(NamedTuple):
    """What scaling by rank needs to know of each column.

    Attributes:
        knots: its values at evenly spaced normal scores.
        spread: the distance from the median that covers 80% of the values that differ from it. It
            is at most 10 times the narrowest span that holds a quarter of the different values.
    """

    knots: Float[AnyArray, "columns knots"]
    spread: Float[AnyArray, "columns"]


class Sample(NamedTuple):
    """A reservoir of rows as bits, and its quantiles when they were last taken."""

    rows: Int[AnyArray, "rows columns"]
    offered: Int[AnyArray, ""]
    quantiles: Quantiles


class Scaler(NamedTuple):
    """Each column's moments. The deviation is kept, as its square could overflow.

    Attributes:
        observed: how many values they are of.
        sample: for scaling wild columns by rank. None only standardises.
        clip: no value is left further than this from 0. It may differ by column.
    """

    observed: Float[AnyArray, "columns"]
    mean: Float[AnyArray, "columns"]
    deviation: Float[AnyArray, "columns"]
    sample: Sample | None = None
    clip: Float[AnyArray, "..."] = np.asarray(CLIP)


def as_bits(x: Real[AnyArray, "*shape"]) -> Int[Array, "*shape"]:
    """For raw rows in a state, where a NaN would be taken for divergence."""
    return jax.lax.bitcast_convert_type(x.astype("float32"), "int32")


def from_bits(bits: Int[AnyArray, "*shape"]) -> Float[Array, "*shape"]:
    return jax.lax.bitcast_convert_type(bits, "float32")


def quantiles_of(rows: Float[AnyArray, "rows columns"]) -> Quantiles:
    xp: Any = rows.__array_namespace__()

    def at(values: Any, levels: Any) -> Any:
        known = xp.isfinite(values)
        places = xp.round(xp.maximum(known.sum(1, keepdims=True) - 1, 0) * levels).astype(int)
        found = xp.take_along_axis(xp.sort(xp.where(known, values, xp.inf), axis=1), places, axis=1)
        return xp.where(xp.isfinite(found), found, 0)

    knots = at(rows.T, _LEVELS)
    gaps = abs(rows.T - knots[:, _KNOTS // 2, None])
    spread = at(xp.where(gaps > 0, gaps, xp.nan), 0.8)[:, 0]
    return Quantiles(knots, xp.minimum(spread, 10 * _narrowest_quarter(rows.T)))


def _narrowest_quarter(values: Float[AnyArray, "columns rows"]) -> Float[AnyArray, "columns"]:
    """Finds the least span of a quarter of each column's different values, and of at least five."""
    xp: Any = values.__array_namespace__()
    ordered = xp.sort(xp.where(xp.isfinite(values), values, xp.inf), axis=1)
    is_repeat = ordered == xp.concatenate(
        [xp.full((len(values), 1), -xp.inf), ordered[:, :-1]], axis=1
    )
    different = xp.sort(xp.where(is_repeat, xp.inf, ordered), axis=1)
    count = xp.isfinite(different).sum(1, keepdims=True)
    steps = xp.minimum(xp.maximum(count // 4, 4), count - 2)
    ends = xp.arange(values.shape[1]) + steps
    fits, different = (ends < count) & (steps > 0), xp.where(xp.isfinite(different), different, 0)
    spans = xp.take_along_axis(different, xp.where(fits, ends, 0), axis=1) - different
    return xp.where(fits, spans, xp.inf).min(1)


def is_wild(deviation: Any, quantiles: Quantiles) -> Bool[AnyArray, "columns"]:
    return (quantiles.spread > 0) & (deviation > 2 * quantiles.spread)


def is_code(
    x: Real[AnyArray, "*rows columns"], knots: Float[AnyArray, "columns knots"]
) -> Bool[AnyArray, "*rows columns"]:
    middle, bulk = knots[:, _KNOTS // 2], knots[:, -5] - knots[:, 4]
    return (abs(x[..., None]) == NINES).any(-1) & (abs(x - middle) > 20 * bulk) & (bulk > 0)


def rank_scores(
    x: Real[AnyArray, "*rows columns"], knots: Float[AnyArray, "columns knots"]
) -> Float[AnyArray, "*rows columns"]:
    """Piecewise linear through the knots. Tied knots give their middle score."""
    xp: Any = x.__array_namespace__()
    above, width = x[..., None] - knots[:, :-1], knots[:, 1:] - knots[:, :-1]
    passed = xp.where(
        width > 0, above.clip(0, width) / xp.where(width > 0, width, 1), (xp.sign(above) + 1) / 2
    )
    return xp.where(is_code(x, knots), 0, _LAST_SCORE * (2 * passed.mean(-1) - 1))


def fresh(columns: int, scaling: Scaling = "standard", sample_rows: int = _SAMPLE_ROWS) -> Scaler:
    """A scaler that has observed nothing."""
    quantiles = Quantiles(jnp.zeros((columns, _KNOTS)), jnp.zeros(columns))
    sample = Sample(as_bits(jnp.full((sample_rows, columns), jnp.nan)), jnp.int32(0), quantiles)
    observed, mean, deviation = jnp.zeros((3, columns))
    sample = sample if scaling == "robust" else None
    return Scaler(observed, mean, deviation, sample, jnp.asarray(CLIP))


def given(
    mean: Any,
    deviation: Any,
    knots: Sequence[Any] | None = None,
    clip: Any = float(CLIP),
    observed: Any = 0,
    sample: Any = None,
    offered: int = 0,
) -> Scaler:
    """A scaler on the host, in float64, from figures that were measured elsewhere.

    Args:
        mean: one for each column, or one for all the values of a row.
        deviation: likewise.
        knots: the quantiles of each column to scale by rank, and None for the others. A scaler
            with any has no rows to take new ones from, so it is not for `observe`.
        clip: as in Scaler.
        observed: how many values the figures are of.
        sample: rows to take the knots from instead, drawn from `offered`. Even none will do.
        offered: see `sample`.
    """
    mean, deviation = np.asarray(mean, float), np.asarray(deviation, float)
    if sample is not None:
        sample = sample_of(np.asarray(sample, np.float32).reshape(-1, len(mean)), offered)
    elif knots is not None and any(wild := [own is not None for own in knots]):
        table = np.array([np.zeros(_KNOTS) if own is None else own for own in knots], float)
        quantiles = Quantiles(table, np.where(wild, deviation / 4, 0))  # as `is_wild` reads it
        sample = Sample(np.zeros((0, len(mean)), np.int32), np.zeros((), np.int32), quantiles)
    return Scaler(np.zeros_like(mean) + observed, mean, deviation, sample, np.asarray(clip, float))


def figures_of(scaler: Scaler, *, with_sample: bool) -> dict[str, Any]:
    """A scaler on the host as plain values, which `given` takes back."""
    figures = {
        name: getattr(scaler, name).tolist() for name in ("mean", "deviation", "observed", "clip")
    }
    if (sample := scaler.sample) is None:
        return figures
    if with_sample:
        return figures | {
            "sample": np.asarray(sample.rows).view(np.float32),
            "offered": int(sample.offered),
        }
    pairs = zip(sample.quantiles.knots.tolist(), wild_columns(scaler), strict=True)
    return figures | {"knots": [knots if wild else None for knots, wild in pairs]}


def with_figures(like: Scaler, scaler: Scaler) -> Scaler:
    """A scaler that has the arrays' shapes and types of one, and scales as the other does."""
    sample: Any = like.sample
    own = sample._replace(quantiles=(scaler.sample or sample).quantiles)
    new = scaler._replace(sample=own)
    return jax.tree.map(
        lambda old, a: jnp.asarray(np.broadcast_to(a, old.shape), old.dtype), like, new
    )


def wild_columns(scaler: Scaler) -> np.ndarray:
    """Marks those that are scaled by rank."""
    if scaler.sample is None:
        return np.zeros(len(scaler.mean), bool)
    return np.asarray(is_wild(scaler.deviation, scaler.sample.quantiles))


def knots_of(scaler: Scaler) -> np.ndarray:
    """Returns each column's quantiles. Where it has kept none, they are a Gaussian's."""
    gaussian = np.asarray(scaler.mean)[:, None] + np.asarray(scaler.deviation)[:, None] * _SCORES
    if scaler.sample is None:
        return gaussian
    knots = np.asarray(scaler.sample.quantiles.knots)
    return np.where(knots.any(1, keepdims=True), knots, gaussian)


def standardise(scaler: Scaler, x: Real[AnyArray, "*shape"]) -> Float[AnyArray, "*shape"]:
    """Missing values, and columns that have been constant, become 0: the middle.

    The columns are the last axes of x. NumPy's rows stay on the host, and compile nothing.
    """
    on_host = isinstance(x, np.ndarray) and not is_traced(scaler.mean)
    xp: Any = np if on_host else jnp
    _, mean, deviation, sample, clip = jax.device_get(scaler) if on_host else scaler
    rows = xp.reshape(x, (-1, len(mean)))
    usable = xp.isfinite(rows) & (deviation > 0)
    z = xp.clip((rows - mean) / xp.where(usable, deviation, 1), -clip, clip)
    if sample is not None:
        wild, knots = is_wild(deviation, sample.quantiles), sample.quantiles.knots
        if on_host:  # where the other columns can be skipped
            z[:, wild] = rank_scores(rows[:, wild], knots[wild])
        else:
            z = jnp.where(wild, rank_scores(rows, knots), z)
    return xp.where(usable, z, 0).astype("float32").reshape(x.shape)


def unscaled(scaler: Scaler, z: np.ndarray) -> np.ndarray:
    """Undoes `standardise` on the host, as far as clipping and ties allow."""
    scores = z.reshape(-1, len(scaler.mean))
    unknown = (scaler.observed == 0) & (scaler.deviation == 0)
    x = np.where(unknown, np.nan, scaler.mean + scaler.deviation * scores)
    sample: Any = scaler.sample
    for column in np.flatnonzero(wild_columns(scaler)):
        x[:, column] = np.interp(scores[:, column], _SCORES, sample.quantiles.knots[column])
    return x.reshape(z.shape)


def typical_rows(scaler: Scaler) -> np.ndarray:
    """Stand-ins for the rows that it has observed: each column alone is spread as those were."""
    count = int(np.clip(scaler.observed.max(), 2, _room(len(scaler.mean))))
    scores = np.array([NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)])
    rows = unscaled(scaler, np.repeat(scores[:, None], len(scaler.mean), 1))
    return np.where(scaler.observed > 0, rows, np.nan).astype(np.float32)


def widened(scaler: Scaler, columns: int) -> Scaler:
    """On the host, with further columns that it leaves as they are."""
    extra, figures = columns - len(scaler.mean), figures_of(scaler, with_sample=False)
    new = {"mean": 0, "deviation": 1, "observed": 0, "clip": 5, "knots": None}
    figures |= {k: own + [new[k]] * extra for k, own in figures.items() if isinstance(own, list)}
    if (sample := scaler.sample) and len(rows := np.asarray(sample.rows).view(np.float32)):
        rows = np.pad(rows, [(0, 0), (0, extra)], constant_values=np.nan)
        figures |= {"sample": rows, "offered": int(sample.offered)}
    return given(**figures)


def observe(
    scaler: Scaler,
    rows: Real[AnyArray, "rows columns"],
    mask: Bool[AnyArray, "rows"],
    forgetting: Real[Array, ""] | float | int = 0.0,
    count: Int[Array, ""] | None = None,
) -> tuple[Scaler, Float[Array, "rows columns"]]:
    """Welford's update with the masked rows. Each of the first `count` is scaled in its turn."""

    def step(i: Any, carry: tuple[Scaler, Array]) -> tuple[Scaler, Array]:
        (scaler, scaled), x, real = carry, jnp.asarray(rows)[i], jnp.asarray(mask)[i]
        present = real & jnp.isfinite(x)
        count = scaler.observed + present
        rate = present * jnp.maximum(1 / jnp.maximum(count, 1), forgetting)
        gap = jnp.where(present, x - scaler.mean, 0)
        spread = jnp.sqrt(1 - rate) * jnp.hypot(scaler.deviation, jnp.sqrt(rate) * gap)
        sample = scaler.sample and _sampled(scaler.sample, x, real, forgetting)
        deviation = jnp.where(present, spread, scaler.deviation)
        scaler = Scaler(count, scaler.mean + rate * gap, deviation, sample, scaler.clip)
        return scaler, scaled.at[i].set(standardise(scaler, x))

    start = scaler, jnp.zeros(rows.shape)
    return jax.lax.fori_loop(0, len(rows) if count is None else count, step, start)


def observe_at_once(scaler: Scaler, pieces: Iterable[np.ndarray]) -> Scaler:
    """As `observe` on the host, in float64, for many rows that are scaled only afterwards."""
    observed, mean, deviation, sample, clip = scaler
    rows = np.array(sample.rows).view(np.float32) if sample else None
    offered, room = int(sample.offered) if sample else 0, _room(len(mean))
    for x in pieces:
        count = (known := np.isfinite(x)).sum(0)
        centre = np.sum(x, 0, float, where=known) / np.maximum(count, 1)
        squares, observed = np.sum((x - centre) ** 2, 0, where=known), observed + count
        share, gap = count / np.maximum(observed, 1), centre - mean
        variance = (1 - share) * (deviation**2 + share * gap**2) + squares / np.maximum(observed, 1)
        mean, deviation = mean + share * gap, np.sqrt(variance)  # Chan's merge
        if rows is not None:
            counts, offered = offered + 1 + np.arange(len(x)), offered + len(x)
            rows = np.resize(rows, (min(offered, room), len(mean)))
            slots = _slot(counts, counts, room)
            rows[slots[slots < room]] = x[slots < room]
    return Scaler(
        observed, mean, deviation, None if rows is None else sample_of(rows, offered), clip
    )


def _room(columns: int) -> int:
    return min(max(2**22 // columns, 64), _SAMPLE_ROWS)


def sample_of(rows: np.ndarray, offered: int) -> Sample:
    enough = rows if len(rows) > 4 else np.full((1, rows.shape[1]), np.nan)
    return Sample(rows.view(np.int32), np.asarray(offered), quantiles_of(enough.astype(float)))


def _slot(count: Any, horizon: Any, room: int) -> Any:
    """Where a reservoir puts its row number `count`, from 1. Past its room, the row is dropped."""
    draw = (count * 0x61C88647).astype("uint32") / 2.0**32  # evenly spread, by the golden ratio
    return count.__array_namespace__().where(count <= room, count - 1, (draw * horizon).astype(int))


def _sampled(sample: Sample, x: Array, real: Array, forgetting: Array | float | int) -> Sample:
    count = sample.offered + real
    horizon = count
    if is_on(forgetting):
        horizon = jnp.minimum(count, jnp.maximum(1 / forgetting, _SAMPLE_ROWS))
    slot = _slot(count, horizon, _SAMPLE_ROWS)
    rows = put_rows(sample.rows, as_bits(x), jnp.where(real, slot, -1)[None])
    # Sorting is slow, so it happens only as the count doubles, unless the stream drifts.
    due = (count & (count - 1) == 0) | ((forgetting > 0) & (count % _SAMPLE_ROWS == 0))
    quantiles = jax.lax.cond(
        real & due & (count > 4), lambda: quantiles_of(from_bits(rows)), lambda: sample.quantiles
    )
    return Sample(rows, count, quantiles)
