"""An embedding under a softmax layer: the model of the gradient baselines."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from ccgjax import memory
from ccgjax.base import Batch, Key, PyTree
from ccgjax.checks import (
    InputError,
    is_on,
    require_at_least,
    require_kind,
    require_not_negative,
    require_one_of,
)
from ccgjax.common.arrays import label_losses, log_softmax_among, unit_length
from ccgjax.common.kinds import require_batch, require_optimiser
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import Embedding, as_embedding
from ccgjax.parts.optimisers import descend
from ccgjax.parts.predictors import StagedPredictor, network_features


class Weights(NamedTuple):
    """A classifier's state.

    Attributes:
        params: what gradients train: `net`, and the output layer's `weights` and `bias`, or a
            `head` of your own.
        stats: the rest of the network's state, such as BatchNorm's moments.
        opt_state: the optimiser's.
        seen: marks the classes that have had an example.
    """

    params: PyTree
    stats: PyTree
    opt_state: PyTree
    seen: Array


class Outputs(NamedTuple):
    """What a classifier made of one batch. A loss is a function of these.

    Attributes:
        rows: the batch, with its padding zeroed.
        embeddings: the network's output, (rows, features).
        logits: the output layer's, (rows, classes).
        classes: marks those that compete in the softmax: all that have been seen.
        hidden: the activations that the classifier was made to keep, by name, each (rows, ...).
    """

    rows: Batch
    embeddings: Array
    logits: Array
    classes: Array
    hidden: Mapping[str, Array] = {}

    def losses(self) -> Array:
        """Each row's cross-entropy, among the classes that it allows. Padding gives zero."""
        log_probs = log_softmax_among(self.logits, self.classes, self.rows.allowed)
        return label_losses(log_probs, self.rows.y, self.rows.mask)

    def mean(self, values: Array) -> Array:
        """The mean over the real rows of one value a row, or zero if there are none."""
        return jnp.where(self.rows.mask, values, 0).sum() / jnp.maximum(self.rows.mask.sum(), 1)

    def split(self, *sizes: int) -> list["Outputs"]:
        """The outputs of consecutive batches of these sizes."""
        ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        by_row = self.rows, self.embeddings, self.logits, self.hidden
        pieces = (jax.tree.map(lambda a, at=at: a[slice(*at)], by_row) for at in ends)
        return [
            Outputs(rows, z, logits, self.classes, hidden) for rows, z, logits, hidden in pieces
        ]


class Gradient(NamedTuple):
    """What `Classifier.gradient` found.

    Attributes:
        weights: with the batches' classes and statistics, but the old parameters.
        loss: its value.
        grads: its gradient, shaped like `weights.params`.
        outputs: those of each batch.
        metrics: any that the loss returned beside its value.
    """

    weights: Weights
    loss: Array
    grads: PyTree
    outputs: list[Outputs]
    metrics: Mapping[str, Array] = {}


def cross_entropy(*outputs: Outputs) -> Array:
    """Each batch's mean cross-entropy, added up."""
    return sum((each.mean(each.losses()) for each in outputs), jnp.zeros(()))


def among_own_classes(outputs: Outputs) -> Array:
    """A batch's mean cross-entropy, in which only the classes that it has compete."""
    present = jnp.zeros_like(outputs.classes).at[outputs.rows.y].max(outputs.rows.mask)
    return cross_entropy(outputs._replace(classes=present))


class Classifier:
    """A network and an output layer, as pure functions over `Weights`. It holds no state.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        num_tasks: gives each of this many tasks its own output layer. By default they share one,
            masked to the allowed classes, which is the same unless tasks share classes.
        head: "linear" gives the logits w·z + b, and "cosine" gives `scale` × cos(w, z). Your own is
            a Linen module from embeddings to logits, or a plain function if it has nothing to
            learn.
        hidden: names the network's activations that a loss is to find in `Outputs.hidden`.
        scale: of the cosine head.
        separate_passes: runs the network on each batch of a step alone, the last one first, so
            that BatchNorm gives each its own statistics. By default they go through together.
        output_rate: above 0, the output layer takes plain SGD at this rate, and only the network
            the optimiser's steps. A tracer must be above 0.

    Examples:
        >>> model = ccgjax.parts.Classifier(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2)
        >>> batch, key = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1]), jax.random.key(0)
        >>> weights, loss = model.step(key, model.init(key, batch), batch)
        >>> bool(model.losses(weights, batch).mean() < loss)
        True
    """

    def __init__(
        self,
        net: Any,
        optimiser: optax.GradientTransformation,
        num_classes: int,
        num_tasks: int | None = None,
        *,
        head: Literal["linear", "cosine"] | Callable[..., Array] = "linear",
        hidden: Sequence[str] = (),
        scale: float = 10.0,
        separate_passes: bool = False,
        output_rate: float | None = 0.0,
    ) -> None:
        self.embedding, self.optimiser = as_embedding(net), optimiser
        self._shape = num_classes, layers = num_classes, 1 if num_tasks is None else num_tasks
        self._cosine, self._scale = head == "cosine", scale
        self._separate_passes = separate_passes
        require_at_least(1, num_classes=num_classes, num_tasks=layers)
        require_optimiser(optimiser=optimiser)
        self._hidden = (hidden,) if isinstance(hidden, str) else tuple(hidden)
        self._own_head = None if isinstance(head, str) else _as_head(head, num_tasks)
        if isinstance(head, str):
            require_one_of("head", head, ["linear", "cosine"])
        output_rate = 0.0 if output_rate is None else output_rate
        require_not_negative(output_rate=output_rate)
        if is_on(output_rate):
            rate = jnp.where(output_rate > 0, output_rate, jnp.nan)  # a traced 0 cannot mean off
            layer = ("head",) if self._own_head else ("weights", "bias")
            owners: Any = {"net": "net"} | dict.fromkeys(layer, "output")
            both: Any = {"net": optimiser, "output": optax.sgd(rate)}
            self.optimiser = optax.multi_transform(both, owners)

    def init(self, key: Key, batch: Batch) -> Weights:
        """The first weights. The batch only gives shapes."""
        require_batch(batch=batch)
        net_key, head_key = jax.random.split(key)
        net, stats = self.embedding.init(net_key, batch.x)
        features = jax.eval_shape(self.embedding.infer, net, stats, batch.x).shape[1]

        def draw(layer: Array, label: Array) -> Array:
            # A key for each class, so that spare capacity changes no other class's weights.
            key = jax.random.fold_in(jax.random.fold_in(head_key, layer), label)
            return jax.random.uniform(key, (features,), minval=-1, maxval=1) * features**-0.5

        if self._own_head:
            layer = {"head": _head_params(self._own_head, head_key, features, self._shape[0])}
        else:
            layers, labels = jnp.indices(self._shape[::-1])
            weights = jax.vmap(jax.vmap(draw))(layers, labels)
            layer = {"weights": weights, "bias": jnp.zeros(labels.shape)}
        params = {"net": net} | layer
        return Weights(params, stats, self.optimiser.init(params), jnp.zeros(self._shape[0], bool))

    def gradient(
        self,
        key: Key | None,
        weights: Weights,
        *batches: Batch,
        loss: Callable[..., Any] = cross_entropy,
    ) -> Gradient:
        """Runs the batches, and differentiates `loss`, which gets each one's Outputs.

        The loss returns a scalar, or a pair of that and a dictionary of metrics.
        Without a key, the network runs in inference mode.
        """
        rows = memory.join(*batches)
        seen = weights.seen.at[rows.y].max(rows.mask)
        # A network without statistics gives the same either way, and one pass is faster.
        passes = batches if self._separate_passes and jax.tree.leaves(weights.stats) else (rows,)

        def forward(params: PyTree) -> tuple[Array, PyTree]:
            (z, hidden), stats = self._embed(key, params["net"], weights.stats, passes)
            outputs = Outputs(rows, z, self._logits(params, z, rows.task), seen, hidden)
            each = outputs.split(*(len(batch.y) for batch in batches))
            found: Any = loss(*each)
            value, metrics = found[:2] if isinstance(found, tuple) else (found, {})
            if not isinstance(metrics, Mapping):
                raise InputError("a loss returns a scalar, or that and a dictionary of metrics")
            return value, (stats, each, dict(metrics))

        differentiated = jax.value_and_grad(forward, has_aux=True)
        (value, (stats, each, metrics)), grads = differentiated(weights.params)
        # With no real row, as in an empty memory, a network's batch statistics may be 0 / 0.
        idle = weights.stats, jax.tree.map(jnp.zeros_like, grads)
        unless_idle = functools.partial(jnp.where, rows.mask.any())
        stats, grads = jax.tree.map(unless_idle, (stats, grads), idle)
        return Gradient(weights._replace(stats=stats, seen=seen), value, grads, each, metrics)

    def descend(self, weights: Weights, grads: PyTree, loss: Array | None = None) -> Weights:
        """One step of the optimiser on a gradient. Some optimisers need its `loss` too."""
        return descend(self.optimiser, weights, grads, loss)

    def step(
        self,
        key: Key,
        weights: Weights,
        *batches: Batch,
        loss: Callable[..., Any] = cross_entropy,
    ) -> tuple[Weights, Array]:
        """`gradient`, then `descend`. Returns the new weights, and the loss before the step."""
        found = self.gradient(key, weights, *batches, loss=loss)
        return self.descend(found.weights, found.grads, found.loss), found.loss

    def outputs(self, key: Key | None, weights: Weights, batch: Batch) -> Outputs:
        """A forward pass. Without a key, the network runs in inference mode."""
        return self.gradient(key, weights, batch).outputs[0]  # compiling drops the backward pass

    def losses(self, weights: Weights, batch: Batch) -> Array:
        """Each row's cross-entropy, in inference mode."""
        return self.outputs(None, weights, batch).losses()

    def example_gradients(self, weights: Weights, batch: Batch) -> PyTree:
        """Each row's own gradient in inference mode, stacked. Padding gives zeros."""
        rows = jax.tree.map(lambda a: a[:, None], batch)
        return jax.vmap(lambda row: self.gradient(None, weights, row).grads)(rows)

    def predict(
        self, weights: Weights, x: Array, task: Array | None, allowed: Array | None
    ) -> Array:
        """Log probabilities, among the classes that are both seen and allowed."""
        return self.predictor(weights)(x, task, allowed)

    def predictor(self, weights: Weights) -> StagedPredictor:
        """`predict` with these weights, as a Learner must give it."""
        features = network_features(self.embedding, weights.params["net"], weights.stats)
        layer = {name: value for name, value in weights.params.items() if name != "net"}
        return StagedPredictor(features, Partial(self._logits, layer), weights.seen)

    def _embed(
        self, key: Key | None, net: PyTree, stats: PyTree, passes: Sequence[Batch]
    ) -> tuple[PyTree, PyTree]:
        """Returns the embeddings with the hidden activations, and the new statistics."""
        train, key = key is not None, jax.random.key(0) if key is None else key
        if len(passes) == 1:
            return self._pass(net, stats, passes[0].x, passes[0].mask, key, train)
        embedded = []
        for own_key, rows in zip(jax.random.split(key, len(passes)), passes[::-1], strict=True):
            # An empty batch, as from an empty memory, runs as zeros and changes no statistic.
            real, x = rows.mask.any(), blank_padding(rows.x, rows.mask)
            found, new = self._pass(net, stats, x, rows.mask | ~real, own_key, train)
            stats = jax.tree.map(functools.partial(jnp.where, real), new, stats)
            embedded.append(jax.tree.map(lambda a, real=real: jnp.where(real, a, 0), found))
        return jax.tree.map(lambda *each: jnp.concatenate(each), *embedded[::-1]), stats

    def _pass(self, *arguments: Any) -> tuple[PyTree, PyTree]:
        if not self._hidden:
            z, stats = self.embedding.apply(*arguments)
            return (z, {}), stats
        run = self.embedding.with_hidden
        z, stats, hidden = run(*arguments) if run else (None, None, {})
        if not hidden:
            raise InputError(
                "this network offers no hidden activations. A Linen module offers one by calling "
                'self.sow("intermediates", name, x)'
            )
        for name in self._hidden:
            require_one_of("hidden activation", name, hidden)
        return (z, {name: hidden[name] for name in self._hidden}), stats

    def _logits(self, params: PyTree, z: Array, task: Array | None, allowed: Any = None) -> Array:
        if self._own_head:
            return self._own_head.infer(params["head"], {}, z)
        weights, bias = params["weights"], params["bias"]
        if self._cosine:
            z, weights, bias = self._scale * unit_length(z), unit_length(weights), 0 * bias
        if len(weights) == 1:
            return z @ weights[0].T + bias[0]
        if task is None:
            raise InputError("a learner with one output layer a task needs task labels")
        # A task without a layer gives NaN, which stops the loop; plain indexing would clamp.
        weights, bias = (a.at[task].get(mode="fill") for a in (weights, bias))
        return jnp.einsum("nd,ncd->nc", z, weights) + bias


def _as_head(head: Any, num_tasks: int | None) -> Embedding:
    if num_tasks is not None:
        raise InputError("a head of your own serves all tasks, so it takes no num_tasks")
    if hasattr(head, "init_with_output") or isinstance(head, type):
        return as_embedding(head)
    require_kind('"linear", "cosine", a Linen module or a function', "__call__", head=head)
    return Embedding(lambda key, z: ({}, {}), lambda params, stats, z, *_: (head(z), stats))


def _head_params(head: Embedding, key: Key, features: int, num_classes: int) -> PyTree:
    params, stats = head.init(key, z := jnp.zeros((2, features)))
    if stats:
        raise InputError(f"a head may have parameters, but this one also has {', '.join(stats)}")
    if (shape := jax.eval_shape(head.infer, params, stats, z).shape[1:]) != (num_classes,):
        raise InputError(f"the head must give {num_classes} logits a row, not a shape of {shape}")
    return params
