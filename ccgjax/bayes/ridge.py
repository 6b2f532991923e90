"""Ridge regression from features H to one-hot labels Y: W = (HᵀH + λI)⁻¹ HᵀY."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Float, Real

from ccgjax.base import Array
from ccgjax.bayes.heads import Head, moments_head
from ccgjax.bayes.shared import Shrinkage, oracle_shrinkage, shrunk_covariance
from ccgjax.bayes.statistics import Moments
from ccgjax.checks import require_share
from ccgjax.common.arrays import matmul

_RANGE = 0.03, 0.9  # of a shrinkage from the data. At 1 the penalty would be infinite


class Regression(NamedTuple):
    counts: Real[Array, "classes"]
    weights: Float[Array, "features classes"]


class Solution(NamedTuple):
    """A Regression, with what it took to find it.

    Attributes:
        masses: how many examples each class counts as.
        upper, share: (scatter + λI)⁻¹ is `share` times the inverse of upper.T @ upper.
        solved: that inverse, times the means.
    """

    counts: Real[Array, "classes"]
    weights: Float[Array, "features classes"]
    masses: Real[Array, "classes"]
    means: Float[Array, "classes features"]
    upper: Float[Array, "features features"]
    share: Float[Array, ""]
    solved: Float[Array, "features classes"]


def solve(moments: Moments, shrinkage: Shrinkage, balanced: bool = False) -> Solution:
    """Solves with the penalty that a shrinkage gives, as `ridge_head` says.

    If `balanced`, all the means count alike, so that a class of a few examples is not drowned.
    """
    weight: Any = oracle_shrinkage(moments).clip(*_RANGE) if shrinkage == "auto" else shrinkage
    share = (1 - weight) / moments.degrees_of_freedom()
    return _solution(moments, shrunk_covariance(moments, weight, None), share, balanced)


def solve_with_penalty(moments: Moments, penalty: float, balanced: bool = False) -> Solution:
    """Solves with a given λ, which suits features of a known length."""
    scatter: Any = moments.scatter
    return _solution(moments, scatter + penalty * jnp.eye(len(scatter)), jnp.ones(()), balanced)


def _solution(moments: Moments, matrix: Array, share: Array, balanced: bool) -> Solution:
    """HᵀH is the scatter plus a term of the class means, which Woodbury's identity takes apart.

    Adding the two would round away much of the scatter in float32.
    """
    counts, means = moments.counts, moments.means
    masses = (
        (counts > 0) * counts.sum() / jnp.maximum((counts > 0).sum(), 1) if balanced else counts
    )
    # LAPACK stores by columns, so these transposes cancel its own, which take longer than solving.
    upper = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False).T
    solved = cho_solve((upper.T, True), means.T) * share
    between = matmul(means, solved) + jnp.diag(1 / jnp.maximum(masses, 1))
    weights = jnp.linalg.solve(between, solved.T).T
    return Solution(counts, weights, masses, means, upper, share, solved)


def fit(moments: Moments, shrinkage: Shrinkage) -> Regression:
    return Regression(*solve(moments, shrinkage)[:2])


def scores(p: Regression, z: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
    return logits(matmul(z, p.weights))


def logits(outputs: Float[Array, "rows classes"]) -> Float[Array, "rows classes"]:
    """An output estimates a probability, so its logit is like a logarithm that allows negatives."""
    return 3 * jnp.arcsinh(10 * outputs)


def ridge_head(shrinkage: Shrinkage = "auto") -> Head:
    """Ridge regression from the features to one-hot labels. It is the head of `ranpac`.

    Args:
        shrinkage: s. The penalty λ is s / (1 − s) times the mean of the scatter's diagonal.
            "auto" takes it from the data, by the OAS formula, from 0.03 to 0.9.
    """
    if shrinkage != "auto":
        require_share("()", shrinkage=shrinkage)
    return moments_head(scores, scatter="full", fit=partial(fit, shrinkage=shrinkage))
