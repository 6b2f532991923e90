"""Experience replay with a reservoir memory: the DeepCCG paper's ER-reservoir."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory
from ccgjax.base import Batch, Info, Key, Learner, require_at_least
from ccgjax.learners.classifier import Classifier, Model, mean_weights

#: (classifier, key, model, memory, batch, replay size) -> the model after a step, and its loss
Step = Callable[[Classifier, Key, Model, Batch, Batch, int], tuple[Model, Array]]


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
    classifier = Classifier(net, optimiser, num_classes, num_tasks)
    return with_reservoir(classifier, rehearse, memory_size, replay_size)


def rehearse(
    classifier: Classifier, key: Key, model: Model, stored: Batch, batch: Batch, size: int
) -> tuple[Model, Array]:
    """One step on the batch's mean loss plus that of `size` stored examples."""
    replay_key, net_key = jax.random.split(key)
    replay = memory.draw(replay_key, stored, size)
    return classifier.step(net_key, model, memory.join(replay, batch), mean_weights(replay, batch))


def with_reservoir(
    classifier: Classifier, step: Step, memory_size: int, replay_size: int
) -> Learner[ERState]:
    """A learner that takes the given step, and then offers the batch to a reservoir."""
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)

    def init(key: Key, batch: Batch) -> ERState:
        return ERState(classifier.init(key, batch), memory.empty(batch, memory_size), jnp.int32(0))

    def update(key: Key, state: ERState, batch: Batch) -> tuple[ERState, Info]:
        step_key, store_key = jax.random.split(key)
        model, loss = step(classifier, step_key, state.model, state.memory, batch, replay_size)
        slots = memory.reservoir(store_key, memory_size, state.examples, batch.mask)
        stored = memory.write(state.memory, batch, slots)
        return ERState(model, stored, state.examples + batch.mask.sum()), Info(loss)

    return Learner(init, update, lambda state: classifier.predictor(state.model))
