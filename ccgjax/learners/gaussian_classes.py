"""The committee's member that fits a Gaussian to each class's raw columns."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import Batch, Info, Key, Learner, Predictor
from ccgjax.bayes import Moments, gaussian, left_out, moments, shared
from ccgjax.bayes.statistics import add_rows
from ccgjax.common.arrays import log_softmax_among, matmul
from ccgjax.common.rows import flat_floats
from ccgjax.memory.store import first_visits
from ccgjax.parts.wrapping import update_in_doubling_pieces

_MOST_CORRELATED = 1000  # more columns than this are taken as independent
_LARGEST = 1e14  # whose squares float32 can still sum


class GaussianState(NamedTuple):
    moments: Moments
    missing: Array  # how many of each column's values were

    def widened(self, larger: "GaussianState") -> "GaussianState":
        own, wanted = (jnp.asarray(each.moments.scatter) for each in (self, larger))
        return (
            self._replace(moments=self.moments._replace(scatter=jnp.diag(own)))
            if own.ndim > wanted.ndim
            else self
        )


def gaussian_classes(num_classes: int) -> Learner[GaussianState]:
    """Linear discriminant analysis that needs no scaling, so what it has learnt is never stale.

    Each column is measured in its own deviation within classes, just before the fit. A missing
    value counts as its column's mean.
    """

    def init(key: Key, batch: Batch) -> GaussianState:
        inputs = math.prod(batch.x.shape[1:])
        no_rows = jnp.zeros((0, inputs)), jnp.zeros(0, int), jnp.zeros(0, bool)
        form = "full" if inputs <= _MOST_CORRELATED else "diagonal"
        return GaussianState(moments(*no_rows, num_classes, form), jnp.zeros(inputs, int))

    def step(state: GaussianState, batch: Batch) -> tuple[GaussianState, Array]:
        (x, y, mask), old = batch[:3], state.moments
        # A column that has had no value takes its first ones' mean for all the rows so far.
        first = _filled(jnp.mean(x, 0, where=mask[:, None] & jnp.isfinite(x)), jnp.zeros(()))
        blank = state.missing == old.counts.sum()
        old = old._replace(means=jnp.where(blank & (old.counts > 0)[:, None], first, old.means))
        new = add_rows(old, _filled(x, jnp.where(blank, first, _centre(old))), y, mask)
        missing = state.missing + (mask[:, None] & ~jnp.isfinite(x)).sum(0)
        return GaussianState(new, missing), predictor(state)(x, None, None)

    def update(key: Key, state: GaussianState, batch: Batch) -> tuple[GaussianState, Info]:
        rows = Batch(flat_floats(batch.x), batch.y, first_visits(batch).mask)
        state, found = update_in_doubling_pieces(step, state, rows, state.moments.counts.sum())
        return state, Info(jnp.zeros(()), predictions=found)

    def predictor(state: GaussianState) -> Predictor:
        centre, unit, scaled = _in_own_units(state)
        fit = scaled if scaled.scatter is None else shared.fit(scaled, "auto", 1.0)
        return Partial(_predict, centre, unit, fit)

    return Learner(init, update, predictor)


def typicality(state: GaussianState) -> Partial:
    """Returns x -> minus the squared Mahalanobis distance from each row to its nearest class."""
    centre, unit, scaled = _in_own_units(state)
    if scaled.scatter is None:
        classes = left_out.Whitened(jnp.ones(()), scaled.means, scaled.counts, jnp.zeros(()))
    else:
        classes = left_out.whitened(scaled, 1.0)
    return Partial(_typicality, centre, unit, classes)


def _in_own_units(state: GaussianState) -> tuple[Array, Array, Moments]:
    """Returns each column's centre and unit, and the moments in those."""
    counts, means, scatter = own = state.moments
    assert scatter is not None
    centre, full = _centre(own), scatter.ndim == 2
    within = (jnp.diag(scatter) if full else scatter) / own.degrees_of_freedom()
    between = _centre(own._replace(means=jnp.square(means - centre)))
    # The small terms are for a column that never varies within a class, or only by rounding.
    unit = jnp.sqrt(within + 1e-3 * between + jnp.square(1e-5 * centre))
    unit = jnp.where(unit > 0, unit, jnp.inf)
    scaled = Moments(
        counts, (means - centre) / unit, scatter / unit / unit[:, None] if full else None
    )
    return centre, unit, scaled


def _predict(centre: Array, unit: Array, fit: Any, x: Array, task: Any, allowed: Any) -> Array:
    z = _in_units(x, centre, unit)
    scores = gaussian.scores(fit, z, 1.0) if isinstance(fit, Moments) else shared.scores(fit, z)
    return log_softmax_among(scores + jnp.log(jnp.maximum(fit.counts, 1)), fit.counts > 0, allowed)


def _typicality(centre: Array, unit: Array, classes: left_out.Whitened, x: Array) -> Array:
    return classes.nearest(-classes.products(_in_units(x, centre, unit), None).squared_distances())


def _in_units(x: Array, centre: Array, unit: Array) -> Array:
    return jnp.clip((_filled(flat_floats(x), centre) - centre) / unit, -1e4, 1e4)


def _centre(own: Moments) -> Array:
    return matmul(own.counts / jnp.maximum(own.counts.sum(), 1), own.means)


def _filled(x: Array, centre: Array) -> Array:
    return jnp.clip(jnp.where(jnp.isfinite(x), x, centre), -_LARGEST, _LARGEST)
