"""Any head on a stream of fixed features, of which only the moments are kept."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import Batch, Info, Key, Learner, Predictor
from ccgjax.bayes import Head, Moments, moments
from ccgjax.bayes.statistics import add_rows
from ccgjax.checks import require_at_least, require_kind
from ccgjax.common.arrays import matmul
from ccgjax.common.kinds import require_batch
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import as_floats
from ccgjax.parts.calibration import calibrated
from ccgjax.parts.predictors import StagedPredictor


class StreamingState(NamedTuple):
    """The state of a `ccgjax.streaming` learner.

    Attributes:
        means: as in `bayes.Moments`, of all that it has learnt.
        counts: likewise.
        scatter: likewise, in the form that the head needs.
        projection: the W of its random features, if it has them.
    """

    means: Array
    counts: Array
    scatter: Array | None
    projection: Array | None

    @property
    def moments(self) -> Moments:
        """Its moments as one value, to merge or subtract."""
        return Moments(self.counts, self.means, self.scatter)

    def with_moments(self, moments: Moments) -> "StreamingState":
        """The state of a learner that has learnt the examples with these moments."""
        return self._replace(**moments._asdict())


def streaming(
    head: Head, *, num_classes: int, random_features: int | None = None, calibrate: bool = False
) -> Learner[Any]:
    """Keeps the moments of all inputs so far, and predicts from them with a head.

    It stores no example and forgets nothing, and the order of the stream matters only to rounding.
    `class_means`, `lda`, `cosine_lda` and `ranpac` are this learner with four heads. Its state is a
    `parts.StreamingState`, or if it is calibrated, has one as `latest`.

    Args:
        head: any of `ccgjax.bayes`, or your own from `bayes.moments_head`.
        num_classes: how many classes there is room for.
        random_features: first maps each input to this many values of relu(xW), for a fixed
            random W.
        calibrate: fit the probabilities' temperature on the stream, as `calibrated` does.

    Examples:
        >>> learner = ccgjax.streaming(ccgjax.bayes.gaussian_head(), num_classes=2)
        >>> batch, key = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1]), jax.random.key(0)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.moments.means.tolist()
        [[1.0], [8.0]]
    """
    require_kind("a bayes.Head", "log_predictive", head=head)
    require_at_least(1, num_classes=num_classes)
    if random_features is not None:
        require_at_least(1, random_features=random_features)
    scatter = head.scatter

    def init(key: Key, batch: Batch) -> StreamingState:
        require_batch(batch=batch)
        inputs = math.prod(batch.x.shape[1:])
        projection = jax.random.normal(key, (inputs, random_features)) if random_features else None
        no_rows = jnp.zeros((0, random_features or inputs)), jnp.zeros(0, int), jnp.zeros(0, bool)
        nothing = moments(*no_rows, num_classes, scatter)
        return StreamingState(**nothing._asdict(), projection=projection)

    def update(key: Key, state: StreamingState, batch: Batch) -> tuple[StreamingState, Info]:
        x, y, mask = blank_padding(batch, batch.mask)[:3]
        z = random_features_of(state.projection, flat_inputs(x))
        # The loss is what the batch adds to the scatter's trace, for each of its values.
        added: Any = add_rows(state.moments._replace(scatter=jnp.zeros(())), z, y, mask).scatter
        loss = added / z.shape[1] / jnp.maximum(mask.sum(), 1)
        return state.with_moments(add_rows(state.moments, z, y, mask)), Info(loss)

    def scores(
        projection: Array | None, posterior: Any, z: Array, task: Any, allowed: Any
    ) -> Array:
        return head.scores(posterior, random_features_of(projection, z), allowed)

    def predictor(state: StreamingState) -> Predictor:
        posterior = head.fit(state.moments)
        fitted = Partial(scores, state.projection, posterior)
        return StagedPredictor(Partial(flat_inputs), fitted, head.known(posterior))

    learner = Learner(init, update, predictor)
    if not calibrate:
        return learner

    def calibrated_update(key: Key, state: Any, batch: Batch) -> tuple[Any, Info]:
        # Factorising a covariance costs about as much as learning a fifth of its size in rows.
        interval = state.latest.means.shape[1] // 5 if scatter == "full" else 0
        return calibrated(learner, interval).update(key, state, batch)

    return calibrated(learner)._replace(update=calibrated_update)


def flat_inputs(x: Array, task: Any = None) -> Array:
    return as_floats(x).reshape(len(x), -1)


def random_features_of(projection: Array | None, z: Array) -> Array:
    if projection is None:
        return z
    return jax.nn.relu(matmul(z, projection)) * len(projection) ** -0.5
