"""Making room for classes that were not foreseen."""

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import InputError, PyTree, State


def grow(state: State, larger: State) -> State:
    """Moves all that `state` has learnt into `larger`, a fresh state with more classes or tasks.

    Every learner keeps its classes in index order along some axis, so each array, the
    optimiser's included, is copied into the first corner of its larger twin.
    """
    if jax.tree.structure(state) != jax.tree.structure(larger):
        raise InputError("grow needs two states of the same method, network and optimiser")

    def place(path: PyTree, old: Array, new: Array) -> Array:
        if old.shape == new.shape:
            return old
        if old.ndim != new.ndim or any(a > b for a, b in zip(old.shape, new.shape, strict=True)):
            name = jax.tree_util.keystr(path)
            raise InputError(f"cannot grow state{name} from shape {old.shape} to {new.shape}")
        return jnp.asarray(new).at[tuple(slice(n) for n in old.shape)].set(old)

    return jax.tree.map_with_path(place, state, larger)
