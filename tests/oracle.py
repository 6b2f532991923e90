"""The DeepCCG paper's equations in float64 NumPy and SciPy, sharing no code with the library."""

import itertools

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def log_predictive(z, support_z, support_y, classes, variance):
    """Eq. 2 for one example: a dict from class to log probability."""
    densities = {}
    for c in classes:
        if len(own := np.float64(support_z[support_y == c])):
            spread = 1 + 1 / len(own) if variance is None else variance
            densities[c] = multivariate_normal(own.mean(0), spread).logpdf(np.float64(z))
    total = logsumexp(list(densities.values())) if densities else 0
    return {c: density - total for c, density in densities.items()}


def step_loss(z, y, allowed, support_z, support_y, variance):
    """The negative of Eq. 3's sum."""
    return -sum(
        log_predictive(point, support_z, support_y, np.flatnonzero(classes), variance).get(label, 0)
        for point, label, classes in zip(z, y, allowed, strict=True)
    )


def kl(first, second):
    """The general formula for two Gaussians, on the posteriors that two sets of points give."""
    size = first.shape[1]
    p, q = np.eye(size) / len(first), np.eye(size) / len(second)
    gap, inverse = np.float64(second).mean(0) - np.float64(first).mean(0), np.linalg.inv(q)
    logdets = np.linalg.slogdet(q)[1] - np.linalg.slogdet(p)[1]
    return 0.5 * (np.trace(inverse @ p) + gap @ inverse @ gap - size + logdets)


def selection_error(z, subset):
    """Eq. 4."""
    z = np.float64(z)
    return ((z.mean(0) - z[subset].mean(0)) ** 2).sum()


def best_selection_error(z, size):
    return min(selection_error(z, list(s)) for s in itertools.combinations(range(len(z)), size))


def lasso_loss(beta, z, penalty):
    """Eq. 5."""
    z, norm = np.float64(z), np.abs(beta).sum()
    return ((z.mean(0) - beta @ z / norm) ** 2).sum() + penalty * norm


def gradient(f, at, step=1e-6):
    """Central differences."""
    nudges = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(f(at + d) - f(at - d)) / (2 * step) for d in nudges], at.shape)
