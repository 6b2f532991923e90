"""SCR: replay with a supervised contrastive loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree
from ccgjax.checks import require_at_least, require_positive
from ccgjax.embedding import as_embedding

_PROJECTION = 128


class SCRState(NamedTuple):
    params: PyTree  # the network's, and the projection head's
    stats: PyTree
    opt_state: PyTree
    memory: Batch
    examples: Array  # how many so far


def scr(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 100,
    temperature: float = 0.07,
) -> Learner[SCRState]:
    r"""Supervised contrastive replay: draws together the views of each class.

    The new and replayed images, as they are and in a strong view, are projected to unit vectors u:

    $$-\operatorname{mean}_i \operatorname{mean}_{p \ne i,\ y_p = y_i}
    \log \frac{\exp(u_i \cdot u_p / \tau)}{\sum_{j \ne i} \exp(u_i \cdot u_j / \tau)}$$

    It predicts the nearest class mean of the memory, before the projection.

    Paper: Mai et al., "Supervised Contrastive Replay" (2021).

    Departures: both views go through the network in one pass. A table's two views are the same.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        temperature: of the loss's softmax.

    Examples:
        >>> learner = ccgjax.scr(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, num_classes=num_classes, memory_size=memory_size, replay_size=replay_size)
    require_positive(temperature=temperature)
    embedding = as_embedding(net)

    def init(key: Key, batch: Batch) -> SCRState:
        stored = memory.empty(batch, memory_size)
        net_key, *keys = jax.random.split(key, 3)
        net, stats = embedding.init(net_key, batch.x)
        size = jax.eval_shape(embedding.infer, net, stats, batch.x).shape[1]
        head = [
            (jax.random.uniform(own, (size, n), minval=-1) * size**-0.5, jnp.zeros(n))
            for own, n in zip(keys, (size, _PROJECTION), strict=True)
        ]
        params = {"net": net, "head": head}
        return SCRState(params, stats, optimiser.init(params), stored, jnp.int32(0))

    def update(key: Key, state: SCRState, batch: Batch) -> tuple[SCRState, Info]:
        replay_key, view_key, net_key, store_key = jax.random.split(key, 4)
        rows = memory.join(memory.draw(replay_key, state.memory, replay_size), batch)
        x, y, mask = memory.join(*parts.views(view_key, rows, None, "strong"))[:3]

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            z, stats = embedding.apply(params["net"], state.stats, x, mask, net_key, True)
            (first, bias), (second, offset) = params["head"]
            projected = jax.nn.relu(z @ first + bias) @ second + offset
            return contrastive_loss(projected, y, mask, temperature), stats

        (value, stats), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        state = parts.descend(optimiser, state._replace(stats=stats), grads, value)
        return memory.remember(store_key, state, batch), Info(value)

    def predictor(state: SCRState) -> Predictor:
        net = state.params["net"]
        return parts.nearest_mean(embedding, net, state.stats, state.memory, num_classes)

    return Learner(init, update, predictor)


def contrastive_loss(projected: Array, y: Array, mask: Array, temperature: float) -> Array:
    u = projected * jax.lax.rsqrt(jnp.square(projected).sum(1, keepdims=True) + 1e-12)
    others = mask[:, None] & mask & ~jnp.eye(len(y), dtype=bool)
    log_probs = jax.nn.log_softmax(jnp.where(others, u @ u.T / temperature, -1e9))
    positives = others & (y[:, None] == y)
    each = jnp.where(positives, log_probs, 0).sum(1) / jnp.maximum(positives.sum(1), 1)
    return -each.sum() / jnp.maximum(mask.sum(), 1)
