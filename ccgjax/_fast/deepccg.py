"""DeepCCG's gradient, embedding only the stored examples that the loss depends on.

A step scores a few queries against the class means of their tasks, so most of the memory plays no
part in it. The functions here have the signature of `learners.deepccg.plain_gradient`, and leave
the other examples' embeddings at zero.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast.memory import embed_memory, in_chunks
from ccgjax.base import Batch, Key, PyTree
from ccgjax.embedding import Embedding


def chunked_gradient(
    net: Embedding,
    loss: Callable[[Array, Array], Array],
    key: Key,
    state: Any,
    queries: Batch,
    *,
    by_task: bool,
    chunk: int,
) -> tuple[tuple[Array, tuple[PyTree, Array, Array]], PyTree]:
    """A loop of varying length has no reverse gradient, so this one is written out.

    Each round embeds one chunk of the needed examples, and at once pulls the loss's gradient back
    through it. That gradient depends on all the examples of the same task, so those that lie in
    later chunks are embedded beforehand. When each task fills whole chunks, there are none.
    """
    params, x, needs = state.params, state.memory.x, _needs(queries, state.memory, by_task)
    z, through_queries, stats = jax.vjp(
        lambda p: net.apply(p, state.stats, queries.x, queries.mask, key, True),
        params,
        has_aux=True,
    )
    # Ranked by the last query to need them, a task's slots are adjacent. The current task, whose
    # slots may not all be filled yet, comes last and so shifts no other off its chunks.
    last_query = jnp.where(needs, jnp.arange(len(z))[:, None], -1).max(0)
    chunks, count = in_chunks(last_query, needs.any(0), chunk)
    round_of = jnp.zeros(len(x), int).at[chunks].set(jnp.arange(len(chunks))[:, None], mode="drop")
    first_round = jnp.where(needs, round_of, len(chunks)).min(1, keepdims=True)
    early = (needs & (round_of > first_round)).any(0)

    def pull_back(i: Array, carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        table, total = carry
        embedded, vjp = jax.vjp(lambda p: net.infer(p, state.stats, x[chunks[i]]), params)
        table = table.at[chunks[i]].set(embedded, mode="drop")
        (grads,) = vjp(jax.grad(loss, 1)(z, table).at[chunks[i]].get(mode="fill", fill_value=0))
        return table, jax.tree.map(jnp.add, total, grads)

    table = embed_memory(partial(net.infer, params, state.stats), x, early, chunk)
    start = table, jax.tree.map(jnp.zeros_like, params)
    stored_z, grads = jax.lax.fori_loop(0, count, pull_back, start)
    value, z_grad = jax.value_and_grad(loss)(z, stored_z)
    return (value, (stats, z, stored_z)), jax.tree.map(jnp.add, grads, through_queries(z_grad)[0])


def _needs(queries: Batch, stored: Batch, by_task: bool) -> Array:
    """(queries, slots): True where a query's term of the loss may depend on a slot."""
    needs = queries.mask[:, None] & stored.mask
    return (
        needs & queries.allowed[:, stored.y] if by_task and queries.allowed is not None else needs
    )
