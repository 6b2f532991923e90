"""DeepCCG's gradient, embedding only the stored examples that the loss depends on.

A step scores a few queries against the class means of their tasks, so most of the memory plays no
part in it. The functions here have the signature of `learners.deepccg.plain_gradient`, but the
embeddings that they return are right only for the examples that were needed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast import backend
from ccgjax._fast.memory import embed_memory, in_chunks
from ccgjax.base import Batch, Key, PyTree
from ccgjax.common.loops import bounded_loop
from ccgjax.common.rows import blank_padding, bytes_of, put_rows
from ccgjax.embedding import Embedding

Loss = Callable[[Array, Array], Array]
Found = tuple[tuple[Array, tuple[PyTree, Array, Array]], PyTree]
# As JAX counts what a backward pass keeps. XLA then fuses about half of it away.
_BACKWARD_PASS_BYTES = 2**33


def fast_gradient(
    net: Embedding,
    loss: Loss,
    key: Key,
    state: Any,
    queries: Batch,
    by_task: bool,
    chunk: int,
    most: int | None,
) -> Found:
    """The faster of the two below. `most` is how many stored examples a step can need, if known."""
    x, arguments = state.memory.x, (net, loss, key, state, queries)
    size = min(most, len(x)) if most and by_task and queries.allowed is not None else len(x)
    room = _rows_that_fit(net, state, chunk)
    if not backend.tuning().cpu_kernels and size <= room:
        return single_pass_gradient(*arguments, by_task=by_task, size=size)
    return chunked_gradient(*arguments, by_task=by_task, chunk=min(chunk, room))


def _rows_that_fit(net: Embedding, state: Any, rows: int) -> int:
    """In one backward pass. Input sizes would mislead, as a backbone enlarges each image."""

    def kept(params: PyTree, x: Array) -> PyTree:
        return jax.tree.leaves(jax.vjp(lambda p: net.infer(p, state.stats, x), params)[1])

    x = state.memory.x[:rows]
    size = bytes_of(jax.eval_shape(kept, state.params, x)) - bytes_of(state.params)
    return max(_BACKWARD_PASS_BYTES * len(x) // max(size, 1), 1)


def single_pass_gradient(
    net: Embedding, loss: Loss, key: Key, state: Any, queries: Batch, by_task: bool, size: int
) -> Found:
    """A loop whose length is data makes an accelerator wait for the host, so this has none.

    If more than `size` stored examples are needed, the loss is NaN, which stops training.
    """
    needed = slots_needed(queries, state.memory, by_task).any(0)
    slots = jnp.argsort(~needed, stable=True)[:size]
    x = state.memory.x[slots]

    def objective(params: PyTree) -> tuple[Array, tuple[PyTree, Array, Array]]:
        if _trains_as_it_infers(net, key, state, queries):
            both, stats = net.infer(params, state.stats, jnp.vstack([queries.x, x])), state.stats
            z, gathered = jnp.split(both, [len(queries.y)])
        else:
            z, stats = net.apply(params, state.stats, queries.x, queries.mask, key, True)
            gathered = net.infer(params, state.stats, x)
        stored_z = jnp.zeros((len(needed), z.shape[1])).at[slots].set(gathered, unique_indices=True)
        return loss(z, stored_z) + jnp.where(needed.sum() > size, jnp.nan, 0), (stats, z, stored_z)

    return jax.value_and_grad(objective, has_aux=True)(state.params)


def chunked_gradient(
    net: Embedding, loss: Loss, key: Key, state: Any, queries: Batch, by_task: bool, chunk: int
) -> Found:
    """The gradient is written out, so that its time goes by how many examples are needed.

    Each round embeds one chunk of the needed examples, and at once pulls the loss's gradient back
    through it. That gradient depends on all the examples of the same task, so those that lie in
    later chunks are embedded beforehand. When each task fills whole chunks, there are none.
    """
    params, x, needs = state.params, state.memory.x, slots_needed(queries, state.memory, by_task)
    z, through_queries, stats = jax.vjp(
        lambda p: net.apply(p, state.stats, queries.x, queries.mask, key, True),
        params,
        has_aux=True,
    )
    # Ranked by the last query to need them, a task's slots are adjacent. The current task, whose
    # slots may not all be filled yet, comes last and so shifts no other off its chunks.
    last_query = jnp.where(needs, jnp.arange(len(z))[:, None], -1).max(0)
    chunks, count = in_chunks(last_query, needs.any(0), chunk)
    rounds = jnp.arange(chunks.size) // chunks.shape[1]
    round_of = put_rows(jnp.zeros(len(x), int), rounds, chunks.ravel())
    first_round = jnp.where(needs, round_of, len(chunks)).min(1, keepdims=True)
    early = (needs & (round_of > first_round)).any(0)

    def pull_back(i: Array, carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        table, total = carry
        slots = jnp.minimum(chunks[i], len(x) - 1)
        embedded, vjp = jax.vjp(lambda p: net.infer(p, state.stats, x[slots]), params)
        table = put_rows(table, embedded, chunks[i])
        (grads,) = vjp(blank_padding(jax.grad(loss, 1)(z, table)[slots], chunks[i] < len(x)))
        return table, jax.tree.map(jnp.add, total, grads)

    table = embed_memory(partial(net.infer, params, state.stats), x, early, chunk)
    start = table, jax.tree.map(jnp.zeros_like, params)
    stored_z, grads = bounded_loop(count, len(chunks), pull_back, start)
    value, z_grad = jax.value_and_grad(loss)(z, stored_z)
    return (value, (stats, z, stored_z)), jax.tree.map(jnp.add, grads, through_queries(z_grad)[0])


def slots_needed(queries: Batch, stored: Batch, by_task: bool) -> Array:
    """(queries, slots): True where a query's term of the loss may depend on a slot."""
    needs = queries.mask[:, None] & stored.mask
    return (
        needs & queries.allowed[:, stored.y] if by_task and queries.allowed is not None else needs
    )


def _trains_as_it_infers(net: Embedding, key: Key, state: Any, rows: Batch) -> bool:
    """False with BatchNorm, dropout or augmentation: the two modes then trace differently."""
    inputs = state.params, state.stats, rows.x, rows.mask, key
    first, second = (jax.make_jaxpr(net.apply, 5)(*inputs, train) for train in (True, False))
    return str(first) == str(second)
