"""Temperature scaling that is fitted on the stream itself, with no example set aside or stored."""

from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import Batch, Info, Key, Learner, Predictor, State
from ccgjax.checks import require_at_least
from ccgjax.common.arrays import true_places
from ccgjax.common.kinds import require_learner
from ccgjax.common.rows import blank_padding, put_rows
from ccgjax.memory.store import first_visits
from ccgjax.parts.wrapping import count_classes, predicted

_POWERS = np.geomspace(2**-12, 2**4, 65, dtype=np.float32)
# Favours the power 1, as a few rows that were all right would otherwise ask for certainty.
_PRIOR_LOSS = 0.1 * np.square(np.log(_POWERS))
_ROWS_AT_ONCE, _FOLDS = 32, 10
_COSTLY = 500  # an interval from which only two of the folds are scored


class CalibratedState(NamedTuple, Generic[State]):
    latest: State
    power_losses: Array  # the recent log loss under each of the powers
    scored: Array  # how many rows that counts
    waiting: Array  # how many rows are to pass before the next are scored
    counts: Array  # of each class's rows
    arrivals: Array  # for each class, how many rows came before its first


def calibrated(learner: Learner[State], interval: int = 0) -> Learner[CalibratedState[State]]:
    r"""Raises a learner's probabilities to the power that best predicted rows before it met them.

    $$p(y \mid x) \propto q(y \mid x)^\beta$$

    β minimises the log loss of those predictions, in which later rows count for more. Rows of a
    class that is still arriving are left out, as they understate the finished model, and so are
    rows marked `revisit`. Training and labels are unchanged.

    If the learner gives `Info.predictions`, those are scored, and each is passed on under the power
    that was best before its row. Otherwise its predictor scores each batch before the update. A
    batch that brings most of a class's rows is cut into ten folds instead, and each is scored
    after learning the others. So it starts from a few examples a class, and with one or two it
    stays modest.

    Args:
        learner: any learner.
        interval: after scoring a batch, let this many rows pass, its own included, or a quarter of
            those so far if that is fewer. It applies where scoring calls `learner.predictor`,
            which may cost much more than an update.

    Examples:
        >>> learner, key = ccgjax.calibrated(ccgjax.lda(num_classes=2)), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.latest.counts.tolist()
        [2, 1]
    """
    require_learner(learner=learner)
    require_at_least(0, interval=interval)

    def init(key: Key, batch: Batch) -> CalibratedState[State]:
        latest, zero = learner.init(key, batch), jnp.int32(0)
        classes = jnp.zeros(count_classes(learner, latest, batch), jnp.int32)
        return CalibratedState(latest, jnp.zeros(len(_POWERS)), zero, zero, classes, classes)

    def score_whole(key: Key, state: CalibratedState[State], rows: Batch) -> CalibratedState[State]:
        counts = state.counts.at[rows.y].add(rows.mask)
        arrivals = jnp.where(state.counts > 0, state.arrivals, state.counts.sum())
        before = rows.mask & _settled(state.counts, state.arrivals)[rows.y]
        after = rows.mask & _settled(counts, arrivals)[rows.y]
        by_folds = (after & ~before & (counts > 2 * state.counts)[rows.y]).any()
        place = jnp.argsort(jnp.argsort(jnp.where(rows.mask, rows.y, len(counts)), stable=True))
        folds = by_folds * (place % _FOLDS)

        # One loop for both ways: under vmap, two branches that factorise at once can deadlock XLA.
        def score(fold: Array, found: Array) -> Array:
            alone = counts[rows.y] == 1  # which cannot be left out
            others = rows._replace(mask=rows.mask & ((folds != fold) | alone))
            learnt = jax.lax.cond(
                by_folds, lambda: learner.update(key, state.latest, others)[0], lambda: state.latest
            )
            return jnp.where((folds == fold)[:, None], predicted(learner, learnt, rows), found)

        turns = jnp.where(by_folds, _FOLDS if interval < _COSTLY else 2, before.any())
        turns *= state.waiting <= 0
        found = jax.lax.fori_loop(0, turns, score, jnp.full((len(folds), len(counts)), -jnp.inf))
        of_label = jnp.where(by_folds, _doubted(rows.y, found, counts), _of(rows.y, found))
        losses, scored, _ = _scored(state, found, of_label, jnp.where(by_folds, after, before))
        wait = jnp.where(by_folds, counts.sum() // 4, jnp.minimum(interval, counts.sum() // 4))
        waiting = jnp.maximum(jnp.where(turns > 0, wait, state.waiting) - rows.mask.sum(), 0)
        return state._replace(
            power_losses=losses, scored=scored, waiting=waiting, arrivals=arrivals
        )

    def update(
        key: Key, state: CalibratedState[State], batch: Batch
    ) -> tuple[CalibratedState[State], Info]:
        latest, info = learner.update(key, state.latest, batch)
        rows = first_visits(blank_padding(batch, batch.mask))
        if info.predictions is None:
            state = score_whole(key, state, rows)
        else:
            state, powers = _score_in_turn(state, rows, info.predictions)
            info = info._replace(predictions=_raised(info.predictions, powers[:, None]))
        return state._replace(latest=latest, counts=state.counts.at[rows.y].add(rows.mask)), info

    def predictor(state: CalibratedState[State]) -> Predictor:
        return tempered(learner.predictor(state.latest), state)

    return Learner(init, update, predictor)


def tempered(predictor: Predictor, state: CalibratedState[Any]) -> Predictor:
    """With its probabilities raised to the power that this state has found."""
    return Partial(_predict, predictor, _best(state.power_losses))


def _score_in_turn(
    state: CalibratedState[State], rows: Batch, log_probs: Array
) -> tuple[CalibratedState[State], Array]:
    """As if the rows came one at a time. Returns the best power before each, too."""
    labels = rows.mask[:, None] & (rows.y[:, None] == jnp.arange(len(state.counts)))
    counts = state.counts + jnp.cumsum(labels, 0) - labels
    arrivals = jnp.where(counts > 0, state.arrivals, counts.sum(1, keepdims=True)).max(0)
    usable = (labels & jax.vmap(_settled, (0, None))(counts, arrivals)).any(1)
    losses, scored, before = _scored(state, log_probs, _of(rows.y, log_probs), usable)
    return state._replace(power_losses=losses, scored=scored, arrivals=arrivals), _best(before)


def _scored(
    state: CalibratedState[Any], log_probs: Array, of_label: Array, usable: Array
) -> tuple[Array, Array, Array]:
    """The power losses and their count after these rows, and the power losses before each.

    Of n rows, row i has the weight (i / n)⁴, as a later one met a model that is nearer today's.
    """
    usable &= jnp.isfinite(of_label)
    log_probs, of_label = jax.lax.stop_gradient((log_probs, of_label))  # they only choose a power
    numbers = state.scored + jnp.append(0, jnp.cumsum(usable))
    weights = ((jnp.maximum(numbers, 1) / jnp.maximum(numbers[-1], 1)) ** 4)[:, None]
    losses = jnp.vstack([state.power_losses, _losses_by_power(log_probs, of_label, usable)])
    totals = jnp.cumsum(weights * losses, 0) / weights
    return totals[-1], numbers[-1], totals[:-1]


def _losses_by_power(log_probs: Array, of_label: Array, usable: Array) -> Array:
    """(rows, powers). Rows that are not usable get 0, and cost next to nothing."""
    size = min(len(usable), _ROWS_AT_ONCE)
    chosen = true_places(usable, len(usable) + size)

    def block(number: Array, losses: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(chosen, number * size, size)
        most = log_probs[rows].max(1, keepdims=True)
        sums = jnp.exp(_POWERS[:, None] * (log_probs[rows] - most)[:, None]).sum(-1)
        own = jnp.log(sums) + _POWERS * (most - of_label[rows, None])
        return put_rows(losses, own, rows)

    start = jnp.zeros((len(usable), len(_POWERS)))
    return jax.lax.fori_loop(0, -(-usable.sum() // size), block, start)


def _of(y: Array, log_probs: Array) -> Array:
    return log_probs[jnp.arange(len(y)), y]


def _doubted(y: Array, log_probs: Array, counts: Array) -> Array:
    """Each label's log probability, mixed with its best rival's.

    A few rows that were all right would ask for certainty. As in Laplace's rule of succession, a
    share of them count as wrong, and a larger share in a class of very few examples.
    """
    rival = jnp.where(y[:, None] == jnp.arange(len(counts)), -jnp.inf, log_probs).max(1)
    doubt = jnp.maximum(1 / (2 + counts.sum()), 3.0 ** -counts[y])
    return (1 - doubt) * _of(y, log_probs) + doubt * rival


def _settled(counts: Array, arrivals: Array) -> Array:
    """The classes that have had most of a usual class's rows, or are rare and not merely new."""
    total, known = counts.sum(), counts > 0
    return known & ((counts >= 0.75 * total / known.sum()) | (arrivals < total / 2))


def _best(power_losses: Array) -> Array:
    return jnp.asarray(_POWERS)[(power_losses + _PRIOR_LOSS).argmin(-1)]


def _predict(predictor: Any, power: Array, x: Array, task: Any, allowed: Array | None) -> Array:
    return _raised(predictor(x, task, allowed), power)


def _raised(log_probs: Array, power: Array) -> Array:
    return jax.nn.log_softmax(power * log_probs)
