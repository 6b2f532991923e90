"""DeepCCG with a learnt prior, so that training need not embed the memory. This project's own."""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree
from ccgjax.bayes import Moments, gaussian, merge, moments
from ccgjax.checks import (
    is_on,
    require_at_least,
    require_not_negative,
    require_one_of,
    require_share,
    require_static,
)
from ccgjax.common.arrays import matmul, unit_length
from ccgjax.common.kinds import require_batch, require_optimiser
from ccgjax.embedding import as_embedding
from ccgjax.learners.er_ace import asymmetric_loss
from ccgjax.parts.wrappers import moving_average

_VARIANCE = 0.1  # of each class, about a mean on the unit sphere
_TEMPERATURE = 4
_SETTLING_STEPS, _CHUNK = 30, 50


class PlusState(NamedTuple):
    params: PyTree  # the network's, and the prior means
    stats: PyTree
    opt_state: PyTree
    average: PyTree  # of the params
    memory: Batch
    seen: Array
    steps: Array
    examples: Array  # how many so far
    queue: Batch | None = None  # the latest examples


def deepccg_plus(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 20,
    prior_weight: float = 10.0,
    distillation: float = 1.0,
    decay: float = 0.995,
    recent: float = 0.0,
    loss: Literal["asymmetric", "adjusted"] = "asymmetric",
    similarity: Literal["distance", "product", "normalised"] = "distance",
) -> Learner[PlusState]:
    r"""DeepCCG with a learnt prior on each class's mean, so that a step need not embed the memory.

    The features are standardised and scaled to length 1. Each class has a learnt unit vector $m_c$:

    $$\mu_c \sim N(m_c, vI / \kappa), \qquad z \mid y = c \sim N(\mu_c, vI), \qquad v = 0.1$$

    Training fits the embedding and the prior means to the batch and a replay set. Prediction
    conditions that prior on the whole memory, embedded afresh, and applies DeepCCG's Eq. 2.

    Paper: none; it is this project's own. It departs from `deepccg` in that prior, a reservoir,
    a loss that allows for the stream's imbalance, and distillation from averaged weights.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation. `ccgjax.muon()` suits it.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        prior_weight: κ, how many stored examples a prior mean counts as.
        distillation: the weight of matching the predictions of the averaged weights.
        decay: of that average, which also makes the predictions.
        recent: the share of the memory that is a queue of the latest examples. Half of the replay
            comes from it, so that each example is learnt from several times before it is dropped.
        loss: asymmetric is that of `er_ace`. Adjusted adds to each class's logit the log of its
            frequency in training, so that all classes can compete.
        similarity: of z and a posterior mean, in prediction. Distance is Eq. 2, and product is the
            logit that training uses. It marks down classes whose stored examples are spread out.
            Normalised also marks down a class that stored examples of other classes resemble.

    Examples:
        >>> net, optimiser = ccgjax.nets.MLP(), ccgjax.muon()
        >>> learner = ccgjax.deepccg_plus(net, optimiser, num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, num_classes=num_classes, memory_size=memory_size, replay_size=replay_size)
    require_not_negative(prior_weight=prior_weight, distillation=distillation)
    require_static(recent=recent)
    require_share("[)", decay=decay, recent=recent)
    require_one_of("loss", loss, ["asymmetric", "adjusted"])
    require_one_of("similarity", similarity, ["distance", "product", "normalised"])
    require_optimiser(optimiser=optimiser)
    embedding, queue_size = as_embedding(net), int(recent * memory_size)
    from_queue = min(replay_size // 2, queue_size)

    def init(key: Key, batch: Batch) -> PlusState:
        require_batch(batch=batch)
        net_key, prior_key = jax.random.split(key)
        net, stats = embedding.init(net_key, batch.x)
        size = jax.eval_shape(embedding.infer, net, stats, batch.x).shape[1:]
        keys = jax.vmap(jax.random.fold_in, (None, 0))(prior_key, jnp.arange(num_classes))
        # Small, so that a new class's first gradients set its direction.
        params = {"net": net, "prior": 0.01 * jax.vmap(lambda k: jax.random.normal(k, size))(keys)}
        stored, seen = memory.empty(batch, memory_size - queue_size), jnp.zeros(num_classes, bool)
        queue, zero = memory.empty(batch, queue_size) if queue_size else None, jnp.int32(0)
        opt_state = optimiser.init(params)
        return PlusState(params, stats, opt_state, params, stored, seen, zero, zero, queue)

    def update(key: Key, state: PlusState, batch: Batch) -> tuple[PlusState, Info]:
        replay_key, net_key, store_key = jax.random.split(key, 3)
        replayed = memory.draw(replay_key, state.memory, replay_size - from_queue)
        queue = state.queue
        again = queue and memory.draw(jax.random.fold_in(replay_key, 1), queue, from_queue)
        rows = memory.join(replayed, again, batch)._replace(allowed=None)  # no task labels
        seen = state.seen.at[rows.y].max(rows.mask)

        def outputs(params: PyTree) -> tuple[parts.Outputs, PyTree]:
            h, stats = embedding.apply(params["net"], state.stats, rows.x, rows.mask, net_key, True)
            z = _on_sphere(h, *_mean_and_variance(h, rows.mask))
            logits = z @ unit_length(params["prior"]).T / _VARIANCE  # Eq. 2, as all have length 1
            return parts.Outputs(rows, z, logits, seen), stats

        def objective(params: PyTree) -> tuple[Array, PyTree]:
            student, stats = outputs(params)
            old, new = student.split(len(replayed.y), len(rows.y) - len(replayed.y))
            if loss == "adjusted":
                value = adjusted_loss(old, new, state.memory, memory.join(batch, queue))
            else:
                value = asymmetric_loss(old, new)
            if is_on(distillation):
                target = outputs(state.average)[0].logits
                gaps = parts.softened_kl(target, student.logits, seen, _TEMPERATURE)
                value += distillation * student.mean(gaps)
            return value, stats

        (value, stats), grads = jax.value_and_grad(objective, has_aux=True)(state.params)
        state = parts.descend(optimiser, state._replace(stats=stats, seen=seen), grads, value)
        state = state._replace(
            average=moving_average(state.average, state.params, decay, state.steps),
            steps=state.steps + 1,
            queue=queue and memory.enqueue(queue, batch),
        )
        return memory.remember(store_key, state, batch), Info(value)

    def settled_stats(state: PlusState) -> PyTree:
        """Batch statistics for the averaged weights, on all classes and not just the latest."""

        def step(i: Array, stats: PyTree) -> PyTree:
            draw_key, net_key = jax.random.split(jax.random.key(i))
            x, _, mask = memory.draw(draw_key, state.memory, _CHUNK)[:3]
            return embedding.apply(state.average["net"], stats, x, mask, net_key, True)[1]

        if not jax.tree.leaves(state.stats):
            return state.stats
        steps = _SETTLING_STEPS * state.memory.mask.any()
        return parts.bounded_loop(steps, _SETTLING_STEPS, step, state.stats)

    def scores(fitted: PyTree, h: Array, task: Any, allowed: Any) -> Array:
        standardisation, posterior, offsets = fitted
        z = _on_sphere(h, *standardisation)
        if similarity == "distance":
            return gaussian.scores(posterior, z, _VARIANCE)
        return _products(z, posterior) - offsets

    def predictor(state: PlusState) -> Predictor:
        stored, net, stats = state.memory, state.average["net"], settled_stats(state)
        h = parts.embed_memory(partial(embedding.infer, net, stats), stored.x, stored.mask, _CHUNK)
        standardisation = _mean_and_variance(h, stored.mask)
        z = _on_sphere(h, *standardisation)
        prior = Moments(prior_weight * state.seen, unit_length(state.average["prior"]))
        evidence = moments(z, stored.y, stored.mask, num_classes, "none")
        posterior, offsets = merge(prior, evidence), 0.0
        if similarity == "normalised":
            offsets = log_normalisers(_products(z, posterior), stored)
        features = parts.network_features(embedding, net, stats)
        fitted = Partial(scores, (standardisation, posterior, offsets))
        return parts.StagedPredictor(features, fitted, posterior.counts > 0)

    return Learner(init, update, predictor)


def adjusted_loss(old: parts.Outputs, new: parts.Outputs, *sources: Batch) -> Array:
    """Logit adjustment (Menon et al., 2021), for outputs of rows drawn from those sources.

    By Bayes' rule a class's frequency adds its log to the logit. Adding that in training leaves
    the network to learn the rest, which is what a balanced test asks for.
    """
    counts = [jnp.zeros(len(new.classes)).at[rows.y].add(rows.mask) for rows in sources]
    shift = jnp.log(sum(each / jnp.maximum(each.sum(), 1) for each in counts) + 1e-5)
    return parts.cross_entropy(*(each._replace(logits=each.logits + shift) for each in (old, new)))


def log_normalisers(logits: Array, stored: Batch) -> Array:
    """The log of each class's mean exp(logit), over the stored examples of the other classes.

    Taking it off is an inverted softmax (Smith et al., 2017). A class's own examples are left
    out, as the network knows them by heart. It is zero until two classes are stored.
    """
    others = stored.mask[:, None] & (stored.y[:, None] != jnp.arange(logits.shape[1]))
    log_means = jax.nn.logsumexp(logits, 0, where=others) - jnp.log(others.sum(0))
    return jnp.where(others.any(0).all(), log_means, 0)


def _products(z: Array, posterior: Moments) -> Array:
    return matmul(z, posterior.means.T) / _VARIANCE


def _mean_and_variance(h: Array, mask: Array) -> tuple[Array, Array]:
    def mean(a: Array) -> Array:
        return jnp.where(mask[:, None], a, 0).sum(0) / jnp.maximum(mask.sum(), 1)

    return mean(h), mean(jnp.square(h - mean(h)))


def _on_sphere(h: Array, mean: Array, variance: Array) -> Array:
    return unit_length((h - mean) * jax.lax.rsqrt(variance + 1e-5))
