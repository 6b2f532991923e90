"""Ridge regression from features H to one-hot labels Y: W = (HᵀH + λI)⁻¹ HᵀY."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Float, Real

from ccgjax.base import Array
from ccgjax.bayes.heads import Head, moments_head
from ccgjax.bayes.shared import Shrinkage, oracle_shrinkage, shrunk_factor
from ccgjax.bayes.statistics import Moments
from ccgjax.checks import require_share
from ccgjax.common.arrays import matmul

_RANGE = 0.03, 0.9  # of a shrinkage from the data. At 1 the penalty would be infinite


class Regression(NamedTuple):
    counts: Real[Array, "classes"]
    weights: Float[Array, "features classes"]


def fit(moments: Moments, shrinkage: Shrinkage) -> Regression:
    """HᵀH is the scatter plus a term of the class means, which Woodbury's identity takes apart.

    Adding the two would round away much of the scatter in float32.
    """
    weight: Any = oracle_shrinkage(moments).clip(*_RANGE) if shrinkage == "auto" else shrinkage
    counts, means, factor = moments.counts, moments.means, shrunk_factor(moments, weight, None)
    solved = cho_solve((factor, True), means.T) * (1 - weight) / moments.degrees_of_freedom()
    between = matmul(means, solved) + jnp.diag(1 / jnp.maximum(counts, 1))
    return Regression(counts, jnp.linalg.solve(between, solved.T).T)


def scores(p: Regression, z: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
    """An output estimates a probability, so its logit is like a logarithm that allows negatives."""
    return 3 * jnp.arcsinh(10 * matmul(z, p.weights))


def ridge_head(shrinkage: Shrinkage = "auto") -> Head:
    """Ridge regression from the features to one-hot labels. It is the head of `ranpac`.

    Args:
        shrinkage: s. The penalty λ is s / (1 − s) times the mean of the scatter's diagonal.
            "auto" takes it from the data, by the OAS formula, from 0.03 to 0.9.
    """
    if shrinkage != "auto":
        require_share("()", shrinkage=shrinkage)
    return moments_head(scores, scatter="full", fit=partial(fit, shrinkage=shrinkage))
