"""A-GEM: Chaudhry et al., "Efficient Lifelong Learning with A-GEM" (2019)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.tree_utils import tree_vdot

from ccgjax import memory
from ccgjax.base import Batch, Info, Key, Learner, PyTree, require_at_least
from ccgjax.learners.classifier import Classifier, mean_weights
from ccgjax.learners.er import ERState


def agem(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[ERState]:
    """Steps on the batch's gradient, less any part that opposes that of some stored examples.

    The memory is a reservoir, and is never trained on. The arguments are those of `er`.
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> ERState:
        return ERState(classifier.init(key, batch), memory.empty(batch, memory_size), jnp.int32(0))

    def update(key: Key, state: ERState, batch: Batch) -> tuple[ERState, Info]:
        replay_key, net_key, reference_key, store_key = jax.random.split(key, 4)
        replay = memory.take(state.memory, memory.sample(replay_key, state.memory, replay_size))
        model, loss, grads = classifier.gradient(
            net_key, state.model, batch, mean_weights(batch.mask)
        )
        *_, reference = classifier.gradient(reference_key, model, replay, mean_weights(replay.mask))
        model = classifier.descend(model, project(grads, reference))
        slots = memory.reservoir(store_key, memory_size, state.examples, batch.mask)
        stored = memory.write(state.memory, batch, slots)
        return ERState(model, stored, state.examples + batch.mask.sum()), Info(loss)

    return Learner(init, update, lambda state: classifier.predictor(state.model))


def project(grads: PyTree, reference: PyTree) -> PyTree:
    """The nearest gradient whose inner product with the reference is not negative."""
    opposed = jnp.minimum(tree_vdot(grads, reference), 0)
    share = opposed / jnp.maximum(tree_vdot(reference, reference), 1e-30)
    return jax.tree.map(lambda g, r: g - share * r, grads, reference)
