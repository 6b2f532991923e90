"""Making room for classes that were not foreseen."""

from typing import Any

import jax
import jax.numpy as jnp

from ccgjax import memory
from ccgjax.base import Batch, PyTree, State
from ccgjax.checks import InputError, is_traced


def grow(state: State, larger: State) -> State:
    """Moves all that `state` has learnt into `larger`, a fresh state with more room.

    That may be for more classes, tasks or stored examples, or for more inputs that were 0 so far.
    Every learner keeps those in index order along some axis, so each array, the optimiser's
    included, is copied into the first corner of its larger twin. Where each class has its own
    slots, its examples move to those. A part of a state that needs more than that has a method
    `widened(larger)`, which is called first.
    """

    def widens(node: Any) -> bool:
        return hasattr(node, "widened")

    (parts, shape), (twins, twin_shape) = (jax.tree.flatten(s, widens) for s in (state, larger))
    if shape == twin_shape:
        pairs = zip(parts, twins, strict=True)
        state = shape.unflatten(a.widened(b) if widens(a) and widens(b) else a for a, b in pairs)
    if jax.tree.structure(state) != jax.tree.structure(larger):
        raise InputError("grow needs two states of the same method, network and optimiser")

    def place(path: PyTree, old: Any, new: Any) -> Any:
        if isinstance(old, Batch):
            return _in_own_slots(jax.tree.map(lambda *pair: place(path, *pair), old, new), new)
        if old.shape == new.shape:
            return old
        if old.ndim != new.ndim or any(a > b for a, b in zip(old.shape, new.shape, strict=True)):
            name = jax.tree_util.keystr(path)
            raise InputError(f"cannot grow state{name} from shape {old.shape} to {new.shape}")
        return jnp.asarray(new).at[tuple(slice(n) for n in old.shape)].set(old)

    return jax.tree.map_with_path(place, state, larger, is_leaf=lambda a: isinstance(a, Batch))


def _in_own_slots(stored: Batch, fresh: Batch) -> Batch:
    """The empty slots of `memory.empty_by_class` carry their owners' labels. Others carry 0."""
    y, owners = jnp.where(stored.mask, stored.y, -1), jnp.asarray(fresh.y)
    order = jnp.argsort(y, stable=True)
    rank = jnp.argsort(order) - jnp.searchsorted(y[order], y)
    slots, by_class = jnp.searchsorted(owners, y) + rank, owners.any() & ~jnp.any(fresh.mask)
    crowded = by_class & (stored.mask & (slots >= jnp.searchsorted(owners, y, "right"))).any()
    if not is_traced(crowded) and crowded:
        raise InputError("cannot grow into a memory that has fewer slots for each class")
    moved = memory.write(fresh, stored, slots)._replace(
        progress=stored.progress, revisit=stored.revisit
    )
    return jax.tree.map(lambda a, b: jnp.where(by_class, a, b), moved, stored)
