"""DER++: Buzzega et al., "Dark Experience for General Continual Learning" (2020)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory
from ccgjax.base import Batch, Info, Key, Learner, require_at_least, require_not_negative
from ccgjax.learners.classifier import Classifier, Model, cross_entropy, mean_weights


class DERState(NamedTuple):
    model: Model
    memory: Batch
    logits: Array  # each stored example's, from when it arrived
    rivals: Array  # the classes that competed then; the other logits were never trained
    examples: Array  # how many so far


def derpp(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    alpha: float = 0.1,
    beta: float = 0.5,
    num_tasks: int | None = None,
) -> Learner[DERState]:
    """Replay of stored logits as well as labels, from two separate draws.

    The loss is the batch's mean cross-entropy, plus `alpha` times the mean squared error of one
    draw's logits, plus `beta` times the other's mean cross-entropy. The rest is as in `er`.
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    require_not_negative(alpha=alpha, beta=beta)
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> DERState:
        model, stored = classifier.init(key, batch), memory.empty(batch, memory_size)
        logits = jnp.zeros((memory_size, num_classes))
        return DERState(model, stored, logits, logits.astype(bool), jnp.int32(0))

    def update(key: Key, state: DERState, batch: Batch) -> tuple[DERState, Info]:
        logit_key, label_key, net_key, store_key = jax.random.split(key, 4)
        at = memory.sample_slots(logit_key, state.memory, replay_size)
        labelled, size = memory.draw(label_key, state.memory, replay_size), len(at)
        rows = memory.join(memory.take(state.memory, at), memory.join(labelled, batch))
        weights = [jnp.zeros(size), beta * mean_weights(labelled), mean_weights(batch)]

        def loss(logits: Array, seen: Array) -> Array:
            errors = jnp.where(state.rivals[at], logits[:size] - state.logits[at], 0)
            dark = jnp.square(errors).sum() / jnp.maximum(state.rivals[at].sum(), 1)
            return alpha * dark + cross_entropy(logits, seen, rows, jnp.concatenate(weights))

        model, value, grads, logits = classifier.differentiate(net_key, state.model, rows, loss)
        slots = memory.reservoir(store_key, memory_size, state.examples, batch.mask)
        rivals = model.seen if batch.allowed is None else model.seen & batch.allowed
        return DERState(
            classifier.descend(model, grads),
            memory.write(state.memory, batch, slots),
            memory.put(state.logits, logits[2 * size :], slots),
            memory.put(state.rivals, rivals, slots),
            state.examples + batch.mask.sum(),
        ), Info(value)

    return Learner(init, update, lambda state: classifier.predictor(state.model))
