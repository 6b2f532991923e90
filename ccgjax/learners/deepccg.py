"""DeepCCG: Lee and Storkey, "Deep Class-Conditional Gaussians for Continual Learning" (2022)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax._fast import backend
from ccgjax._fast.deepccg import fast_gradient
from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree
from ccgjax.bayes import Head, gaussian_head
from ccgjax.checks import (
    InputError,
    require_at_least,
    require_kind,
    require_not_negative,
    require_one_of,
)
from ccgjax.common.arrays import label_losses
from ccgjax.common.kinds import require_batch, require_optimiser
from ccgjax.embedding import Embedding, as_embedding

SEARCHES = {"swaps": memory.Search(), "lasso": memory.Search(restarts=1, swaps=0)}


class DeepCCGState(NamedTuple):
    params: PyTree
    stats: PyTree
    opt_state: PyTree
    memory: Batch
    examples: Array  # how many so far


Selection = Callable[[Key, DeepCCGState, Batch, Array, Array], Array]


def deepccg_loss(
    z: Array, support_z: Array, *, queries: Batch, support: Batch, head: Head, num_classes: int
) -> Array:
    r"""Eq. 3: how badly the posterior given the support predicts the queries.

    $$-\sum_{(x, y) \in D \cup R} \log p(y \mid f_\phi(x), t_{(x, y)}, M \backslash R)$$

    A query whose class has no example in the support is left out of the sum.

    Args:
        z: the queries' embeddings.
        support_z: the support's.
        queries: the batch D and the replayed examples R.
        support: the rest of the memory.
        head: the Bayesian model on the embedding.
        num_classes: how many classes there is room for.
    """
    posterior = head.posterior(support_z, support.y, support.mask, num_classes)  # Eq. 10
    log_probs = head.log_predictive(posterior, z, queries.allowed)  # Eq. 2
    supported = (support.mask & (support.y == queries.y[:, None])).any(1)
    return label_losses(log_probs, queries.y, queries.mask & supported).sum()


def deepccg_select(
    key: Key,
    state: DeepCCGState,
    batch: Batch,
    z: Array,
    stored_z: Array,
    *,
    head: Head,
    memory_per_class: int,
    search: memory.Search = SEARCHES["swaps"],
) -> Array:
    r"""Eq. 4 and 5: for each class, keeps the examples that best preserve its posterior.

    $$\min_{S \subset D_c \cup M_c,\ |S| = m} \lVert \bar z_{D_c \cup M_c} - \bar z_S \rVert^2$$

    Args:
        key: a random key.
        state: DeepCCG's, with the memory M.
        batch: the new examples D.
        z: their embeddings.
        stored_z: the memory's.
        head: the Bayesian model, which gives the coordinates to match the means in.
        memory_per_class: m.
        search: how to look for S. Eq. 5 relaxes it to weights under an L1 penalty.

    Returns:
        A slot of the memory for each row of the batch, or -1 to drop it.
    """
    rows, every_z = memory.join(state.memory, batch), jnp.vstack([stored_z, z])
    posterior = head.posterior(every_z, rows.y, rows.mask, len(stored_z) // memory_per_class)
    stored_z, z = jnp.split(head.whiten(posterior, every_z), [len(stored_z)])
    match_means = partial(memory.match_means, unroll=backend.tuning().gpu)
    return match_means(key, state.memory, stored_z, batch, z, memory_per_class, search)


def plain_gradient(
    net: Embedding,
    loss: Callable[[Array, Array], Array],
    key: Key,
    state: DeepCCGState,
    queries: Batch,
) -> tuple[tuple[Array, tuple[PyTree, Array, Array]], PyTree]:
    """The loss and its gradient in φ, which flows through the queries and the class means alike."""

    def objective(params: PyTree) -> tuple[Array, tuple[PyTree, Array, Array]]:
        z, stats = net.apply(params, state.stats, queries.x, queries.mask, key, True)
        stored_z = net.infer(params, state.stats, state.memory.x)
        return loss(z, stored_z), (stats, z, stored_z)

    return jax.value_and_grad(objective, has_aux=True)(state.params)


def deepccg(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_per_class: int = 10,
    replay_size: int = 10,
    head: Head | None = None,
    selection: Literal["swaps", "lasso", "reservoir"] | memory.Search | Selection = "swaps",
    embed_size: int | None = 50,
    task_size: int | None = None,
) -> Learner[DeepCCGState]:
    r"""DeepCCG: learns an embedding in which the means of a few stored examples classify well.

    Each class is a unit Gaussian on $z = f_\phi(x)$. Its mean $\bar z_c$ comes from the memory,
    embedded afresh, so the classifier follows the embedding as it moves (Eq. 2):

    $$p(y \mid z, t, M) \propto \exp(-\lVert z - \bar z_y \rVert^2 / 2v), \quad y \in t$$

    A step descends `deepccg_loss`, and then chooses the memory by `deepccg_select`.

    Paper: Lee and Storkey, "Deep Class-Conditional Gaussians for Continual Learning" (2022).

    Departures: the default selection adds restarts and swaps to Eq. 5. It uses the embeddings
    from before the step, which saves a pass.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation. The paper's is `optax.sgd(0.1)`.
        num_classes: how many classes there is room for.
        memory_per_class: stored examples a class, the paper's m.
        replay_size: stored examples replayed at each step.
        head: the Bayesian model on the embedding, by default `bayes.gaussian_head()`.
        selection: how the memory is chosen: `lasso` is Eq. 5 as printed, `swaps` improves on it,
            and `reservoir` is at random.

            In Python it may also be a `memory.Search`, or your own function
            `(key, state, batch, z, stored_z) -> slots`, like `deepccg_select`.
        embed_size: how many stored examples to embed at once, which affects only speed. The
            fastest on a CPU is the number stored for one task. None embeds the whole memory.
        task_size: the most classes that the rows of one batch allow. On an accelerator a step then
            embeds only so much of the memory. A batch that needs more gives a NaN loss.

    Examples:
        >>> net, optimiser = ccgjax.nets.MLP(), optax.sgd(0.01)
        >>> learner = ccgjax.deepccg(net, optimiser, num_classes=2, replay_size=2)
        >>> batch, key = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1]), jax.random.key(0)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, batch.x).argmax(1)
        array([0, 1])
    """
    _check_sizes(num_classes, memory_per_class, replay_size, embed_size)
    net, head = as_embedding(net), head or gaussian_head()
    require_optimiser(optimiser=optimiser)
    require_kind("a bayes.Head", "log_predictive", head=head)
    select = _selection(selection, head, memory_per_class)
    eq_3, gradient = partial(deepccg_loss, head=head, num_classes=num_classes), plain_gradient
    if embed_size is not None:
        by_task = not (head.couples_classes or callable(selection))
        most = None
        if task_size is not None and select is not parts.reservoir_slots:
            require_at_least(1, task_size=task_size)
            most = (replay_size + 1) * task_size * memory_per_class
        gradient = partial(fast_gradient, by_task=by_task, chunk=embed_size, most=most)

    def init(key: Key, batch: Batch) -> DeepCCGState:
        require_batch(batch=batch)
        params, stats = net.init(key, batch.x)
        if select is parts.reservoir_slots:
            stored = memory.empty(batch, num_classes * memory_per_class)
        else:
            stored = memory.empty_by_class(batch, num_classes, memory_per_class)
        return DeepCCGState(params, stats, optimiser.init(params), stored, jnp.int32(0))

    def update(key: Key, state: DeepCCGState, batch: Batch) -> tuple[DeepCCGState, Info]:
        """The paper's Algorithm 2."""
        replay_key, net_key, select_key = jax.random.split(key, 3)
        # Line 4: draw R, and leave M ∖ R to give the class means.
        replayed, support = memory.split(replay_key, state.memory, replay_size)
        queries = memory.join(replayed, batch)
        # Line 5: update the embedding.
        loss = partial(eq_3, queries=queries, support=support)
        (value, (stats, z, stored_z)), grads = gradient(net, loss, net_key, state, queries)
        state = parts.descend(optimiser, state._replace(stats=stats), grads, value)

        # Lines 8 to 14: update the memory.
        def choose(key: Key, state: DeepCCGState, batch: Batch) -> Array:
            return select(key, state, batch, z[replay_size:], stored_z)

        return memory.remember(select_key, state, batch, choose), Info(value)

    def predictor(state: DeepCCGState) -> Predictor:
        stored, embed = state.memory, partial(net.infer, state.params, state.stats)
        z = parts.embed_memory(embed, stored.x, stored.mask, embed_size or len(stored.y))
        posterior = head.posterior(z, stored.y, stored.mask, num_classes)
        features = parts.network_features(net, state.params, state.stats)
        return parts.head_predictor(features, head, posterior)

    return Learner(init, update, predictor)


def _selection(selection: Any, head: Head, memory_per_class: int) -> Selection:
    if callable(selection):
        return selection  # type: ignore[return-value]
    if not isinstance(selection, memory.Search):
        require_one_of("selection", selection, [*SEARCHES, "reservoir"])
        if selection == "reservoir":
            return parts.reservoir_slots
        selection = SEARCHES[selection]
    require_at_least(1, restarts=selection.restarts)
    require_at_least(0, steps=selection.steps, swaps=selection.swaps)
    require_not_negative(rate=selection.rate, penalty=selection.penalty)
    return partial(deepccg_select, head=head, memory_per_class=memory_per_class, search=selection)


def _check_sizes(classes: int, per_class: int, replay_size: int, embed_size: int | None) -> None:
    require_at_least(1, num_classes=classes, memory_per_class=per_class)
    require_at_least(1, embed_size=1 if embed_size is None else embed_size)
    require_at_least(0, replay_size=replay_size)
    if replay_size >= classes * per_class:
        raise InputError(
            f"replaying {replay_size} of {classes * per_class} stored examples leaves none for the "
            "class means, so nothing would be learnt; replay fewer, or store more"
        )
