"""Storing, drawing and joining rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Integer, Real, Shaped

from ccgjax.base import Array, Batch, Key
from ccgjax.checks import InputError
from ccgjax.common.kinds import require_batch
from ccgjax.common.rows import blank_padding, put_rows, row_type


def empty(like: Batch, size: int) -> Batch:
    """A memory of `size` unfilled slots, for rows like those of the given batch."""
    require_batch(batch=like)
    return jax.tree.map(lambda a: jnp.zeros((size, *a.shape[1:]), a.dtype), _storable(like))


def empty_by_class(like: Batch, num_classes: int, per_class: int) -> Batch:
    """An empty memory in which each class owns `per_class` slots, which carry its label."""
    size = num_classes * per_class
    return empty(like, size)._replace(y=jnp.arange(size, dtype=jnp.int32) // per_class)


def take(rows: Batch, indices: Integer[Array, "..."] | Bool[Array, "rows"]) -> Batch:
    """The rows at the given indices."""
    return jax.tree.map(lambda a: jnp.asarray(a)[indices], rows)


def join(first: Batch, second: Batch | None = None, *more: Batch) -> Batch:
    """The batches one after another, with any padding zeroed."""
    batches = [_storable(batch) for batch in (first, second, *more) if batch is not None]
    for batch in batches[1:]:
        _require_alike(first, batch)
    rows = jax.tree.map(lambda *columns: jnp.concatenate(columns), *batches)
    return blank_padding(rows, rows.mask)


def sample_slots(key: Key, memory: Batch, size: int) -> Integer[Array, "drawn"]:
    """Distinct slots, drawn uniformly. Unfilled slots come only after all the filled ones."""
    return _highest(memory, jax.random.uniform(key, memory.mask.shape), size)


def draw(key: Key, memory: Batch, size: int) -> Batch:
    """`size` distinct rows, drawn uniformly. If fewer are stored, the rest are padding."""
    return take(memory, sample_slots(key, memory, size))


def split(key: Key, memory: Batch, size: int) -> tuple[Batch, Batch]:
    """The rows of a `draw`, and the memory with those masked out."""
    slots = sample_slots(key, memory, size)
    return take(memory, slots), memory._replace(mask=jnp.asarray(memory.mask).at[slots].set(False))


def top(rows: Batch, scores: Real[Array, "rows"], size: int) -> Batch:
    """The `size` real rows with the highest scores. If there are fewer, the rest are padding."""
    return take(rows, _highest(rows, scores, size))


def first_visits(batch: Batch) -> Batch:
    """The batch with its revisits masked out, so that an example is offered and counted once."""
    return batch if batch.revisit is None else batch._replace(mask=batch.mask & ~batch.revisit)


def write(memory: Batch, batch: Batch, slots: Integer[Array, "rows"]) -> Batch:
    """Puts row i of the batch in slots[i]. Padding, revisits and rows with slot -1 are left out."""
    _require_alike(memory, batch)
    slots = jnp.where(first_visits(batch).mask, slots, -1)
    return jax.tree.map(lambda old, new: put(old, new, slots), memory, _storable(batch))


def enqueue(queue: Batch, batch: Batch) -> Batch:
    """A memory of the latest rows, newest first, after the batch has pushed out the oldest."""
    rows = join(jax.tree.map(lambda a: a[::-1], batch), queue)
    return top(rows, -jnp.arange(len(rows.y), dtype=float), len(queue.y))


def put(
    column: Shaped[Array, "slots *each"],
    values: Shaped[Array, "..."],
    slots: Integer[Array, "rows"],
) -> Shaped[Array, "slots *each"]:
    """`write` for one more column that is kept beside a memory."""
    return put_rows(column, values, slots)


def vacancies(stays: Bool[Array, "slots"], enters: Bool[Array, "rows"]) -> Integer[Array, "rows"]:
    """For each row that enters, its own slot among those not staying. The other rows get -1."""
    return jnp.where(enters, jnp.argsort(stays, stable=True)[jnp.cumsum(enters) - 1], -1)


def _highest(rows: Batch, scores: Real[Array, "rows"], size: int) -> Integer[Array, "drawn"]:
    return jax.lax.top_k(jnp.where(rows.mask, scores, -jnp.inf), min(size, len(scores)))[1]


def _storable(batch: Batch) -> Batch:
    return batch._replace(progress=None, revisit=None, last_pass=None, ends_task=None)


def _require_alike(first: Batch, second: Batch) -> None:
    # Concatenation would promote uint8 to float in silence, and so change the inputs' scale.
    for name in ("x", "task", "allowed"):
        old, new = (row_type(getattr(batch, name)) for batch in (first, second))
        if old != new:
            raise InputError(
                f"the memory's rows have {name} {old}, but the batch's have {new}. "
                "Give init a batch like those of training"
            )
