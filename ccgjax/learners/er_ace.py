"""ER-ACE: Caccia et al., "New Insights on Reducing Abrupt Representation Change" (2022)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory
from ccgjax.base import Batch, Key, Learner
from ccgjax.learners.classifier import Classifier, Model, mean_weights
from ccgjax.learners.er import ERState, with_reservoir


def er_ace(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[ERState]:
    """Replay in which new examples compete only among the classes of their batch.

    They then cannot push away the classes that are absent. The arguments are those of `er`.
    """
    classifier = Classifier(net, optimiser, num_classes, num_tasks)
    return with_reservoir(classifier, step, memory_size, replay_size)


def step(
    classifier: Classifier, key: Key, model: Model, stored: Batch, batch: Batch, size: int
) -> tuple[Model, Array]:
    replay_key, net_key = jax.random.split(key)
    replay = memory.draw(replay_key, stored, size)
    rows = memory.join(replay, batch)
    rivals = asymmetric(rows.allowed, len(replay.y), batch, classifier.num_classes)
    weights = mean_weights(replay, batch)
    return classifier.step(net_key, model, rows._replace(allowed=rivals), weights)


def asymmetric(allowed: Array | None, replayed: int, batch: Batch, num_classes: int) -> Array:
    """The rivals of each row, where `replayed` stored rows come before those of the batch."""
    present = ((batch.y == jnp.arange(num_classes)[:, None]) & batch.mask).any(1)
    rivals = present | (jnp.arange(replayed + len(batch.y)) < replayed)[:, None]
    return rivals if allowed is None else rivals & allowed
