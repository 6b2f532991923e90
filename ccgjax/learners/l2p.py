"""L2P: each image chooses its prompts from a pool."""

from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import parts
from ccgjax.base import Batch, Info, Key, Learner, PyTree
from ccgjax.checks import InputError, require_at_least, require_one_of
from ccgjax.common.arrays import unit_length
from ccgjax.embedding import Embedding, as_embedding

Form = Literal["original", "si-blurry", "batch"]


def l2p(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    pool_size: int = 10,
    top_k: int | None = None,
    form: Form | None = None,
) -> Learner[parts.Weights]:
    r"""L2P: the frozen features q of an image choose the prompts whose keys are nearest.

    $$\ell(D) - \operatorname{mean}_D \sum_{i \text{ chosen}} \cos(k_i, q)$$

    A linear layer reads the mean output of the chosen prompts. It stores no example.

    | `form` | Classes in the loss | Who chooses in training | Keys | First values |
    |---|---|---|---|---|
    | "original" | the task's | the batch, by a vote | learn | the layer's 0, the pool's small |
    | "si-blurry" | all seen so far | each image | stay | the pool's from −1 to 1 |
    | "batch" | the batch's | each image | learn | the pool's small |

    Paper: Wang et al., "Learning to Prompt for Continual Learning" (2022). The first form follows
    their code, google-research/l2p. The second follows KHU-AGI/Si-Blurry, whose term for the keys
    never reaches its loss. The third has the loss of `single_prompt`.

    Departures: in testing each image makes its own choice, where the authors' code lets the test
    batch vote. Without task labels, a task's class joins the loss with its first example.
    Si-Blurry's code also adds CutMix.

    Args:
        net: `nets.adapted(backbone, "prompt")`. Its `adapter_size` is each prompt's length.
        optimiser: any Optax transformation. The authors use Adam, clip gradients at 1, and start
            it again at each task, as `parts.restarted` does.
        num_classes: how many classes there is room for.
        pool_size: how many prompts there are.
        top_k: how many of them an image takes (default: 4, but 5 in a run of Si-Blurry's form).
        form: by default the original if batches have task labels or boundaries, else Si-Blurry's.

    Examples:
        >>> net = ccgjax.nets.adapted("vit-base-21k", "prompt")  # doctest: +SKIP
        >>> learner = ccgjax.l2p(net, optax.adam(0.005), num_classes=100)  # doctest: +SKIP
    """
    top_k = 4 if top_k is None else top_k
    require_at_least(1, top_k=top_k)
    require_at_least(top_k, pool_size=pool_size)
    require_one_of("form", form or "original", get_args(Form))
    models = {
        name: parts.Classifier(_pooled(net, pool_size, top_k, name), optimiser, num_classes)
        for name in get_args(Form)
    }

    def form_for(batch: Batch) -> Form:
        has_tasks = batch.allowed is not None or batch.ends_task is not None
        return form or ("original" if has_tasks else "si-blurry")

    def init(key: Key, batch: Batch) -> parts.Weights:
        weights = models[form_for(batch)].init(key, batch)
        if form_for(batch) != "original":
            return weights
        params = weights.params | {"weights": 0 * weights.params["weights"]}
        task = {"task": weights.seen} if batch.allowed is None else {}
        return weights._replace(params=params, stats=weights.stats | task)

    def step(key: Key, weights: parts.Weights, batch: Batch) -> tuple[parts.Weights, Info]:
        model = models[own := form_for(batch)]
        if "task" in weights.stats:  # the classes that this task has had so far
            task = weights.stats["task"].at[batch.y].max(batch.mask)
            weights = weights._replace(stats=weights.stats | {"task": task})

        def among_the_tasks(new: parts.Outputs) -> Array:
            classes = weights.stats.get("task", jnp.ones(num_classes, bool))  # or `allowed` decides
            return parts.cross_entropy(new._replace(classes=classes))

        losses = {"original": among_the_tasks, "batch": parts.among_own_classes}
        found = model.gradient(key, weights, batch, loss=losses.get(own, parts.cross_entropy))

        def mismatch(params: PyTree) -> Array:
            cosines = unit_length(params["net"]["keys"]) * found.weights.stats["queries"]
            return -cosines.sum() * (own != "si-blurry")

        value, grads = jax.value_and_grad(mismatch)(weights.params)
        loss, grads = found.loss + value, jax.tree.map(jnp.add, found.grads, grads)
        return model.descend(found.weights, grads, loss), Info(loss)

    def end_task(key: Key, weights: parts.Weights) -> parts.Weights:
        return weights._replace(stats=weights.stats | {"task": jnp.zeros(num_classes, bool)})

    def update(key: Key, weights: parts.Weights, batch: Batch) -> tuple[parts.Weights, Info]:
        return (by_task.update if "task" in weights.stats else step)(key, weights, batch)

    predictor = models["original"].predictor  # all the forms predict alike
    by_task = parts.at_task_end(Learner(init, step, predictor), end_task)
    return Learner(init, update, predictor)


def _pooled(backbone: Any, pool_size: int, top_k: int, form: Form) -> Embedding:
    """Its stats hold each key's share of the last batch's queries, which the key is drawn to."""
    net = as_embedding(backbone)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = net.init(key, x)
        if not (isinstance(params, dict) and params.keys() == {"prompts"}):
            raise InputError('l2p needs a network with prompts: nets.adapted(backbone, "prompt")')
        low, high = (-1, 1) if form == "si-blurry" else (0, 0.01)
        shapes = {"prompts": params["prompts"].shape, "keys": params["prompts"].shape[-1:]}
        pool = {
            name: jax.random.uniform(own, (pool_size, *shape), minval=low, maxval=high)
            for own, (name, shape) in zip(jax.random.split(key), shapes.items(), strict=True)
        }
        return pool, {"net": stats, "queries": jnp.zeros_like(pool["keys"])}

    def apply(
        params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree]:
        queries = unit_length(net.apply({}, stats["net"], x, mask, key, train)[0])
        _, chosen = jax.lax.top_k(queries @ unit_length(params["keys"]).T, top_k)
        if train and form == "original":
            votes = mask @ jax.nn.one_hot(chosen, pool_size).sum(1)
            chosen = jnp.broadcast_to(jax.lax.top_k(votes, top_k)[1], chosen.shape)
        prompts = jax.lax.collapse(params["prompts"][chosen], 1, 3)
        z, _ = net.apply({"prompts": prompts}, stats["net"], x, mask, key, train)
        shares = jax.nn.one_hot(chosen, pool_size).sum(1).T * mask / jnp.maximum(mask.sum(), 1)
        return z, stats | {"queries": shares @ queries} if train else stats

    return Embedding(init, apply)
