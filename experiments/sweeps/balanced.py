"""DeepCCG with a reservoir for each class: the places of its selection, filled at random.

One reservoir for all classes differs from selection in two ways, as it also stores more early in
the stream. This differs only in how it chooses.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

import ccgjax
from ccgjax import memory


class State(NamedTuple):
    inner: Any
    counts: Array  # examples so far, by class


def by_class(
    net: Any, optimiser: optax.GradientTransformation, num_classes: int, places: int = 10
) -> ccgjax.Learner[State]:
    sizes = {"num_classes": num_classes, "memory_per_class": places, "embed_size": 2 * places}
    learner = ccgjax.deepccg(net, optimiser, selection="reservoir", **sizes)
    classes = jnp.arange(num_classes)

    def init(key: Array, batch: ccgjax.Batch) -> State:
        return State(learner.init(key, batch), jnp.zeros(num_classes, jnp.int32))

    def update(key: Array, state: State, batch: ccgjax.Batch) -> tuple[State, ccgjax.Info]:
        inner, info = learner.update(key, state.inner, batch)
        members = batch.mask & (batch.y == classes[:, None])
        keys = jax.random.split(jax.random.fold_in(key, 1000), num_classes)
        own = jax.vmap(memory.reservoir, (0, None, 0, 0))(keys, places, state.counts, members)
        slots = jnp.where(own < 0, -1, own + places * classes[:, None]).max(0)
        stored = memory.write(state.inner.memory, batch, slots)
        return State(inner._replace(memory=stored), state.counts + members.sum(1)), info

    return ccgjax.Learner(init, update, lambda state: learner.predictor(state.inner))
