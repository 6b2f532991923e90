"""Bayesian models as array maths."""

from ccgjax.bayes.gaussian import Head, gaussian_head

__all__ = ["Head", "gaussian_head"]
