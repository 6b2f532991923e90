"""The paper's DeepCCG-standardHead: DeepCCG's memory under the linear output layer of `er`."""

from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from ccgjax import memory
from ccgjax.base import Batch, Info, Key, Learner, PyTree, require_at_least
from ccgjax.learners.classifier import Classifier, Model
from ccgjax.learners.er import rehearse
from ccgjax.learners.support import embed_slots
from ccgjax.memory.matching import match_means


class StandardHeadState(NamedTuple):
    model: Model
    memory: Batch


def deepccg_standard_head(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_per_class: int = 10,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[StandardHeadState]:
    """Takes the step of `er`, then keeps the examples that preserve each class's mean (Eq. 4)."""
    require_at_least(1, memory_per_class=memory_per_class, replay_size=replay_size)
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> StandardHeadState:
        stored = memory.empty(batch, num_classes * memory_per_class)
        return StandardHeadState(classifier.init(key, batch), stored)

    def update(key: Key, state: StandardHeadState, batch: Batch) -> tuple[StandardHeadState, Info]:
        step_key, store_key = jax.random.split(key)
        stored = state.memory
        model, loss = rehearse(classifier, step_key, state.model, stored, batch, replay_size)

        def embed(params: PyTree, x: Array) -> Array:
            return classifier.embedding.infer(params, model.stats, x)

        params = model.params["net"]
        rivals = stored.mask & (batch.mask & (batch.y == stored.y[:, None])).any(1)
        stored_z = embed_slots(lambda p, at: embed(p, stored.x[at]), params, rivals, len(batch.y))
        z = embed(params, batch.x)
        slots = match_means(store_key, stored, stored_z, batch, z, memory_per_class)
        return StandardHeadState(model, memory.write(stored, batch, slots)), Info(loss)

    return Learner(init, update, lambda state: classifier.predictor(state.model))
