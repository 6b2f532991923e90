"""Elastic weight consolidation (Kirkpatrick et al., 2017), with Huszár's single penalty (2018)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import parts
from ccgjax.base import Batch, Info, Key, Learner, PyTree
from ccgjax.checks import require_not_negative


class EWCState(NamedTuple):
    model: parts.Weights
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
    r"""EWC: a quadratic penalty for moving the parameters that earlier tasks depend on.

    $$\ell(D) + \frac{\lambda}{2} \sum_i F_i (\theta_i - \theta^*_i)^2$$

    When the task changes, its Fisher information joins F, and $\theta^*$ moves to the current
    parameters. It needs task labels. SGD diverges once the rate times $\lambda F$ exceeds 2.

    Paper: Kirkpatrick et al., "Overcoming Catastrophic Forgetting in Neural Networks" (2017), with
    the single penalty of Huszár (2018).

    Departures: no task is read twice. Its Fisher information is the mean squared gradient of its
    examples, each taken as it arrives, so a λ from elsewhere does not carry over.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        strength: λ, the weight of the penalty.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> learner = ccgjax.ewc(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1], task=0)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.examples.item()
        2
    """
    require_not_negative(strength=strength)
    classifier = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> EWCState:
        parts.task_of(batch, "ewc")
        model = classifier.init(key, batch)
        zeros = jax.tree.map(jnp.zeros_like, model.params)
        return EWCState(model, model.params, zeros, zeros, jnp.int32(0), jnp.int32(-1))

    def update(key: Key, state: EWCState, batch: Batch) -> tuple[EWCState, Info]:
        task = jnp.where(batch.mask.any(), parts.task_of(batch, "ewc"), state.task)
        state = jax.lax.cond(task == state.task, lambda s: s, consolidate, state)

        def penalty(params: PyTree) -> Array:
            terms = jax.tree.map(
                lambda f, new, old: (f * (new - old) ** 2).sum(), state.fisher, params, state.anchor
            )
            return strength / 2 * jax.tree.reduce(jnp.add, terms)

        found = classifier.gradient(key, state.model, batch)
        model, loss, grads = found.weights, found.loss, found.grads
        cost, pull = jax.value_and_grad(penalty)(model.params)
        each = classifier.example_gradients(model, batch)
        return state._replace(
            model=classifier.descend(model, jax.tree.map(jnp.add, grads, pull), loss + cost),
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
