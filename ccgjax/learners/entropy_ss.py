"""EntropySS: Wiewel and Yang, "Entropy-Based Sample Selection for Online Continual Learning"."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory
from ccgjax.base import Batch, Info, Key, Learner, require_at_least
from ccgjax.learners.classifier import Classifier, Model
from ccgjax.learners.er import rehearse
from ccgjax.memory.spread import spread_out


class EntropySSState(NamedTuple):
    model: Model
    memory: Batch
    distances: Array  # between each pair of stored inputs


def entropy_ss(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[EntropySSState]:
    """Replay from a memory of high entropy: even over the classes, and spread out within each.

    Its time and space grow with the square of `memory_size`. The arguments are those of `er`.
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> EntropySSState:
        stored, distances = memory.empty(batch, memory_size), jnp.zeros((memory_size, memory_size))
        return EntropySSState(classifier.init(key, batch), stored, distances)

    def update(key: Key, state: EntropySSState, batch: Batch) -> tuple[EntropySSState, Info]:
        step_key, store_key = jax.random.split(key)
        model, loss = rehearse(classifier, step_key, state.model, state.memory, batch, replay_size)
        slots, distances = spread_out(store_key, state.memory, state.distances, batch)
        stored = memory.write(state.memory, batch, slots)
        return EntropySSState(model, stored, distances), Info(loss)

    return Learner(init, update, lambda state: classifier.predictor(state.model))
