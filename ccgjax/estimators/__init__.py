"""The scikit-learn face of the library."""

from ccgjax.estimators.deepccg import DeepCCGClassifier
from ccgjax.estimators.forest import BayesianForestClassifier

__all__ = ["BayesianForestClassifier", "DeepCCGClassifier"]
