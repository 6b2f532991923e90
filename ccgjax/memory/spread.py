"""EntropySS's selection: even out the classes, and thin each where it is most crowded."""

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import HIGHEST, Batch, Key
from ccgjax.memory.store import join, vacancies


def spread_out(key: Key, memory: Batch, distances: Array, batch: Batch) -> tuple[Array, Array]:
    """A slot for each row, or -1; and the distances between the stored inputs afterwards.

    Rows enter one by one. In a full memory, each evicts an example of a largest class, drawn in
    proportion to 1 − d / max d, where d is the distance to its nearest neighbour in that class.
    A class in two tasks counts as two, or the later task's examples would evict the earlier's.
    """
    size, rows = len(memory.y), join(memory, batch)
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
    slots = vacancies(kept[:size], kept[size:])
    source = jnp.arange(size).at[jnp.where(slots < 0, size, slots)]
    source = source.set(size + jnp.arange(len(slots)), mode="drop")
    return slots, distances[source][:, source]


def _distances(a: Array, b: Array) -> Array:
    a, b = (x.reshape(len(x), -1).astype(jnp.float32) for x in (a, b))
    a, b = a - a[0], b - a[0]  # a common offset would cancel below, and cost precision
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * jnp.matmul(a, b.T, precision=HIGHEST)
    return jnp.sqrt(jnp.maximum(squares, 0))
