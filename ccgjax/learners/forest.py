"""The Bayesian online forest as its paper has it: one depth, on inputs of unit size."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr
from jax.tree_util import Partial

from ccgjax._fast import forest as fast_path
from ccgjax._fast.packed import Packed
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.bayes import dirichlet
from ccgjax.bayes import forest as plain_path
from ccgjax.bayes.bagging import draw_repeats
from ccgjax.bayes.forest import Forest, ForestShape
from ccgjax.bayes.trees import Example, Rule
from ccgjax.checks import (
    InputError,
    require_at_least,
    require_number,
    require_one_of,
    require_share,
    require_static,
)
from ccgjax.common.arrays import label_losses, log_softmax_among
from ccgjax.common.kinds import require_batch
from ccgjax.common.rows import blank_padding, flat_floats
from ccgjax.parts.wrapping import classes_so_far, used_rows

LEAVES = {"closed-form": dirichlet.match_moments, "newton": dirichlet.match_log_moments}


class ForestState(NamedTuple):
    forest: Forest | Packed
    seen: Array
    examples: Array  # how many so far
    key: Key  # for bagging

    def widened(self, larger: "ForestState") -> "ForestState":
        """Its nodes cannot take more inputs. A projection adds each new one to the old instead."""
        if self.forest.projection is not None or (fresh := larger.forest.projection) is None:
            return self
        same = jnp.tile(jnp.eye(fresh.shape[-1]), (len(fresh), 1, 1))
        replace: Any = dataclasses.replace if isinstance(self.forest, Packed) else Forest._replace
        return self._replace(forest=replace(self.forest, projection=same))


class Uncertainty(NamedTuple):
    """In nats: the prediction's entropy, and the part of it that is disagreement between trees."""

    entropy: Array
    disagreement: Array


def forest(
    *,
    num_classes: int,
    trees: int = 16,
    depth: int = 8,
    features: int | Literal["auto", "all"] = "auto",
    covariance: Literal["full", "diagonal"] = "full",
    projection: int | None = None,
    bagging: bool = False,
    leaves: Literal["closed-form", "newton"] = "closed-form",
    prior: float = 0.001,
    forgetting: float = 0.0,
    prediction: Literal["posterior", "path"] = "posterior",
    cutoff: float = 0.0,
    fast: bool = True,
) -> Learner[ForestState]:
    """The forest inside `bof`, with nothing around it. Its inputs must be finite, of unit size.

    The other parameters are those of `bof`.

    Args:
        depth: the one depth of its trees.
        fast: False runs the plain statement of the update. The results differ only by rounding.

    Examples:
        >>> learner, key = ccgjax.forest(num_classes=2, trees=2, depth=2), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[-1.0], [1.0]] * 20, [0, 1] * 20)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> info.predictions[-2:].argmax(1).tolist()
        [0, 1]
    """
    _require_size(num_classes, trees, depth, features, projection)
    least = dirichlet.FLOOR
    require_number(f"at least {least}", lambda x: least <= x < math.inf, prior=prior)
    require_static(cutoff=cutoff)
    require_share("[)", forgetting=forgetting, cutoff=cutoff)
    require_one_of("covariance", covariance, ["full", "diagonal"])
    require_one_of("leaves", leaves, LEAVES)
    require_one_of("prediction", prediction, ["posterior", "path"])
    rule, diagonal = Rule(LEAVES[leaves], forgetting, float(cutoff)), covariance == "diagonal"
    path: Any = fast_path if fast else plain_path

    def init(key: Key, batch: Batch) -> ForestState:
        require_batch(batch=batch)
        inputs = math.prod(batch.x.shape[1:])
        if projection is not None and projection > inputs:
            raise InputError(f"projection is {projection}, but the data has only {inputs} features")
        subset = _subset(features, projection or inputs, depth, diagonal, cutoff)
        shape = ForestShape(trees, depth, inputs, num_classes + 1, subset, projection, diagonal)
        planted = plain_path.prior(key, shape, prior)
        planted = fast_path.laid_out(planted, rule.cutoff) if fast else planted
        bagging_key = jax.random.key_data(jax.random.fold_in(key, trees))
        return ForestState(planted, jnp.zeros(num_classes, bool), jnp.int32(0), bagging_key)

    def update(key: Key, state: ForestState, batch: Batch) -> tuple[ForestState, Info]:
        x, y, mask = blank_padding(batch, batch.mask)[:3]
        earlier, seen = classes_so_far(state.seen, batch)
        rows, repeats = Example(flat_floats(x), y + 1, _with_reserve(seen), mask), None
        if bagging:
            numbers = state.examples + jnp.cumsum(mask) - 1
            repeats = draw_repeats(jax.random.wrap_key_data(state.key), numbers, trees)
        learnt, before = path.learn_rows(state.forest, rows, used_rows(mask), repeats, rule)

        logits = jnp.log(jnp.where(mask[:, None] & seen, before[:, 1:], 1))
        losses = label_losses(log_softmax_among(logits, seen, None), y, mask)
        loss = losses.sum() / jnp.maximum(mask.sum(), 1)
        info = Info(loss, predictions=log_softmax_among(logits, earlier, batch.allowed))
        return ForestState(learnt, seen[-1], state.examples + mask.sum(), state.key), info

    def predict(state: ForestState, x: Array, task: Any, allowed: Array | None) -> Array:
        known = _with_reserve(state.seen)
        each = path.predict_each(state.forest, flat_floats(x), known, prediction, rule.cutoff)
        return log_softmax_among(jnp.log(each.mean(0)[:, 1:]), state.seen, allowed)

    return Learner(init, update, lambda state: Partial(predict, state))


def uncertainty(state: ForestState, x: Array) -> Uncertainty:
    """Of the posterior predictive, for each row."""
    cutoff = state.forest.cutoff if isinstance(state.forest, Packed) else 0.0
    known = _with_reserve(state.seen)
    each = fast_path.predict_each(state.forest, flat_floats(x), known, "posterior", cutoff)
    each = jnp.exp(log_softmax_among(jnp.log(each[..., 1:]), state.seen, None))
    entropy = entr(each.mean(0)).sum(-1)
    return Uncertainty(entropy, jnp.maximum(entropy - entr(each).sum(-1).mean(0), 0))


def _subset(features: Any, width: int, depth: int, diagonal: bool, cutoff: float) -> int | None:
    """How many of `width` inputs a node reads, or None for all."""
    usual = 512 if diagonal else max(int(2 ** (9 - depth / 2)), 16)
    if cutoff and not diagonal:  # with the bias and the mean, whole vector registers
        usual = 16 * round(usual / 16) - 2
    most = {"all": width, "auto": usual}[features] if isinstance(features, str) else features
    return int(most) if most < width else None


def _with_reserve(seen: Array) -> Array:
    """Class 0 of the trees stands for those yet to come.

    With one class every leaf would predict 1, so no split would update.
    """
    return jnp.concatenate([jnp.ones((*seen.shape[:-1], 1), bool), seen], -1)


def _require_size(
    num_classes: int, trees: int, depth: int, features: int | str, projection: int | None
) -> None:
    require_at_least(1, num_classes=num_classes, trees=trees, depth=depth)
    if depth > 40:
        raise InputError(f"a tree of depth {depth} has 2**{depth} leaves; choose less --depth")
    if isinstance(features, str):
        require_one_of("features", features, ["auto", "all"])
    else:
        require_at_least(1, features=features)
    if projection is not None:
        require_at_least(1, projection=projection)
