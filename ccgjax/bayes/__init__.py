"""Bayesian models as array maths."""

from ccgjax.bayes.gaussian import Head, gaussian_head
from ccgjax.bayes.shared import shared_covariance_head

__all__ = ["Head", "gaussian_head", "shared_covariance_head"]
