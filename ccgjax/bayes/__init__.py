"""Bayesian models as array maths: the moments of examples, and heads that turn them into scores."""

from ccgjax.bayes.drift import carried, drift_of
from ccgjax.bayes.gaussian import gaussian_head, pooled_variance_head
from ccgjax.bayes.heads import Head, moments_head
from ccgjax.bayes.ridge import ridge_head
from ccgjax.bayes.shared import cosine_head, shared_covariance_head
from ccgjax.bayes.statistics import Moments, merge, moments, subtract

__all__ = [
    "Head",
    "Moments",
    "carried",
    "cosine_head",
    "drift_of",
    "gaussian_head",
    "merge",
    "moments",
    "moments_head",
    "pooled_variance_head",
    "ridge_head",
    "shared_covariance_head",
    "subtract",
]
