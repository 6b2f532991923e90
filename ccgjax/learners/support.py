"""Differentiating through a memory's embeddings, when only part of the memory matters.

A DeepCCG step scores a few queries against the class means of their tasks. How many stored
examples that takes varies from step to step, and a loop of varying length has no reverse
gradient. So the loop is written out: each round embeds one chunk of the examples that are
needed, and at once pulls the loss's gradient back through that chunk.

That gradient depends on all the examples of the same task. Those that lie in later chunks are
embedded in a pass beforehand. When each task fills whole chunks, that pass is empty.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import PyTree

#: (params, slots) -> the embeddings of the stored examples in those slots
Embed = Callable[[PyTree, Array], Array]


def _chunks(rank: Array, chosen: Array, size: int) -> tuple[Array, Array]:
    """The chosen slots in order of rank, as rows of `size`; and how many rows are in use.

    Spare places hold an index past the end.
    """
    order = jnp.lexsort((rank, ~chosen))
    order = jnp.where(chosen[order], order, len(order))
    order = jnp.pad(order, (0, -len(order) % size), constant_values=len(order))
    return order.reshape(-1, size), (chosen.sum() + size - 1) // size


def embed_slots(embed: Embed, params: PyTree, chosen: Array, size: int) -> Array:
    """Embeddings for a whole memory: right in the chosen slots, and zero elsewhere."""
    size = min(size, len(chosen))
    chunks, count = _chunks(jnp.arange(len(chosen)), chosen, size)
    like = jax.eval_shape(embed, params, chunks[0])

    def fill(i: Array, table: Array) -> Array:
        return table.at[chunks[i]].set(embed(params, chunks[i]), mode="drop")

    return jax.lax.fori_loop(0, count, fill, jnp.zeros((len(chosen), like.shape[1]), like.dtype))


def support_gradient(
    embed: Embed, loss: Callable[[Array], Array], params: PyTree, needs: Array, size: int
) -> tuple[Array, PyTree]:
    """Returns the memory's embeddings, and the gradient of loss(embeddings) in the params.

    Args:
        embed: embeds stored examples, each independently of the others.
        loss: a sum of one term a query.
        params: the embedding's parameters.
        needs: (queries, slots), True where a query's term may depend on a slot. Slots that no
            query needs are not embedded.
        size: how many examples to embed at once. It affects only speed and memory.
    """
    queries, slots = needs.shape
    size = min(size, slots)
    # Ranked by the last query to need them, a task's slots are adjacent. The current task, whose
    # slots may not all be filled yet, comes last and so shifts no other off its chunks.
    last_query = jnp.where(needs, jnp.arange(queries)[:, None], -1).max(0)
    chunks, count = _chunks(last_query, needs.any(0), size)

    round_of = jnp.zeros(slots, int).at[chunks].set(jnp.arange(len(chunks))[:, None], mode="drop")
    first_round = jnp.where(needs, round_of, len(chunks)).min(1, keepdims=True)
    early = (needs & (round_of > first_round)).any(0)

    def pull_back(i: Array, carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        table, total = carry
        z, vjp = jax.vjp(lambda params: embed(params, chunks[i]), params)
        table = table.at[chunks[i]].set(z, mode="drop")
        (grads,) = vjp(jax.grad(loss)(table).at[chunks[i]].get(mode="fill", fill_value=0))
        return table, jax.tree.map(jnp.add, total, grads)

    start = embed_slots(embed, params, early, size), jax.tree.map(jnp.zeros_like, params)
    return jax.lax.fori_loop(0, count, pull_back, start)
