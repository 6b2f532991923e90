"""A-GEM: Chaudhry et al., "Efficient Lifelong Learning with A-GEM" (2019)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax.tree_utils import tree_vdot

from ccgjax import memory
from ccgjax.base import Batch, Key, Learner, PyTree
from ccgjax.learners.classifier import Classifier, Model, mean_weights
from ccgjax.learners.er import ERState, with_reservoir


def agem(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[ERState]:
    """Steps on the batch's gradient, less any part that opposes that of some stored examples.

    The memory is a reservoir, and is never trained on. The arguments are those of `er`.
    """
    classifier = Classifier(net, optimiser, num_classes, num_tasks)
    return with_reservoir(classifier, step, memory_size, replay_size)


def step(
    classifier: Classifier, key: Key, model: Model, stored: Batch, batch: Batch, size: int
) -> tuple[Model, Array]:
    replay_key, net_key, reference_key = jax.random.split(key, 3)
    replay = memory.draw(replay_key, stored, size)
    model, loss, grads = classifier.gradient(net_key, model, batch, mean_weights(batch))
    *_, reference = classifier.gradient(reference_key, model, replay, mean_weights(replay))
    return classifier.descend(model, project(grads, reference)), loss


def project(grads: PyTree, reference: PyTree) -> PyTree:
    """The nearest gradient whose inner product with the reference is not negative."""
    opposed = jnp.minimum(tree_vdot(grads, reference), 0)
    share = opposed / jnp.maximum(tree_vdot(reference, reference), 1e-30)
    return jax.tree.map(lambda g, r: g - share * r, grads, reference)
