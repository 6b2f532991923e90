"""One tree's update against quadrature and float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import prior_tree, stack_of_examples
from scipy import integrate, optimize, special, stats

from ccgjax.bayes import dirichlet, trees
from ccgjax.bayes.splits import Splits
from ccgjax.bayes.trees import Example, Rule, Tree

RNG = np.random.default_rng(0)
MEAN = 1.2 * np.array([[0.6, -0.8, 0.28], [0.8, 0.6, -0.96]])  # of a length that is not rescaled
ROOT = np.eye(2)[..., None] + 0.3 * RNG.normal(size=(2, 2, 3))
ALPHA = RNG.uniform(1, 4, (3, 4))
XI, Y = np.array([0.7, -0.4]), 1
# Each leaf's path in a tree of depth 2: (node, goes left).
PATHS = [[(0, 1), (1, 1)], [(0, 0), (2, 1)], [(0, 1), (1, 0)], [(0, 0), (2, 0)]]


def small_tree(root=ROOT):
    return jax.tree.map(jnp.float32, Tree(Splits(MEAN, root), ALPHA))


def learn(tree, match=dirichlet.match_moments):
    return jax.jit(trees.learn, static_argnums=2)(
        tree, Example(XI, Y, np.ones(3, bool)), Rule(match)
    )


def half_plane_moments(mean, covariance, left):
    """∫ (1, θ, θθᵀ) N(θ) dθ over one side of θᵀξ = 0, by Gauss–Legendre quadrature."""
    points, weights = np.polynomial.legendre.leggauss(120)
    normal, along = XI / np.hypot(*XI), np.array([-XI[1], XI[0]]) / np.hypot(*XI)
    theta = ((points + 1) * (7 if left else -7))[:, None, None] * normal + 14 * points[
        :, None
    ] * along
    mass = stats.multivariate_normal(mean, covariance).pdf(theta) * np.outer(
        7 * weights, 14 * weights
    )
    return (
        mass.sum(),
        np.einsum("ij,ija->a", mass, theta),
        np.einsum("ij,ija,ijb", mass, theta, theta),
    )


def exact_posterior(covariances):
    """The half-plane moments by node and side, each leaf's reach, and each leaf's posterior."""
    moments = [
        [half_plane_moments(MEAN[:, n], covariances[n], s) for s in (0, 1)] for n in range(3)
    ]
    reach = np.array([np.prod([moments[n][side][0] for n, side in path]) for path in PATHS])
    joint = reach * ALPHA[Y] / ALPHA.sum(0)
    return moments, reach, joint / joint.sum()


COVARIANCES = np.einsum("den,fen->ndf", ROOT, ROOT)


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_splits_match_the_exact_posteriors_moments(diagonal):
    deviations = np.abs(ROOT[0]) + 0.5
    before = [np.diag(d**2) for d in deviations.T] if diagonal else COVARIANCES
    moments, reach, posterior = exact_posterior(before)
    tree = small_tree(deviations if diagonal else ROOT)
    after, prediction = learn(tree)
    np.testing.assert_allclose(prediction, ALPHA / ALPHA.sum(0) @ reach, rtol=1e-5)
    np.testing.assert_allclose(
        trees.predict(tree, XI[None], np.ones(3, bool))[0], prediction, rtol=1e-5
    )

    for node in range(3):
        first = second = 0
        for path, weight in zip(PATHS, posterior, strict=True):
            sides = [side for n, side in path if n == node] or [0, 1]
            mass, one, two = (sum(moments[node][s][i] for s in sides) for i in range(3))
            first, second = first + weight * one / mass, second + weight * two / mass
        want, root = second - np.outer(first, first), after.splits.root[..., node]
        assert np.abs(first - MEAN[:, node]).max() > 1e-3
        np.testing.assert_allclose(after.splits.mean[:, node], first, atol=1e-5)
        got = root**2 if diagonal else root @ root.T
        np.testing.assert_allclose(got, np.diag(want) if diagonal else want, atol=1e-5)


def expectation(f, alpha, k):
    """E f(π_k) under Dir(α), by quadrature over its marginal."""
    marginal = stats.beta(alpha[k], alpha.sum() - alpha[k])
    return integrate.quad(lambda t: f(t) * marginal.pdf(t), 0, 1)[0]


@pytest.mark.parametrize("leaves", ["newton", "closed-form"])
def test_the_leaves_match_the_exact_posteriors_moments(leaves):
    def moments(parts):
        def each(f):
            return np.array([sum(w * expectation(f, a, k) for w, a in parts) for k in range(3)])

        if leaves == "newton":
            return each(np.log)
        return [*(mean := each(lambda t: t)), (each(np.square) - mean**2).sum()]

    match = dirichlet.match_log_moments if leaves == "newton" else dirichlet.match_moments
    after = np.float64(learn(small_tree(), match)[0].alpha)
    for old, new, w in zip(ALPHA.T, after.T, exact_posterior(COVARIANCES)[2], strict=True):
        want = moments([(1 - w, old), (w, old + np.eye(3)[Y])])
        np.testing.assert_allclose(moments([(1, new)]), want, rtol=2e-5)


def hard_leaves():
    """Empty, pure, huge and surprised leaves, each under weights from tiny to whole."""
    shapes = [
        [1e-3] * 4,
        [1e-3, 1e-3, 1e-3, 30],
        [1e-3, 1e-3, 5, 1e3],
        [1e3, 1e-3, 1e-3, 1e-3],
        [0.3, 1e-3, 2, 0.05],
        [4e4, 3e4, 2e4, 1e4],
        [2, 1e5, 1e-3, 7],
    ]
    weights = [1e-6, 1e-2, 0.5, 0.9, 0.999, 1]
    return np.repeat(shapes, len(weights), 0).T.astype("f"), np.tile(weights, len(shapes)).astype(
        "f"
    )


def solve_eq_20(alpha, w):
    """In float64, by nested bisection: on |α′|, and on each α′ given that."""
    target = (
        special.psi(alpha) - special.psi(alpha.sum()) + w * (np.eye(4)[0] / alpha - 1 / alpha.sum())
    )

    def given(log_total):
        goals = target + special.psi(np.exp(log_total))
        return np.exp(
            [
                optimize.brentq(lambda t, g=g: special.psi(np.exp(t)) - g, -60, 30, xtol=1e-15)
                for g in goals
            ]
        )

    return given(optimize.brentq(lambda t: np.log(given(t).sum()) - t, -12, 13, xtol=1e-15))


def solve_closed_form(alpha, w):
    parts = [(1 - w, alpha), (w, alpha + np.eye(4)[0])]
    mean = sum(p * a / a.sum() for p, a in parts)
    square = sum(p * a * (a + 1) / (a.sum() * (a.sum() + 1)) for p, a in parts).sum()
    return mean * (1 - square) / (square - (mean**2).sum())


@pytest.mark.parametrize(
    ("match", "solve"),
    [(dirichlet.match_log_moments, solve_eq_20), (dirichlet.match_moments, solve_closed_form)],
)
def test_hard_leaves_in_float32(match, solve):
    alpha, w = hard_leaves()
    got = jax.jit(match)(alpha, np.ones((4, 1), bool), np.eye(4, 1, dtype=bool), w)
    want = np.transpose([solve(np.float64(a), float(v)) for a, v in zip(alpha.T, w, strict=True)])
    # An empty leaf magnifies the rounding of w by 1/α, so the tolerance is wide.
    np.testing.assert_allclose(got, np.maximum(want, dirichlet.FLOOR), rtol=1e-2)
    # In the huge leaf the change itself must be right, though it is a millionth of α.
    np.testing.assert_allclose((got - alpha)[:, 30:36], (want - alpha)[:, 30:36], atol=0.02)


def test_the_single_path_is_the_posterior_predictive_of_certain_splits():
    tree = prior_tree(6, features=3)._replace(alpha=jnp.asarray(RNG.uniform(size=(3, 8))))
    certain = tree._replace(splits=Splits(tree.splits.mean, 1e-6 * tree.splits.root))
    xi, known = stack_of_examples(40, 6).xi, jnp.array([True, False, True])
    got = trees.predict_path(tree, xi, known)
    np.testing.assert_allclose(got, trees.predict(certain, xi, known), atol=1e-5)
    assert len(np.unique(got, axis=0)) > 4


def test_the_scale_of_a_split_is_restored_and_changes_nothing():
    tree = small_tree()
    tiny = tree._replace(splits=jax.tree.map(lambda a: a * 2.0**-30, tree.splits))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6), learn(tiny), learn(tree))
