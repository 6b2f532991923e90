"""Embedding part of a memory, a chunk at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.common.loops import bounded_loop
from ccgjax.common.rows import put_rows


def embed_memory(embed: Callable[[Array], Array], x: Array, wanted: Array, chunk: int) -> Array:
    """`embed(x)` in the wanted rows, and zero elsewhere. Its time goes by how many are wanted.

    Args:
        embed: from inputs to vectors, each row independently of the others.
        x: the memory's inputs.
        wanted: a mask over them.
        chunk: how many to embed at once.
    """
    chunks, count = in_chunks(jnp.arange(len(x)), wanted, chunk)
    like = jax.eval_shape(embed, x[chunks[0]])

    def fill(i: Array, table: Array) -> Array:
        return put_rows(table, embed(x[chunks[i]]), chunks[i])

    return bounded_loop(count, len(chunks), fill, jnp.zeros((len(x), like.shape[1]), like.dtype))


def in_chunks(rank: Array, chosen: Array, size: int) -> tuple[Array, Array]:
    """The chosen slots in order of rank, as rows of `size`; and how many rows are in use.

    Spare places hold an index past the end.
    """
    order, size = jnp.lexsort((rank, ~chosen)), min(size, len(chosen))
    order = jnp.where(chosen[order], order, len(order))
    order = jnp.pad(order, (0, -len(order) % size), constant_values=len(order))
    return order.reshape(-1, size), (chosen.sum() + size - 1) // size
