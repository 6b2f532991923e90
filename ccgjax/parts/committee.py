"""A committee of learners, each weighted by how well it predicted rows before it learnt them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ccgjax._fast.kernels import kernel
from ccgjax.base import Batch, Info, Key, Learner, Predictor
from ccgjax.checks import InputError, require_not_negative
from ccgjax.common.arrays import label_losses, log_softmax_among
from ccgjax.common.kinds import require_learners
from ccgjax.common.rows import blank_padding
from ccgjax.memory.store import first_visits
from ccgjax.parts.wrapping import classes_so_far, common_classes, predicted, predicting_first

_FLOOR = -7.0  # of a log probability, so that no member can veto a class
_LARGEST_KERNEL = 2048  # opinions times classes. XLA gives larger sums to a library, and then fails
_LEAST_WEIGHT = 0.005  # so that the members still break ties


class CommitteeState(NamedTuple):
    members: tuple[Any, ...]  # each learner's state
    weights: Array
    squares: Array  # of each weight's gradients so far, for Adagrad
    seen: Array


def committee(
    learners: Sequence[Learner[Any]], rate: float = 0.2, limits: Sequence[float] | None = None
) -> Learner[CommitteeState]:
    r"""Trains several learners side by side, and pools their predictions.

    $$p(y \mid x) \propto \prod_m q_m(y \mid x)^{w_m}$$

    Each predicts a row before it learns it, and the weights then take a step of Adagrad on the log
    loss of the pool. They need not sum to 1, so they calibrate it too. A row that is marked
    `revisit` is learnt, but moves no weight. The state's `weights` are in the order of `learners`.

    Args:
        learners: any learners, with room for the same classes. One may give several opinions,
            as (rows, opinions, classes), and then each has a weight.
        rate: Adagrad's.
        limits: the most that each weight may be. By default there is none.

    Examples:
        >>> members = [ccgjax.lda(num_classes=2), ccgjax.forest(num_classes=2, trees=2, depth=2)]
        >>> learner, key = ccgjax.committee(members), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[-1.0], [1.0]] * 20, [0, 1] * 20)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, [[-1.0], [1.0]]).argmax(1).tolist()
        [0, 1]
    """
    require_learners("a committee", learners)
    require_not_negative(rate=rate)
    updates = [predicting_first(learner).update for learner in learners]

    def init(key: Key, batch: Batch) -> CommitteeState:
        keys = jax.random.split(key, len(learners))
        members = tuple(each.init(own, batch) for each, own in zip(learners, keys, strict=True))
        seen = jnp.zeros(common_classes(learners, members, batch), bool)
        pairs = list(zip(learners, members, strict=True))
        count = jax.eval_shape(lambda: _stacked([predicted(*p, batch) for p in pairs])).shape[1]
        if limits is not None and jnp.array(limits).shape != (count,):
            raise InputError(f"limits needs one number for each of the {count} weights")
        return CommitteeState(members, jnp.ones(count) / count, jnp.ones(count), seen)

    def weigh(rate: Any, most: Any, carry: Any, row: tuple[Array, ...]) -> tuple[Any, Array]:
        (weights, squares), (opinions, label, rivals) = carry, row
        logits = _pooled(weights, opinions)
        errors = jax.nn.softmax(jnp.where(rivals, logits, -1e30)) - label
        gradient = jnp.where((label & rivals).any(), (opinions * errors).sum(1), 0)
        squares += jnp.square(gradient)
        weights = jnp.clip(weights - rate * gradient / jnp.sqrt(squares), _LEAST_WEIGHT, most)
        return (weights, squares), logits

    def weigh_rows(carry: Any, rows: Any, rate: Any, limits: Any) -> tuple[Any, Array]:
        most = None if limits is None else jnp.array(limits, jnp.float32)
        return jax.lax.scan(functools.partial(weigh, rate, most), carry, rows)

    def update(key: Key, state: CommitteeState, batch: Batch) -> tuple[CommitteeState, Info]:
        batch, keys = blank_padding(batch, batch.mask), jax.random.split(key, len(learners))
        each = zip(updates, keys, state.members, strict=True)
        members, infos = zip(*(step(own, old, batch) for step, own, old in each), strict=True)

        earlier, seen = classes_so_far(state.seen, batch)
        labels = first_visits(batch).mask[:, None] & jax.nn.one_hot(
            batch.y, len(seen.T), dtype=bool
        )
        rivals = earlier if batch.allowed is None else earlier & batch.allowed
        rows = _stacked([info.predictions for info in infos]), labels, rivals
        fuse = kernel if rows[0][0].size <= _LARGEST_KERNEL else functools.partial
        weigh_each = fuse(weigh_rows, rate=rate, limits=limits)
        (weights, squares), logits = weigh_each((state.weights, state.squares), rows)

        predictions = log_softmax_among(logits, earlier, batch.allowed)
        judged = (labels & rivals).any(1)
        loss = label_losses(predictions, batch.y, judged).sum() / jnp.maximum(judged.sum(), 1)
        return CommitteeState(members, weights, squares, seen[-1]), Info(loss, {}, predictions)

    def predictor(state: CommitteeState) -> Predictor:
        each = [one.predictor(own) for one, own in zip(learners, state.members, strict=True)]
        return Partial(_predict, each, state.weights, state.seen)

    return Learner(init, update, predictor)


def _predict(members: Any, weights: Array, seen: Array, x: Array, task: Any, allowed: Any) -> Array:
    opinions = _stacked([member(x, task, allowed) for member in members])
    return log_softmax_among(_pooled(weights, opinions), seen, allowed)


def _pooled(weights: Array, opinions: Array) -> Array:
    return (weights[:, None] * opinions).sum(-2)


def _stacked(predictions: Sequence[Array]) -> Array:
    """(rows, opinions, classes)."""
    each = [a.reshape(len(a), -1, a.shape[-1]) for a in predictions]
    return jnp.logaddexp(jnp.concatenate(each, 1), _FLOOR)
