"""Temperature scaling that is fitted on the stream itself, with no example set aside or stored."""

from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import Batch, Info, Key, Learner, Predictor, State
from ccgjax.checks import require_at_least
from ccgjax.common.arrays import label_losses
from ccgjax.common.kinds import require_learner
from ccgjax.common.rows import blank_padding
from ccgjax.parts.prequential import recent_sum

_POWERS = np.geomspace(2**-12, 2**4, 65, dtype=np.float32)
# Without it, a few rows that were all right would ask for certainty.
_PRIOR_LOSS = 0.1 * np.square(np.log(_POWERS))


class CalibratedState(NamedTuple, Generic[State]):
    latest: State
    power_losses: Array  # the recent log loss under each of the powers
    scored: Array  # how many rows that counts
    waiting: Array  # how many rows are to pass before the next are scored
    counts: Array  # of each class's rows
    arrivals: Array  # for each class, how many rows came before its first batch


def calibrated(learner: Learner[State], interval: int = 0) -> Learner[CalibratedState[State]]:
    r"""Raises a learner's probabilities to the power that best predicted rows before it met them.

    $$p(y \mid x) \propto q(y \mid x)^\beta$$

    β minimises the log loss of those predictions, in which later rows count for more. Rows of a
    class that is still arriving are left out, as they understate the finished model. Training and
    labels are unchanged.

    Args:
        learner: any learner.
        interval: after scoring a batch, let this many rows pass, its own included. Each scoring
            calls `learner.predictor`, which may cost much more than an update.

    Examples:
        >>> learner, key = ccgjax.calibrated(ccgjax.lda(num_classes=2)), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.latest.counts.tolist()
        [2, 1]
    """
    require_learner(learner=learner)
    require_at_least(0, interval=interval)

    def predicted(latest: State, rows: Batch) -> Array:
        return learner.predictor(latest)(rows.x, rows.task, rows.allowed)

    def init(key: Key, batch: Batch) -> CalibratedState[State]:
        latest, zero = learner.init(key, batch), jnp.int32(0)
        classes = jnp.zeros(jax.eval_shape(predicted, latest, batch).shape[1], jnp.int32)
        return CalibratedState(latest, jnp.zeros(len(_POWERS)), zero, zero, classes, classes)

    def score(state: CalibratedState[State], batch: Batch) -> tuple[Array, Array]:
        rows = blank_padding(batch, batch.mask)
        log_probs, known = predicted(state.latest, rows), rows.mask & _settled(state)[rows.y]
        known &= jnp.isfinite(label_losses(log_probs, rows.y, known))
        losses = jax.vmap(lambda power: label_losses(_raised(log_probs, power), rows.y, known))
        total, _ = recent_sum(state.power_losses, losses(_POWERS), known, state.scored)
        return total, state.scored + known.sum()

    def update(
        key: Key, state: CalibratedState[State], batch: Batch
    ) -> tuple[CalibratedState[State], Info]:
        due, kept = state.waiting <= 0, (state.power_losses, state.scored)
        losses, scored = jax.lax.cond(due, lambda: score(state, batch), lambda: kept)
        latest, info = learner.update(key, state.latest, batch)
        waiting = jnp.where(due, interval, state.waiting) - batch.mask.sum()
        arrivals = jnp.where(state.counts > 0, state.arrivals, state.counts.sum())
        counts = state.counts.at[batch.y].add(batch.mask)
        return CalibratedState(latest, losses, scored, waiting, counts, arrivals), info

    def predictor(state: CalibratedState[State]) -> Predictor:
        power = jnp.asarray(_POWERS)[(state.power_losses + _PRIOR_LOSS).argmin()]
        return Partial(_predict, learner.predictor(state.latest), power)

    return Learner(init, update, predictor)


def _settled(state: CalibratedState[Any]) -> Array:
    """The classes that have had most of a usual class's rows, or are rare and not merely new."""
    total, known = state.counts.sum(), state.counts > 0
    return known & ((state.counts >= 0.75 * total / known.sum()) | (state.arrivals < total / 2))


def _predict(predictor: Any, power: Array, x: Array, task: Any, allowed: Array | None) -> Array:
    return _raised(predictor(x, task, allowed), power)


def _raised(log_probs: Array, power: Array) -> Array:
    return jax.nn.log_softmax(power * log_probs)
