"""Streaming LDA on an embedding that goes on learning."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import bayes, memory, parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree
from ccgjax.checks import require_at_least, require_not_negative, require_one_of, require_positive
from ccgjax.common.arrays import label_losses
from ccgjax.common.kinds import require_batch, require_optimiser
from ccgjax.embedding import as_embedding
from ccgjax.parts.calibration import CalibratedState, tempered
from ccgjax.parts.optimisers import clipped
from ccgjax.parts.statistics import streaming

_CHUNK = 100


class AdaptiveLDAState(NamedTuple):
    params: PyTree
    stats: PyTree
    opt_state: PyTree
    settled: tuple[PyTree, PyTree]  # the params and stats that predict
    lda: CalibratedState[parts.StreamingState]  # of all examples, under the settled network
    memory: Batch
    embeddings: Array  # the memory's, likewise
    examples: Array  # how many so far
    unsettled: Array  # how many rows `params` has learnt since the network last settled

    @property
    def moments(self) -> bayes.Moments:
        return self.lda.latest.moments


def adaptive_lda(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 32,
    drift: Literal["carry", "freeze"] = "carry",
    head: Literal["cosine", "distance"] | bayes.Head = "cosine",
    shrinkage: float | Literal["auto"] = "auto",
    temperature: float = 8.0,
    max_gradient_norm: float = 1.0,
) -> Learner[AdaptiveLDAState]:
    r"""LDA over every example so far, on an embedding that learns under that same head.

    A settled copy of the network embeds each example for the moments, and predicts. The other
    copy steps on the head's cross-entropy, for the batch and for replayed examples. After every
    half a memory's worth of rows, and for each predictor, the settled copy moves halfway to it.
    The stored examples are then embedded again. The moments of all others follow by the ridge
    regression $z' \approx zA + b$ of the stored examples' new embeddings on their old ones:

    $$\mu_c \leftarrow \mu_c A + b, \qquad S \leftarrow A^\top S A$$

    Paper: none. It departs from `lda` in that its features move, and from `deepccg` in that its
    head also counts the examples that were not stored. Its probabilities are `calibrated`.

    Args:
        net: `nets.adapted(backbone)`, or any other embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        drift: carry the moments along for ever; or freeze the network once the memory is full,
            which keeps them exact.
        head: that of `cosine_lda`, which does not drown a class of a few examples; that of `lda`;
            or in Python, any from `bayes.moments_head`.
        shrinkage: of the two named heads, as in `lda`.
        temperature: divides the head's scores in the loss, as they are far too sure.
        max_gradient_norm: clips longer gradients, as they leap at a new class. 0 never does.

    Examples:
        >>> net, key = ccgjax.nets.MLP((8,)), jax.random.key(0)
        >>> learner = ccgjax.adaptive_lda(net, optax.adam(0.001), num_classes=2, memory_size=2)
        >>> batch = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.moments.counts.tolist(), state.memory.mask.sum().item()
        ([2, 1], 2)
    """
    require_at_least(1, num_classes=num_classes, memory_size=memory_size, replay_size=replay_size)
    require_one_of("drift", drift, ["carry", "freeze"])
    require_optimiser(optimiser=optimiser)
    require_positive(temperature=temperature)
    require_not_negative(max_gradient_norm=max_gradient_norm)
    embedding, optimiser = as_embedding(net), clipped(optimiser, max_gradient_norm)
    if isinstance(head, str):
        require_one_of("head", head, ["cosine", "distance"])
        by_distance = bayes.shared_covariance_head(shrinkage, target=None)
        head = bayes.cosine_head(shrinkage) if head == "cosine" else by_distance
    lda = streaming(head, num_classes=num_classes, calibrate=True)

    def moments(z: Array, rows: Batch) -> bayes.Moments:
        return bayes.moments(z, rows.y, rows.mask, num_classes, head.scatter)

    def init(key: Key, batch: Batch) -> AdaptiveLDAState:
        require_batch(batch=batch)
        weights, stored = embedding.init(key, batch.x), memory.empty(batch, memory_size)
        z = jnp.zeros((memory_size, jax.eval_shape(embedding.infer, *weights, batch.x).shape[1]))
        opt_state, zero = optimiser.init(weights[0]), jnp.int32(0)
        blank = lda.init(key, stored._replace(x=z))
        return AdaptiveLDAState(*weights, opt_state, weights, blank, stored, z, zero, zero)

    def step(
        key: Key, state: AdaptiveLDAState, rows: Batch, posterior: Any
    ) -> tuple[AdaptiveLDAState, Array]:
        known = posterior.counts > 0
        counted = rows.mask & known[rows.y]  # a class's first batch has no mean to go by
        # The head's classes are equally likely, but a step's rows lean to the newest.
        log_shares = jnp.log1p(jax.nn.one_hot(rows.y, num_classes).T @ counted)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            z, stats = embedding.apply(params, state.stats, rows.x, rows.mask, key, True)
            scores = head.scores(posterior, z, rows.allowed) / temperature + log_shares
            log_probs = parts.log_softmax_among(scores, known, rows.allowed)
            return label_losses(log_probs, rows.y, counted).sum() / counted.sum().clip(1), stats

        (value, stats), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        return parts.descend(optimiser, state._replace(stats=stats), grads, value), value

    def settle(due: Array, state: AdaptiveLDAState) -> dict[str, Any]:
        settled = optax.incremental_update(state.params, state.settled[0], 0.5), state.stats
        stored, old = state.memory, state.embeddings
        embed = functools.partial(embedding.infer, *settled)
        # It embeds nothing unless it is due, since under vmap both branches of a condition run.
        new = parts.embed_memory(embed, stored.x, stored.mask & due, _CHUNK).astype(old.dtype)
        others = bayes.subtract(state.moments, moments(old, stored))
        others = bayes.carried(others, bayes.drift_of(old, new, stored.mask))
        latest = state.lda.latest.with_moments(bayes.merge(others, moments(new, stored)))
        return {"settled": settled, "lda": state.lda._replace(latest=latest), "embeddings": new}

    def settled_if(due: Array, state: AdaptiveLDAState) -> AdaptiveLDAState:
        # Only what changes goes through the condition, so that `repeated` can drop all of it.
        kept = {name: getattr(state, name) for name in ("settled", "lda", "embeddings")}
        weights = map(jax.tree.leaves, ((state.params, state.stats), state.settled))
        has_moved = jnp.array([(a != b).any() for a, b in zip(*weights, strict=True)]).any()
        changed = jax.lax.cond(due & has_moved, settle, lambda *_: kept, due & has_moved, state)
        return state._replace(**changed, unsettled=jnp.where(due, 0, state.unsettled))

    def is_learning(state: AdaptiveLDAState) -> Array:
        return (state.examples <= memory_size) | (drift == "carry")

    def update(key: Key, state: AdaptiveLDAState, batch: Batch) -> tuple[AdaptiveLDAState, Info]:
        replay_key, net_key, store_key = jax.random.split(key, 3)
        rows = memory.join(batch, memory.draw(replay_key, state.memory, replay_size))
        posterior, new = head.fit(state.moments), memory.first_visits(batch)
        z = embedding.infer(*state.settled, rows.x[: len(batch.y)])
        predictions = lda.predictor(state.lda)(z, None, batch.allowed)
        state = state._replace(lda=lda.update(key, state.lda, new._replace(x=z))[0])
        state = memory.remember(store_key, state, batch, embeddings=z)
        state = state._replace(unsettled=state.unsettled + batch.mask.sum())

        due = 2 * state.unsettled >= memory_size
        if drift == "carry":
            state, loss = step(net_key, state, rows, posterior)
        else:
            learning = is_learning(state)
            due = learning & (due | (state.examples + new.mask.sum() > memory_size))
            idle = state, jnp.zeros(())
            state, loss = jax.lax.cond(
                learning & batch.mask.any(), step, lambda *_: idle, net_key, state, rows, posterior
            )
        return settled_if(due, state), Info(loss, predictions=predictions)

    def predictor(state: AdaptiveLDAState) -> Predictor:
        state = settled_if(is_learning(state) & (state.unsettled > 0), state)
        features = parts.network_features(embedding, *state.settled)
        return tempered(parts.head_predictor(features, head, head.fit(state.moments)), state.lda)

    return Learner(init, update, predictor)
