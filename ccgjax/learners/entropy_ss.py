"""EntropySS: replay from a memory of high entropy."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.checks import require_at_least


class EntropySSState(NamedTuple):
    model: parts.Weights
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
    r"""EntropySS: replay from a memory that is even over the classes, and spread out in each.

    Every example is stored. To make room, a member of a largest class is evicted:

    $$P(\text{evict } i) \propto 1 - d_i / \max_j d_j$$

    where $d_i$ is the distance from its input to the nearest other in its class. Time and space
    grow with the square of `memory_size`.

    Paper: Wiewel and Yang, "Entropy-Based Sample Selection for Online Continual Learning" (2020).
    Our reading of it is second-hand.

    Departures: a class in two tasks counts as two, or the later task would evict the earlier.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> net, optimiser = ccgjax.nets.MLP(), optax.sgd(0.1)
        >>> learner = ccgjax.entropy_ss(net, optimiser, num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> EntropySSState:
        stored, distances = memory.empty(batch, memory_size), jnp.zeros((memory_size, memory_size))
        return EntropySSState(model.init(key, batch), stored, distances)

    def update(key: Key, state: EntropySSState, batch: Batch) -> tuple[EntropySSState, Info]:
        step_key, store_key = jax.random.split(key)
        replay_key, net_key = jax.random.split(step_key)
        replayed = memory.draw(replay_key, state.memory, replay_size)
        weights, loss = model.step(net_key, state.model, replayed, batch)
        batch = memory.first_visits(batch)
        slots, distances = evict_crowded(store_key, state.memory, state.distances, batch)
        stored = memory.write(state.memory, batch, slots)
        return EntropySSState(weights, stored, distances), Info(loss)

    return Learner(init, update, lambda state: model.predictor(state.model))


def evict_crowded(key: Key, stored: Batch, distances: Array, batch: Batch) -> tuple[Array, Array]:
    """A slot for each row, or -1; and the distances between the stored inputs afterwards."""
    size, rows = len(stored.y), memory.join(stored, batch)
    fresh = _distances(rows.x[size:], rows.x)
    distances = jnp.vstack([jnp.hstack([distances, fresh[:, :size].T]), fresh])
    classmates = rows.y[:, None] == rows.y
    if rows.task is not None:
        classmates &= rows.task[:, None] == rows.task
    neighbours = classmates & ~jnp.eye(len(rows.y), dtype=bool)

    def evicted(key: Key, kept: Array) -> Array:
        class_key, member_key = jax.random.split(key)
        sizes = jnp.where(kept, (classmates & kept).sum(1), 0)
        largest = jax.random.categorical(class_key, jnp.where(sizes == sizes.max(), 0, -jnp.inf))
        members = kept & classmates[largest]
        gaps = jnp.where(neighbours & members, distances, jnp.inf).min(1)
        gaps = jnp.where(members & jnp.isfinite(gaps), gaps, 0)
        # The small constant makes the draw uniform when all the gaps are equal.
        weights = 1 - gaps / jnp.maximum(gaps.max(), 1e-30) + 1e-6
        return jax.random.categorical(member_key, jnp.where(members, jnp.log(weights), -jnp.inf))

    def enter(row: Array, kept: Array) -> Array:
        leaves = jnp.arange(len(kept)) == evicted(jax.random.fold_in(key, row), kept)
        full = rows.mask[row] & (kept.sum() == size)
        return (kept & ~(full & leaves)).at[row].set(rows.mask[row])

    kept = jax.lax.fori_loop(size, len(rows.y), enter, rows.mask.at[size:].set(False))
    slots = memory.vacancies(kept[:size], kept[size:])
    source = memory.put(jnp.arange(size), size + jnp.arange(len(slots)), slots)
    return slots, distances[source][:, source]


def _distances(a: Array, b: Array) -> Array:
    a, b = (x.reshape(len(x), -1).astype(jnp.float32) for x in (a, b))
    a, b = a - a[0], b - a[0]  # a common offset would cancel below, and cost precision
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * jnp.matmul(a, b.T, precision="highest")
    return jnp.sqrt(jnp.maximum(squares, 0))
