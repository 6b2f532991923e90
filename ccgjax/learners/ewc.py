"""Elastic weight consolidation (Kirkpatrick et al., 2017), with Huszár's single penalty (2018)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax.base import Batch, Info, Key, Learner, PyTree, require_not_negative, task_of
from ccgjax.learners.classifier import Classifier, Model, mean_weights


class EWCState(NamedTuple):
    model: Model
    anchor: PyTree  # the parameters when the current task began
    fisher: PyTree  # summed over the earlier tasks
    squares: PyTree  # the current task's squared gradients, summed over its examples so far
    examples: Array  # how many those are
    task: Array


def ewc(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    strength: float = 1.0,
    num_tasks: int | None = None,
) -> Learner[EWCState]:
    """Steps on the batch's mean loss plus λ/2 Σ F (θ − θ*)², where λ is `strength`.

    A task's Fisher information is the mean squared gradient of its examples, each taken as it
    arrives. When the task changes, that joins F, and θ* moves to the current parameters. The
    other arguments are those of `sgd`.
    """
    require_not_negative(strength=strength)
    classifier = Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> EWCState:
        task_of(batch, "ewc")
        model = classifier.init(key, batch)
        zeros = jax.tree.map(jnp.zeros_like, model.params)
        return EWCState(model, model.params, zeros, zeros, jnp.int32(0), jnp.int32(-1))

    def update(key: Key, state: EWCState, batch: Batch) -> tuple[EWCState, Info]:
        task = jnp.where(batch.mask.any(), task_of(batch, "ewc"), state.task)
        state = jax.lax.cond(task == state.task, lambda s: s, consolidate, state)

        def penalty(params: PyTree) -> Array:
            terms = jax.tree.map(
                lambda f, new, old: (f * (new - old) ** 2).sum(), state.fisher, params, state.anchor
            )
            return strength / 2 * jax.tree.reduce(jnp.add, terms)

        model, loss, grads = classifier.gradient(key, state.model, batch, mean_weights(batch))
        cost, pull = jax.value_and_grad(penalty)(model.params)
        each = classifier.row_gradients(model, batch)
        return state._replace(
            model=classifier.descend(model, jax.tree.map(jnp.add, grads, pull)),
            squares=jax.tree.map(lambda s, g: s + (g * g).sum(0), state.squares, each),
            examples=state.examples + batch.mask.sum(),
            task=task,
        ), Info(loss + cost)

    return Learner(init, update, lambda state: classifier.predictor(state.model))


def consolidate(state: EWCState) -> EWCState:
    """Ends a task."""
    count = jnp.maximum(state.examples, 1)
    return state._replace(
        anchor=state.model.params,
        fisher=jax.tree.map(lambda f, s: f + s / count, state.fisher, state.squares),
        squares=jax.tree.map(jnp.zeros_like, state.squares),
        examples=jnp.zeros_like(state.examples),
    )
