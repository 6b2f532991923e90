"""The closed forms, against refitting in float64 without each example."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from ccgjax import bayes
from ccgjax.bayes import left_out, ridge

RNG = np.random.default_rng(0)
Y = np.repeat([0, 1, 2], [2, 5, 9])
Z = (RNG.normal(size=(16, 6)) + 2 * RNG.normal(size=(3, 6))[Y] + 1).astype(np.float32)


def means_and_scatter(without=None):
    z, y = np.float64(Z)[np.arange(16) != without], Y[np.arange(16) != without]
    means = np.stack([z[y == c].mean(0) for c in range(3)])
    return means, (z - means[y]).T @ (z - means[y])


@pytest.mark.parametrize("centre", [0, 1 / 3])
def test_products_are_those_of_a_fit_without_the_row(centre):
    means, scatter = means_and_scatter()
    whitening = np.linalg.inv(np.linalg.cholesky(0.05 * scatter + 0.3 * np.eye(6))).T
    z, means, weights = (jnp.float32(a) for a in (Z @ whitening, means @ whitening, [centre] * 3))
    found = left_out.products_without(z, jnp.array(Y), means, weights, jnp.bincount(Y), 0.05)
    for row in range(16):
        means, scatter = means_and_scatter(row)
        points = np.vstack([Z[row], means]) - centre * means.sum(0)
        gram = points @ np.linalg.solve(0.05 * scatter + 0.3 * np.eye(6), points.T)
        for got, want in zip(found, [gram[0, 1:], gram[0, :1], np.diag(gram)[1:]], strict=True):
            np.testing.assert_allclose(got[row], want, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("balanced", [False, True])
def test_ridge_outputs_are_those_of_a_fit_without_the_row(balanced):
    moments = bayes.moments(jnp.array(Z), jnp.array(Y), jnp.ones(16, bool), 4)
    found = left_out.ridge_outputs_without(
        ridge.solve(moments, 0.2, balanced), jnp.array(Z), jnp.array(Y)
    )
    penalty = 0.2 / 0.8 * np.trace(means_and_scatter()[1]) / 6
    masses = np.full(3, 16 / 3) if balanced else np.bincount(Y)
    for row in range(16):
        means, scatter = means_and_scatter(row)
        gram = scatter + (means.T * masses) @ means + penalty * np.eye(6)
        want = Z[row] @ np.linalg.solve(gram, means.T * masses)
        np.testing.assert_allclose(found[row], [*want, 0], atol=1e-3)


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_the_weights_minimise_the_log_loss_under_their_prior(scale):
    rng, usual = np.random.default_rng(0), np.array([1.0, 0.5])
    y = rng.integers(4, size=200)
    scores = scale * (rng.normal(size=(200, 4, 2)) + np.eye(4)[y, :, None] * [2, 0.5])

    def loss(logs):
        weights = np.exp(logs)
        own = log_softmax(scores[:150] @ weights, 1)[np.arange(150), y[:150]]
        return -own.sum() + (weights / usual - logs).sum()

    want = np.exp(minimize(loss, np.zeros(2), method="Nelder-Mead", tol=1e-9).x)
    arguments = scores, y, np.arange(200) < 150, np.ones(4, bool), usual
    np.testing.assert_allclose(left_out.best_weights(*map(jnp.array, arguments)), want, rtol=1e-2)


def test_a_p_value_is_a_rank_that_counts_the_input_itself():
    found = left_out.p_values(jnp.array([0.0, 2.5, 9.0]), jnp.array([3.0, jnp.inf, 1.0, 2.0]))
    np.testing.assert_allclose(found, [1 / 4, 3 / 4, 1])
