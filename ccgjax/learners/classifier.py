"""An embedding under a linear softmax layer: the model of the gradient baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from ccgjax.base import (
    Batch,
    InputError,
    Key,
    Predictor,
    PyTree,
    blank_padding,
    label_losses,
    log_softmax_among,
    require_at_least,
)
from ccgjax.embedding import as_embedding


class Model(NamedTuple):
    """A classifier's state. `seen` marks the classes that have had an example."""

    params: PyTree
    stats: PyTree
    opt_state: PyTree
    seen: Array


class Classifier:
    """Pure functions over a Model. With `num_tasks`, each task has its own output layer."""

    def __init__(
        self,
        net: Any,
        optimiser: optax.GradientTransformation,
        num_classes: int,
        num_tasks: int | None,
    ) -> None:
        self.embedding, self.optimiser = as_embedding(net), optimiser
        self.num_classes, self.num_heads = num_classes, 1 if num_tasks is None else num_tasks
        require_at_least(1, num_classes=num_classes, num_tasks=self.num_heads)

    def init(self, key: Key, batch: Batch) -> Model:
        net_key, head_key = jax.random.split(key)
        net, stats = self.embedding.init(net_key, batch.x)
        features = jax.eval_shape(self.embedding.infer, net, stats, batch.x).shape[1]

        def draw(head: Array, label: Array) -> Array:
            # A key for each class, so that spare capacity changes no other class's weights.
            key = jax.random.fold_in(jax.random.fold_in(head_key, head), label)
            return jax.random.uniform(key, (features,), minval=-1, maxval=1) * features**-0.5

        heads, labels = jnp.indices((self.num_heads, self.num_classes))
        weights = jax.vmap(jax.vmap(draw))(heads, labels)
        params = {"net": net, "weights": weights, "bias": jnp.zeros(labels.shape)}
        return Model(params, stats, self.optimiser.init(params), jnp.zeros(self.num_classes, bool))

    def logits(self, params: PyTree, z: Array, task: Array | None) -> Array:
        if self.num_heads == 1:
            return z @ params["weights"][0].T + params["bias"][0]
        if task is None:
            raise InputError("a learner with one output layer a task needs task labels")
        # A task without a layer gives NaN, which stops the loop; plain indexing would clamp.
        weights, bias = (params[name].at[task].get(mode="fill") for name in ("weights", "bias"))
        return jnp.einsum("nd,ncd->nc", z, weights) + bias

    def differentiate(
        self, key: Key | None, model: Model, batch: Batch, loss: Callable[[Array, Array], Array]
    ) -> tuple[Model, Array, PyTree, Array]:
        """The model that has met the rows, `loss(logits, seen)`, its gradient, and the logits.

        That model has new statistics and classes, but the old parameters. Without a key, the
        network runs in inference mode.
        """
        batch = blank_padding(batch, batch.mask)
        seen = model.seen.at[batch.y].max(batch.mask)
        mode = (jax.random.key(0), False) if key is None else (key, True)

        def forward(params: PyTree) -> tuple[Array, PyTree]:
            z, stats = self.embedding.apply(params["net"], model.stats, batch.x, batch.mask, *mode)
            logits = self.logits(params, z, batch.task)
            return loss(logits, seen), (stats, logits)

        (value, (stats, logits)), grads = jax.value_and_grad(forward, has_aux=True)(model.params)
        # With no real row, as in an empty memory, a network's batch statistics may be 0 / 0.
        idle = model.stats, jax.tree.map(jnp.zeros_like, grads)
        stats, grads = jax.tree.map(partial(jnp.where, batch.mask.any()), (stats, grads), idle)
        return model._replace(stats=stats, seen=seen), value, grads, logits

    def gradient(
        self, key: Key | None, model: Model, batch: Batch, weights: Array
    ) -> tuple[Model, Array, PyTree]:
        """`differentiate` for the rows' weighted cross-entropy."""
        loss = partial(cross_entropy, batch=batch, weights=weights)
        return self.differentiate(key, model, batch, loss)[:3]

    def row_gradients(self, model: Model, batch: Batch) -> PyTree:
        """Each row's own gradient in inference mode, stacked. Padding gives zeros."""
        rows = jax.tree.map(lambda a: a[:, None], batch)
        return jax.vmap(lambda row: self.gradient(None, model, row, jnp.ones(1))[2])(rows)

    def descend(self, model: Model, grads: PyTree) -> Model:
        updates, opt_state = self.optimiser.update(grads, model.opt_state, model.params)
        params = optax.apply_updates(model.params, updates)
        return model._replace(params=params, opt_state=opt_state)

    def step(self, key: Key, model: Model, batch: Batch, weights: Array) -> tuple[Model, Array]:
        """One optimiser step on the rows' weighted cross-entropy. Also returns that loss."""
        model, loss, grads = self.gradient(key, model, batch, weights)
        return self.descend(model, grads), loss

    def predict(self, model: Model, x: Array, task: Array | None, allowed: Array | None) -> Array:
        z = self.embedding.infer(model.params["net"], model.stats, x)
        return log_softmax_among(self.logits(model.params, z, task), model.seen, allowed)

    def predictor(self, model: Model) -> Predictor:
        return Partial(self.predict, model._replace(opt_state=None))


def cross_entropy(logits: Array, seen: Array, batch: Batch, weights: Array) -> Array:
    batch = blank_padding(batch, batch.mask)
    log_probs = log_softmax_among(logits, seen, batch.allowed)
    return (weights * label_losses(log_probs, batch.y, batch.mask)).sum()


def mean_weights(*batches: Batch) -> Array:
    """Row weights that turn a sum over the joined batches into the sum of each one's mean."""
    return jnp.concatenate([batch.mask / jnp.maximum(batch.mask.sum(), 1) for batch in batches])
