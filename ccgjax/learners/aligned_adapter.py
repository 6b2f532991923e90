"""An adapter that learns each task for several epochs, and a head that Gaussians keep aligned."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import bayes, memory, parts
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.checks import require_at_least, require_not_negative, require_positive
from ccgjax.embedding import Embedding

_SCALE = 20.0  # of the cosine head
_FLOOR = 0.1  # of a covariance, as a share of the mean variance. It absorbs errors in the drift.
_SAMPLES = 16  # of each class, at each step of the head
_IDENTITY = Embedding(lambda key, z: ((), ()), lambda params, stats, z, *_: (z, stats))


class AlignedState(NamedTuple):
    """Each Gaussian is the `Moments` of one class alone, and they are stacked."""

    model: parts.Weights
    teacher: parts.Teacher  # the model as it was when this task began
    task: Array  # marks this task's classes so far
    earlier: bayes.Moments  # the earlier tasks' Gaussians, under the teacher's features
    current: bayes.Moments  # this task's, from its last pass
    drift: bayes.Moments  # from the teacher's features to the model's, in that pass


def aligned_adapter(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    distillation: float = 1.0,
    drift_ridge: float = 0.03,
    head_steps: int = 500,
) -> Learner[AlignedState]:
    r"""One adapter learns each task, at whose end samples of all classes retrain the head.

    $$\ell_\text{task}(D) + \lambda \operatorname{mean}_D \frac{\lVert z - z_\text{old}
    \rVert^2}{\lVert z_\text{old} \rVert^2}$$

    A task's last pass gives each of its classes a Gaussian, and shows how the features have moved
    since the task began. The older Gaussians follow, as `bayes.carried` says. It stores no
    example. It must know where tasks end: see `data.with_boundaries`.

    Paper: none. It is in the family of SLCA (Zhang et al., 2023) and SSIAT (Tan et al., 2024).
    It departs from the second in fitting the drift by a regression, and in its distillation.

    Args:
        net: `nets.adapted(backbone, "lora")`, or any other embedding.
        optimiser: any Optax transformation. Its rate should fall to zero by each task's end.
        num_classes: how many classes there is room for. Each has two covariance matrices.
        distillation: λ, which holds the features near those from before the task.
        drift_ridge: the `ridge` of `bayes.carried`. A large one only shifts the Gaussians.
        head_steps: on samples, at each task's end. With 0 the Gaussians have no effect.

    Examples:
        >>> learner = ccgjax.aligned_adapter(ccgjax.nets.MLP((4,)), optax.sgd(0.1), num_classes=2)
        >>> marks = {"last_pass": True, "ends_task": [False, True]}
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1], **marks)
        >>> state, info = learner.update(key := jax.random.key(0), learner.init(key, batch), batch)
        >>> state.earlier.counts.tolist()
        [[1], [1]]
    """
    require_not_negative(distillation=distillation)
    require_positive(drift_ridge=drift_ridge)
    require_at_least(0, head_steps=head_steps)
    model = parts.Classifier(net, optimiser, num_classes, head="cosine", scale=_SCALE)
    # Both read the same weights. Cosines train the adapter better, and samples fit a plain layer.
    scorer = parts.Classifier(net, optimiser, num_classes) if head_steps else model

    def gaussians(z: Array, rows: Batch) -> bayes.Moments:
        members = rows.mask & (rows.y == jnp.arange(num_classes)[:, None])
        return jax.vmap(lambda mask: bayes.moments(z, 0 * rows.y, mask, 1))(members)

    def init(key: Key, batch: Batch) -> AlignedState:
        weights, nothing = model.init(key, batch), memory.empty(batch, 1)
        z = jnp.zeros_like(jax.eval_shape(model.outputs, None, weights, nothing).embeddings)
        blank, drift = gaussians(z, nothing), bayes.drift_of(z, z, nothing.mask)
        return AlignedState(weights, parts.Teacher.of(weights), weights.seen, blank, blank, drift)

    def update(key: Key, state: AlignedState, batch: Batch) -> tuple[AlignedState, Info]:
        task = state.task.at[jnp.where(batch.mask, batch.y, 0)].max(batch.mask)
        teacher = state.teacher.weights()
        old = model.outputs(key, teacher, batch).embeddings  # the same key gives the same views

        def loss(new: parts.Outputs) -> tuple[Array, dict[str, Array]]:
            gaps = jnp.square(new.embeddings - old).sum(1)
            moved = new.mean(gaps / (jnp.square(old).sum(1) + 1e-6))
            own = parts.cross_entropy(new._replace(classes=task))
            return own + distillation * moved, {"moved": moved}

        found = model.gradient(key, state.model, batch, loss=loss)
        weights = model.descend(found.weights, found.grads, found.loss)
        rows = batch._replace(
            mask=batch.mask & (True if batch.last_pass is None else batch.last_pass)
        )

        def observe(so_far: Any) -> Any:
            before, now = (model.outputs(None, w, rows).embeddings for w in (teacher, weights))
            current = jax.vmap(bayes.merge)(so_far[0], gaussians(now, rows))
            return current, bayes.merge(so_far[1], bayes.drift_of(before, now, rows.mask))

        current, drift = parts.when(rows.mask.any(), observe, (state.current, state.drift))
        state = state._replace(model=weights, task=task, current=current, drift=drift)
        return state, Info(found.loss, found.metrics)

    def end_task(key: Key, state: AlignedState) -> AlignedState:
        earlier = jax.vmap(lambda own: bayes.carried(own, state.drift, drift_ridge))(state.earlier)
        classes = jax.vmap(bayes.merge)(earlier, state.current)
        head = _aligned(key, classes, head_steps) if head_steps else {}
        weights = state.model._replace(params=state.model.params | head)
        task, current, drift = jax.tree.map(
            jnp.zeros_like, (state.task, state.current, state.drift)
        )
        return AlignedState(weights, parts.Teacher.of(weights), task, classes, current, drift)

    learner = Learner(init, update, lambda state: scorer.predictor(state.model))
    return parts.at_task_end(learner, end_task)


def _aligned(key: Key, classes: bayes.Moments, steps: int) -> dict[str, Array]:
    """Fits a linear layer to samples of the Gaussians, which it whitens so that few steps do."""
    scatters, counts = jnp.asarray(classes.scatter), classes.counts[..., None]
    pooled, size = scatters.sum(0) / jnp.maximum(counts.sum(), 1), scatters.shape[1]
    floor = (_FLOOR * jnp.trace(pooled) / size + 1e-6) * jnp.eye(size)
    # A class of few examples borrows the pooled covariance.
    factors = jax.lax.map(jnp.linalg.cholesky, (scatters + size * pooled) / (counts + size) + floor)
    whitening = jnp.linalg.inv(jnp.linalg.cholesky(pooled + floor))
    centre = (counts * classes.means).sum((0, 1)) / jnp.maximum(counts.sum(), 1)
    optimiser = optax.adam(optax.cosine_decay_schedule(0.01, steps), eps_root=1e-30)
    head = parts.Classifier(_IDENTITY, optimiser, len(counts))

    def samples(key: Key) -> Batch:
        noise = jax.random.normal(key, (len(counts), _SAMPLES, size))
        z = (classes.means + noise @ factors.mT - centre).reshape(-1, size) @ whitening.T
        y = jnp.repeat(jnp.arange(len(counts)), _SAMPLES)
        return Batch(z, y, classes.counts[y, 0] > 0)

    def step(weights: parts.Weights, key: Key) -> tuple[parts.Weights, Array]:
        return head.step(key, weights, samples(key))

    fitted, _ = jax.lax.scan(step, head.init(key, samples(key)), jax.random.split(key, steps))
    weights = fitted.params["weights"] @ whitening
    return {"weights": weights, "bias": fitted.params["bias"] - weights @ centre}
