"""DeepCCG: Lee and Storkey, "Deep Class-Conditional Gaussians for Continual Learning" (2022)."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from ccgjax import memory
from ccgjax.base import (
    Batch,
    Info,
    InputError,
    Key,
    Learner,
    Predictor,
    PyTree,
    label_losses,
    require_at_least,
    require_not_negative,
    require_one_of,
)
from ccgjax.bayes import Head, gaussian_head
from ccgjax.embedding import as_embedding
from ccgjax.learners.support import Embed, embed_slots, support_gradient
from ccgjax.memory.matching import match_means

SEARCHES = {"swaps": memory.Search(), "lasso": memory.Search(restarts=1, swaps=0)}


class DeepCCGState(NamedTuple):
    params: PyTree
    stats: PyTree
    opt_state: PyTree
    memory: Batch
    examples: Array  # how many so far


def deepccg(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_per_class: int = 10,
    replay_size: int = 10,
    head: Head | None = None,
    selection: Literal["swaps", "lasso", "reservoir"] | memory.Search = "swaps",
    embed_size: int = 50,
) -> Learner[DeepCCGState]:
    """Learns an embedding in which the means of a few stored examples classify well.

    Each step draws a replay set R from the memory M, and descends (Eq. 3)

        − Σ over (x, y) in batch ∪ R of  log p(y | f_φ(x), the example's task, M ∖ R),

    through the class means too. It then keeps, for each class, the examples that best preserve
    the posterior (Eq. 4). An example whose class has nothing in M ∖ R is left out of the sum.

    Args:
        net: the embedding f_φ, a Linen module or an Embedding.
        optimiser: any Optax transformation. The paper's is `optax.sgd(0.1)`.
        num_classes: how many classes there is room for.
        memory_per_class: stored examples a class, the paper's m.
        replay_size: the size of R, the paper's r.
        head: the Bayesian model on the embedding, by default `gaussian_head()`.
        selection: "lasso" is Eq. 5 as printed. "swaps" adds restarts and exchanges, judged by
            Eq. 4; a `memory.Search` sets their numbers. "reservoir" ignores the embedding.
        embed_size: how many stored examples to embed at once, which affects only speed. The
            fastest on a CPU is the number stored for one task.
    """
    require_at_least(1, num_classes=num_classes, memory_per_class=memory_per_class)
    require_at_least(1, embed_size=embed_size)
    require_at_least(0, replay_size=replay_size)
    if isinstance(selection, memory.Search):
        require_at_least(1, restarts=selection.restarts)
        require_at_least(0, steps=selection.steps, swaps=selection.swaps)
        require_not_negative(rate=selection.rate, penalty=selection.penalty)
    else:
        require_one_of("selection", selection, [*SEARCHES, "reservoir"])
    search = selection if isinstance(selection, memory.Search) else SEARCHES.get(selection)
    embedding, size = as_embedding(net), num_classes * memory_per_class
    if replay_size >= size:
        raise InputError(
            f"replaying {replay_size} of {size} stored examples leaves none for the class means, "
            "so nothing would be learnt; replay fewer, or store more"
        )
    head = head or gaussian_head()

    def embed_stored(state: DeepCCGState) -> Embed:
        # In inference mode, so that an example's embedding does not depend on its chunk.
        return lambda params, slots: embedding.infer(params, state.stats, state.memory.x[slots])

    def init(key: Key, batch: Batch) -> DeepCCGState:
        params, stats = embedding.init(key, batch.x)
        stored = memory.empty(batch, size)
        return DeepCCGState(params, stats, optimiser.init(params), stored, jnp.int32(0))

    def update(key: Key, state: DeepCCGState, batch: Batch) -> tuple[DeepCCGState, Info]:
        replay_key, net_key, store_key = jax.random.split(key, 3)
        stored = state.memory
        replayed = memory.sample_slots(replay_key, stored, replay_size)
        support = stored.mask.at[replayed].set(False)
        queries = memory.join(memory.take(stored, replayed), batch)
        scored = queries.mask & (support & (stored.y == queries.y[:, None])).any(1)

        def loss(z: Array, stored_z: Array) -> Array:  # Eq. 3
            posterior = head.posterior(stored_z, stored.y, support, num_classes)
            log_probs = head.log_predictive(posterior, z, queries.allowed)
            return label_losses(log_probs, queries.y, scored).sum()

        def embed_queries(params: PyTree) -> tuple[Array, PyTree]:
            return embedding.apply(params, state.stats, queries.x, queries.mask, net_key, True)

        # The gradient has two parts: through the class means, and through the queries.
        z, vjp, stats = jax.vjp(embed_queries, state.params, has_aux=True)
        needs = queries.mask[:, None] & stored.mask
        if queries.allowed is not None and not head.couples_classes:
            needs &= queries.allowed[:, stored.y]
        stored_z, grads = support_gradient(
            embed_stored(state), lambda table: loss(z, table), state.params, needs, embed_size
        )
        value, z_grad = jax.value_and_grad(loss)(z, stored_z)
        grads = jax.tree.map(jnp.add, grads, vjp(z_grad)[0])
        updates, opt_state = optimiser.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)

        if search is None:
            slots = memory.reservoir(store_key, size, state.examples, batch.mask)
        else:  # Eq. 4, on the embeddings from before the step, which saves a pass
            rows, every_z = memory.join(stored, batch), jnp.vstack([stored_z, z[len(replayed) :]])
            whole = head.posterior(every_z, rows.y, rows.mask, num_classes)
            stored_z, new_z = jnp.split(head.whiten(whole, every_z), [size])
            slots = match_means(store_key, stored, stored_z, batch, new_z, memory_per_class, search)
        stored, count = memory.write(stored, batch, slots), state.examples + batch.mask.sum()
        return DeepCCGState(params, stats, opt_state, stored, count), Info(value)

    def predict(
        params: PyTree, stats: PyTree, posterior: Any, x: Array, task: Any, allowed: Array | None
    ) -> Array:
        return head.log_predictive(posterior, embedding.infer(params, stats, x), allowed)

    def predictor(state: DeepCCGState) -> Predictor:
        stored = state.memory
        z = embed_slots(embed_stored(state), state.params, stored.mask, embed_size)
        posterior = head.posterior(z, stored.y, stored.mask, num_classes)
        return Partial(predict, state.params, state.stats, posterior)

    return Learner(init, update, predictor)
