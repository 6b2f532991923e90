"""DeepCCG with a reservoir for each class: the places of its selection, filled at random.

One reservoir for all classes differs from selection in two ways, as it also stores more early in
the stream. This differs only in how it chooses.
"""

import functools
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
    build = functools.partial(ccgjax.deepccg, ccgjax.as_embedding(net), optimiser, **sizes)
    classes = jnp.arange(num_classes)

    def init(key: Array, batch: ccgjax.Batch) -> State:
        return State(build().init(key, batch), jnp.zeros(num_classes, jnp.int32))

    def update(key: Array, state: State, batch: ccgjax.Batch) -> tuple[State, ccgjax.Info]:
        members = batch.mask & (batch.y == classes[:, None])

        def select(*_: Any) -> Array:
            keys = jax.random.split(jax.random.fold_in(key, 1000), num_classes)
            own = jax.vmap(memory.reservoir, (0, None, 0, 0))(keys, places, state.counts, members)
            return jnp.where(own < 0, -1, own + places * classes[:, None]).max(0)

        inner, info = build(selection=select).update(key, state.inner, batch)
        return State(inner, state.counts + members.sum(1)), info

    return ccgjax.Learner(init, update, lambda state: build().predictor(state.inner))
