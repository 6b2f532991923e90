"""The sufficient statistics of Gaussian classes, as values that can be merged and subtracted.

They are exact, so the order of the examples and their cut into sets matter only to rounding. All
is kept about the class means (Chan et al., 1979), as raw second moments would cancel badly.
"""

from typing import Literal, NamedTuple, TypeAlias, get_args

import jax.numpy as jnp
from jaxtyping import Bool, Float, Integer, Real

from ccgjax.base import Array
from ccgjax.checks import InputError, require_one_of
from ccgjax.common.arrays import matmul

ScatterForm: TypeAlias = Literal["none", "trace", "diagonal", "full"]
Scatter: TypeAlias = (
    Float[Array, "features features"] | Float[Array, "features"] | Float[Array, ""] | None
)


class Moments(NamedTuple):
    """All that Gaussian classes need to know of some examples.

    Attributes:
        counts: how many examples each class has.
        means: each class's mean, or zero if it has no example.
        scatter: the sum of the examples' outer products about their class means. It may be kept
            as only its diagonal, only its trace, or None.
    """

    counts: Real[Array, "classes"]
    means: Float[Array, "classes features"]
    scatter: Scatter = None

    def degrees_of_freedom(self) -> Real[Array, ""]:
        """What to divide the scatter by for an unbiased covariance. It is at least 1."""
        return jnp.maximum(self.counts.sum() - (self.counts > 0).sum(), 1)


def moments(
    z: Float[Array, "rows features"],
    y: Integer[Array, "rows"],
    mask: Bool[Array, "rows"],
    num_classes: int,
    scatter: ScatterForm = "full",
) -> Moments:
    """The moments of the rows in the mask.

    Args:
        z: the examples' features.
        y: their class indices.
        mask: True for the rows that count. The others may hold anything.
        num_classes: how many classes there is room for.
        scatter: how much of it to compute.

    Examples:
        >>> z, y = jnp.array([[0.0], [2.0], [8.0]]), jnp.array([0, 0, 1])
        >>> found = moments(z, y, jnp.ones(3, bool), num_classes=2)
        >>> found.counts.tolist(), found.means.tolist(), found.scatter.tolist()
        ([2, 1], [[1.0], [8.0]], [[2.0]])
    """
    require_one_of("scatter", scatter, get_args(ScatterForm))
    members = (y == jnp.arange(num_classes)[:, None]) & mask
    counts = members.sum(1)
    sums = matmul(members.astype(z.dtype), jnp.where(mask[:, None], z, 0))
    means = sums / jnp.maximum(counts, 1)[:, None]
    if scatter == "none":
        return Moments(counts, means)
    residuals = jnp.where(mask[:, None], z - means[y], 0)
    return Moments(counts, means, _outer_products(residuals, scatter))


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of examples together, such as those of two sites or two devices.

    Examples:
        >>> z, y = jnp.array([[0.0], [2.0]]), jnp.array([0, 0])
        >>> first, second = (moments(z, y, jnp.arange(2) == row, 1) for row in range(2))
        >>> merge(first, second).means.tolist()
        [[1.0]]
    """
    _require_alike(a, b)
    counts = a.counts + b.counts
    means = a.means + _ratio(b.counts, counts) * (b.means - a.means)
    if a.scatter is None or b.scatter is None:
        return Moments(counts, means)
    return Moments(counts, means, a.scatter + b.scatter + _scatter_between(a, b, _form(a)))


def subtract(whole: Moments, part: Moments) -> Moments:
    """The moments of the examples that remain when some are taken out. It undoes `merge`.

    The part's examples must be among the whole's. Rounding errors are relative to the whole, so a
    small remainder of a large set is less precise than its own `moments` would be.

    Examples:
        >>> z, y = jnp.array([[0.0], [2.0]]), jnp.array([0, 0])
        >>> both, first = (moments(z, y, jnp.arange(2) < rows, 1) for rows in (2, 1))
        >>> subtract(both, first).means.tolist()
        [[2.0]]
    """
    _require_alike(whole, part)
    counts = whole.counts - part.counts
    means = whole.means + _ratio(part.counts, counts) * (whole.means - part.means)
    rest = Moments(counts, jnp.where(counts[:, None] > 0, means, 0))
    if whole.scatter is None or part.scatter is None:
        return rest
    scatter = whole.scatter - part.scatter - _scatter_between(rest, part, _form(whole))
    # Where the true scatter is zero, what is left is rounding, which may be negative.
    scatter = scatter if _form(whole) == "full" else jnp.maximum(scatter, 0)
    return rest._replace(scatter=jnp.where((counts > 1).any(), scatter, 0))


def add_rows(
    old: Moments,
    z: Float[Array, "rows features"],
    y: Integer[Array, "rows"],
    mask: Bool[Array, "rows"],
) -> Moments:
    """`merge(old, moments(z, y, mask, ...))`, with one matrix product where that takes two."""
    new = moments(z, y, mask, len(old.counts), "none")
    merged = merge(old._replace(scatter=None), new)
    if old.scatter is None:
        return merged
    # A class's residuals sum to zero, so shifting them all adds just the scatter between the sets.
    shift = (new.means - old.means) * jnp.sqrt(_ratio(old.counts, merged.counts))
    rows = jnp.where(mask[:, None], z - new.means[y] + shift[y], 0)
    return merged._replace(scatter=old.scatter + _outer_products(rows, _form(old)))


def _scatter_between(a: Moments, b: Moments, form: ScatterForm) -> Float[Array, "..."]:
    """What the gaps between two sets' class means add to the scatter of their union."""
    weights = a.counts[:, None] * _ratio(b.counts, a.counts + b.counts)
    return _outer_products(jnp.sqrt(weights) * (b.means - a.means), form)


def _outer_products(rows: Float[Array, "rows features"], form: ScatterForm) -> Float[Array, "..."]:
    if form == "full":
        return matmul(rows.T, rows)
    return jnp.square(rows).sum(0 if form == "diagonal" else None)


def _ratio(
    part: Real[Array, "classes"], whole: Real[Array, "classes"]
) -> Float[Array, "classes 1"]:
    return (part / jnp.where(whole > 0, whole, 1))[:, None]


def _form(m: Moments) -> ScatterForm:
    return "none" if m.scatter is None else ("trace", "diagonal", "full")[m.scatter.ndim]


def _require_alike(a: Moments, b: Moments) -> None:
    # Arithmetic would broadcast one against the other in silence.
    first, second = (f"means of shape {m.means.shape} and scatter {_form(m)!r}" for m in (a, b))
    if first != second:
        raise InputError(f"moments with {first} do not go with moments with {second}")
