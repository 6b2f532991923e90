"""A replay learner whose loss, retrieval and storage can each be replaced."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax import memory
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.checks import require_at_least, require_kind
from ccgjax.memory.sampling import reservoir_slots
from ccgjax.parts.classifier import Classifier, Outputs, Weights, cross_entropy


class ReplayState(NamedTuple):
    """The state of a `replay` learner.

    Attributes:
        model: the classifier's weights.
        memory: the stored examples. Its mask marks the filled slots.
        examples: how many it has learnt so far.
    """

    model: Weights
    memory: Batch
    examples: Array


def replay(
    model: Classifier,
    memory_size: int,
    replay_size: int = 10,
    *,
    loss: Callable[[Outputs, Outputs], Any] = cross_entropy,
    retrieve: Callable[[Key, ReplayState, Batch], Batch] | None = None,
    store: Callable[[Key, ReplayState, Batch], Array] = reservoir_slots,
) -> Learner[ReplayState]:
    """Retrieves some stored examples, steps on them and the batch together, and then stores.

    With its defaults this is `ccgjax.er`.

    Args:
        model: the classifier to train.
        memory_size: how many examples to store.
        replay_size: how many the default retrieval draws, uniformly.
        loss: `(replayed, new) -> scalar`, given the Outputs of both. To report metrics, it returns
            `(scalar, {name: value})`.
        retrieve: `(key, state, batch) -> rows` to replay.
        store: `(key, state, batch) -> slots`, one for each row, with -1 to drop it. The state has
            the weights from after the step.

    Examples:
        A memory of the latest examples:

        >>> def latest(key, state, batch):
        ...     return (state.examples + jnp.cumsum(batch.mask) - 1) % 50
        >>> model = ccgjax.parts.Classifier(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=10)
        >>> learner = ccgjax.parts.replay(model, 50, store=latest)
    """
    require_kind("a parts.Classifier", "descend", model=model)
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    retrieve = retrieve or (lambda key, state, _: memory.draw(key, state.memory, replay_size))

    def init(key: Key, batch: Batch) -> ReplayState:
        return ReplayState(model.init(key, batch), memory.empty(batch, memory_size), jnp.int32(0))

    def update(key: Key, state: ReplayState, batch: Batch) -> tuple[ReplayState, Info]:
        step_key, store_key = jax.random.split(key)
        replay_key, net_key = jax.random.split(step_key)
        replayed = retrieve(replay_key, state, batch)
        found = model.gradient(net_key, state.model, replayed, batch, loss=loss)
        state = state._replace(model=model.descend(found.weights, found.grads, found.loss))
        return memory.remember(store_key, state, batch, store), Info(found.loss, found.metrics)

    return Learner(init, update, lambda state: model.predictor(state.model))
