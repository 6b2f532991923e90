"""L2P: each image chooses its prompts from a pool."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import parts
from ccgjax.base import Batch, Info, Key, Learner, PyTree
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.arrays import unit_length
from ccgjax.embedding import Embedding, as_embedding


def l2p(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    pool_size: int = 10,
    top_k: int = 4,
) -> Learner[parts.Weights]:
    r"""L2P: the frozen features q of an image choose the prompts whose keys are nearest.

    $$\ell(D) - \operatorname{mean}_D \sum_{i \text{ chosen}} \cos(k_i, q)$$

    A linear layer reads the mean output of the chosen prompts. It stores no example.

    Paper: Wang et al., "Learning to Prompt for Continual Learning" (2022).

    Departures: the cross-entropy is among the batch's classes, where the authors' is among the
    task's, and the optimiser never restarts, so that it needs no task boundaries. Each image makes
    its own choice, where their code takes a vote of the batch, in testing too.

    Args:
        net: `nets.adapted(backbone, "prompt")`. Its `adapter_size` is each prompt's length.
        optimiser: any Optax transformation. The authors use Adam, and clip gradients at 1.
        num_classes: how many classes there is room for.
        pool_size: how many prompts there are.
        top_k: how many of them an image takes.

    Examples:
        >>> net = ccgjax.nets.adapted("vit-base-21k", "prompt")  # doctest: +SKIP
        >>> learner = ccgjax.l2p(net, optax.adam(0.005), num_classes=100)  # doctest: +SKIP
    """
    require_at_least(1, top_k=top_k)
    require_at_least(top_k, pool_size=pool_size)
    model = parts.Classifier(_pooled(as_embedding(net), pool_size, top_k), optimiser, num_classes)

    def update(key: Key, weights: parts.Weights, batch: Batch) -> tuple[parts.Weights, Info]:
        found = model.gradient(key, weights, batch, loss=parts.among_own_classes)

        def mismatch(params: PyTree) -> Array:
            return -(unit_length(params["net"]["keys"]) * found.weights.stats["queries"]).sum()

        value, grads = jax.value_and_grad(mismatch)(weights.params)
        loss, grads = found.loss + value, jax.tree.map(jnp.add, found.grads, grads)
        return model.descend(found.weights, grads, loss), Info(loss)

    return Learner(model.init, update, model.predictor)


def _pooled(net: Embedding, pool_size: int, top_k: int) -> Embedding:
    """Its stats hold each key's share of the last batch's queries, which the key is drawn to."""

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = net.init(key, x)
        if not (isinstance(params, dict) and params.keys() == {"prompts"}):
            raise InputError('l2p needs a network with prompts: nets.adapted(backbone, "prompt")')
        key, own = jax.random.split(key)
        pool = jax.vmap(lambda key: net.init(key, x)[0])(jax.random.split(own, pool_size))
        keys = 0.01 * jax.random.uniform(key, (pool_size, params["prompts"].shape[-1]))
        return {**pool, "keys": keys}, {"net": stats, "queries": jnp.zeros_like(keys)}

    def apply(
        params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree]:
        queries = unit_length(net.apply({}, stats["net"], x, mask, key, train)[0])
        _, chosen = jax.lax.top_k(queries @ unit_length(params["keys"]).T, top_k)
        prompts = jax.lax.collapse(params["prompts"][chosen], 1, 3)
        z, _ = net.apply({"prompts": prompts}, stats["net"], x, mask, key, train)
        shares = jax.nn.one_hot(chosen, pool_size).sum(1).T * mask / jnp.maximum(mask.sum(), 1)
        return z, stats | {"queries": shares @ queries} if train else stats

    return Embedding(init, apply)
