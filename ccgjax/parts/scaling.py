"""Scaling a learner's inputs by the rows so far."""

import math
from typing import Any, Generic, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import Batch, Info, Key, Learner, Predictor, State
from ccgjax.bayes.scaling import Scaler, Scaling, fresh, observe, standardise
from ccgjax.checks import require_one_of, require_share
from ccgjax.common.kinds import require_batch, require_learner
from ccgjax.common.rows import flat_floats
from ccgjax.memory.store import first_visits
from ccgjax.parts.wrapping import used_rows


class ScaledState(NamedTuple, Generic[State]):
    latest: State
    scaler: Scaler


def scaled(
    learner: Learner[State], scaling: Scaling = "robust", forgetting: float = 0.0
) -> Learner[ScaledState[State]]:
    """Lets a learner take raw columns. Each row is scaled by the rows up to itself.

    What is not finite is missing, and counts as its column's middle. A row that is marked
    `revisit` is scaled, but not counted again.

    Args:
        learner: any learner. If it stores rows, they keep the scale that they came with.
        scaling: "robust" keeps 1,024 rows, to scale by rank any column that has wild values.
            "standard" only standardises.
        forgetting: for drifting streams, the share of the old moments that each row erases.

    Examples:
        >>> learner, key = ccgjax.scaled(ccgjax.lda(num_classes=2)), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[1e6], [3e6], [float("nan")]], [0, 1, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.scaler.mean.tolist()
        [2000000.0]
    """
    require_learner(learner=learner)
    require_one_of("scaling", scaling, ["robust", "standard"])
    require_share("[)", forgetting=forgetting)

    def init(key: Key, batch: Batch) -> ScaledState[State]:
        require_batch(batch=batch)
        latest = learner.init(key, batch._replace(x=jnp.zeros(batch.x.shape)))
        return ScaledState(latest, fresh(math.prod(batch.x.shape[1:]), scaling))

    def update(
        key: Key, state: ScaledState[State], batch: Batch
    ) -> tuple[ScaledState[State], Info]:
        rows = flat_floats(batch.x)
        new, count = first_visits(batch).mask, used_rows(batch.mask)
        scaler, x = observe(state.scaler, rows, new, forgetting, count)
        latest, info = learner.update(key, state.latest, batch._replace(x=x.reshape(batch.x.shape)))
        return ScaledState(latest, scaler), info

    def predictor(state: ScaledState[State]) -> Predictor:
        return Partial(_predict, learner.predictor(state.latest), state.scaler)

    return Learner(init, update, predictor)


def _predict(predictor: Any, scaler: Scaler, x: Array, task: Any, allowed: Array | None) -> Array:
    return predictor(standardise(scaler, jnp.asarray(x, jnp.float32)), task, allowed)
