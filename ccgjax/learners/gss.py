"""Greedy GSS: Aljundi et al., "Gradient Based Sample Selection" (2019), Algorithm 2."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory
from ccgjax.base import HIGHEST, Batch, Info, Key, Learner, PyTree, require_at_least
from ccgjax.learners.classifier import Classifier, Model, mean_weights
from ccgjax.learners.er import rehearse
from ccgjax.memory.scored import displace


class GSSState(NamedTuple):
    model: Model
    memory: Batch
    scores: Array  # each stored example's, from when it arrived


def gss(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    subsets: int = 10,
    num_tasks: int | None = None,
) -> Learner[GSSState]:
    """Replay from a memory of examples whose gradients point in different directions.

    After the step of `er`, an example scores 1 plus the largest cosine between its gradient and
    those of `subsets` random draws of `replay_size` stored examples. Low scores displace high ones.
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size, subsets=subsets)
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> GSSState:
        stored = memory.empty(batch, memory_size)
        return GSSState(classifier.init(key, batch), stored, jnp.zeros(memory_size))

    def update(key: Key, state: GSSState, batch: Batch) -> tuple[GSSState, Info]:
        step_key, subset_key, store_key = jax.random.split(key, 3)
        model, loss = rehearse(classifier, step_key, state.model, state.memory, batch, replay_size)

        def subset_gradient(key: Key) -> PyTree:
            rows = memory.draw(key, state.memory, replay_size)
            return classifier.gradient(None, model, rows, mean_weights(rows))[2]

        old = jax.lax.map(subset_gradient, jax.random.split(subset_key, subsets))
        scores = 1 + cosines(classifier.row_gradients(model, batch), old).max(1)
        slots = displace(store_key, state.memory, state.scores, batch, scores)
        scores = memory.put(state.scores, scores, slots)
        return GSSState(model, memory.write(state.memory, batch, slots), scores), Info(loss)

    return Learner(init, update, lambda state: classifier.predictor(state.model))


def cosines(first: PyTree, second: PyTree) -> Array:
    """Between two stacks of gradients, (first's length, second's). A zero gradient gives 0."""
    a, b = ([g.reshape(len(g), -1) for g in jax.tree.leaves(stack)] for stack in (first, second))
    dots = sum(jnp.matmul(g, h.T, precision=HIGHEST) for g, h in zip(a, b, strict=True))
    down, across = (jnp.sqrt(sum(jnp.square(g).sum(1) for g in stack)) for stack in (a, b))
    return jnp.clip(dots / jnp.maximum(down[:, None] * across, 1e-30), -1, 1)
