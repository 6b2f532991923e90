"""RanPAC in full: an adapter that learns the first task, under the head of `ranpac`."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor
from ccgjax.checks import InputError, require_at_least
from ccgjax.learners.ranpac import ranpac

_ROWS = 48  # a step of the adapter's, as the authors have it


class RanPACState(NamedTuple):
    model: parts.Weights
    head: parts.StreamingState
    memory: Batch  # the first task, until the adapter has learnt it
    examples: Array  # how many so far
    adapted: Array


def ranpac_adapter(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    first_examples: int = 5000,
    first_epochs: int = 20,
    shrinkage: float | Literal["auto"] = "auto",
    random_features: int = 10_000,
) -> Learner[RanPACState]:
    r"""RanPAC: an adapter learns the first task and is frozen, and `ranpac` learns its features.

    $$h = \operatorname{relu}(f_\phi(x) P), \qquad W = (H^\top H + \lambda I)^{-1} H^\top Y$$

    It holds the first task until the second begins. Then φ learns it for several epochs, under a
    cosine layer and a rate that falls as a cosine. The head learns it afresh, and it is dropped.
    It must know where tasks begin: see `data.with_boundaries`.

    Paper: McDonnell et al., "RanPAC: Random Projections and Pre-trained Models for Continual
    Learning" (2023).

    Departures: those of `ranpac`'s head, which is not calibrated here. The score at the end of
    the first task is from before the adapter has learnt. The cosine layer's scale is 10, where
    theirs is learnt. The bottleneck has no biases and no dropout, and a run's crops are milder.

    Args:
        net: `nets.adapted(backbone, "bottleneck")`, or any other embedding.
        optimiser: any Optax transformation. The authors use SGD at 0.01, with momentum.
        num_classes: how many classes there is room for.
        first_examples: a first task that is longer counts as ending after this many.
        first_epochs: the adapter's passes over it.
        shrinkage: as in `ranpac`.
        random_features: the length of h. Time and space grow with its square.

    Examples:
        >>> net, options = ccgjax.nets.MLP(), {"first_examples": 4, "random_features": 20}
        >>> learner = ccgjax.ranpac_adapter(net, optax.sgd(0.01), num_classes=2, **options)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1], progress=0.0)
        >>> state, info = learner.update(key := jax.random.key(0), learner.init(key, batch), batch)
        >>> state.head.counts.tolist(), bool(state.adapted)
        ([1, 1], False)
    """
    require_at_least(1, first_examples=first_examples, first_epochs=first_epochs)
    model = parts.Classifier(net, optimiser, num_classes, head="cosine")
    sizes = {"num_classes": num_classes, "random_features": random_features}
    head = ranpac(**sizes, shrinkage=shrinkage, calibrate=False)

    def embedded(weights: parts.Weights, rows: Batch) -> Batch:
        return rows._replace(x=model.embedding.infer(weights.params["net"], weights.stats, rows.x))

    def init(key: Key, batch: Batch) -> RanPACState:
        weights = model.init(jax.random.fold_in(key, 1), batch)
        blank = head.init(key, embedded(weights, batch))
        stored = memory.empty(batch, first_examples)
        return RanPACState(weights, blank, stored, jnp.int32(0), jnp.zeros((), bool))

    def adapt(key: Key, state: RanPACState, pieces: Array) -> RanPACState:
        def piece(epoch: Array | int, number: Array) -> Batch:
            order = memory.sample_slots(
                jax.random.fold_in(key, epoch), state.memory, first_examples
            )
            rows = memory.take(state.memory, order[places := number * _ROWS + jnp.arange(_ROWS)])
            return memory.join(rows._replace(mask=rows.mask & (places < first_examples)))

        def step(i: Array, old: parts.Weights) -> parts.Weights:
            new, _ = model.step(
                jax.random.fold_in(key, first_epochs + i), old, piece(*divmod(i, pieces))
            )
            rate = (1 + jnp.cos(jnp.pi * (i // pieces) / first_epochs)) / 2
            return new._replace(params=optax.incremental_update(new.params, old.params, rate))

        def relearn(i: Array, learnt: parts.StreamingState) -> parts.StreamingState:
            return head.update(key, learnt, embedded(weights, piece(0, i)))[0]

        most = -(-first_examples // _ROWS)
        weights = parts.bounded_loop(first_epochs * pieces, first_epochs * most, step, state.model)
        blank = state.head.with_moments(jax.tree.map(jnp.zeros_like, state.head.moments))
        learnt = parts.bounded_loop(pieces, most, relearn, blank)
        emptied = jax.tree.map(jnp.zeros_like, state.memory)
        return RanPACState(weights, learnt, emptied, state.examples, jnp.ones((), bool))

    def update(key: Key, state: RanPACState, batch: Batch) -> tuple[RanPACState, Info]:
        if batch.progress is None:
            raise InputError("ranpac_adapter must know where tasks begin: see data.with_boundaries")
        begins = (batch.mask & (batch.progress == 0)).any()
        batch = memory.first_visits(batch)
        full = state.examples + batch.mask.sum() > first_examples
        due = ~state.adapted & (state.examples > 0) & (begins | full)
        # No pieces unless it is due, since under vmap both branches run.
        pieces = due * -(-state.memory.mask.sum() // _ROWS)
        state = jax.lax.cond(due, adapt, lambda *_: state, key, state, pieces)
        learnt, info = head.update(key, state.head, embedded(state.model, batch))
        kept = batch._replace(mask=batch.mask & ~state.adapted)
        return memory.remember(key, state._replace(head=learnt), kept), info

    def predictor(state: RanPACState) -> Predictor:
        fitted: Any = head.predictor(state.head)
        features = model.predictor(state.model).features
        return parts.StagedPredictor(features, fitted.scores, fitted.known)

    return Learner(init, update, predictor)
