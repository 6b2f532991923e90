"""Experience replay with a reservoir memory: the DeepCCG paper's ER-reservoir."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory
from ccgjax.base import Batch, Info, Key, Learner, require_at_least
from ccgjax.learners.classifier import Classifier, Model, mean_weights


class ERState(NamedTuple):
    model: Model
    memory: Batch
    examples: Array  # how many so far


def er(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[ERState]:
    """Steps on the batch's mean loss plus that of `replay_size` stored examples, then stores.

    The other arguments are those of `sgd`.
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> ERState:
        return ERState(classifier.init(key, batch), memory.empty(batch, memory_size), jnp.int32(0))

    def update(key: Key, state: ERState, batch: Batch) -> tuple[ERState, Info]:
        step_key, store_key = jax.random.split(key)
        model, loss = rehearse(classifier, step_key, state.model, state.memory, batch, replay_size)
        slots = memory.reservoir(store_key, memory_size, state.examples, batch.mask)
        stored = memory.write(state.memory, batch, slots)
        return ERState(model, stored, state.examples + batch.mask.sum()), Info(loss)

    return Learner(init, update, lambda state: classifier.predictor(state.model))


def rehearse(
    classifier: Classifier, key: Key, model: Model, stored: Batch, batch: Batch, size: int
) -> tuple[Model, Array]:
    """One step on the batch's mean loss plus that of `size` stored examples."""
    replay_key, net_key = jax.random.split(key)
    replay = memory.take(stored, memory.sample(replay_key, stored, size))
    weights = jnp.concatenate([mean_weights(replay.mask), mean_weights(batch.mask)])
    return classifier.step(net_key, model, memory.join(replay, batch), weights)
