"""Learning from an earlier or an averaged model."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, PyTree
from ccgjax.checks import InputError
from ccgjax.parts.classifier import Weights


def softened_kl(target: Array, logits: Array, classes: Array, temperature: float) -> Array:
    """Each row's T² KL(target ‖ logits), of softmaxes at temperature T over the marked classes."""
    p, q = (jax.nn.log_softmax(jnp.where(classes, a / temperature, -1e4)) for a in (target, logits))
    return temperature**2 * (jnp.exp(p) * (p - q)).sum(1)


class Teacher(NamedTuple):
    """A classifier as it was when the current task began.

    Attributes:
        frozen: its parameters and statistics.
        classes: marks those that it had seen.
    """

    frozen: tuple[PyTree, PyTree]
    classes: Array

    @classmethod
    def of(cls, weights: Weights) -> "Teacher":
        """A copy of these weights."""
        return cls((weights.params, weights.stats), weights.seen)

    def weights(self) -> Weights:
        """For `Classifier.outputs`."""
        return Weights(*self.frozen, None, self.classes)

    def renewed(self, weights: Weights, batch: Batch, method: str) -> "Teacher":
        """A copy of the weights if the batch begins a task, and otherwise itself.

        `method` is your method's name, for the error that a batch without `progress` gets.
        """
        if batch.progress is None:
            raise InputError(f"{method} must know where tasks begin: see data.with_boundaries")
        begins = (batch.mask & (batch.progress == 0)).any()
        return jax.tree.map(functools.partial(jnp.where, begins), self.of(weights), self)
