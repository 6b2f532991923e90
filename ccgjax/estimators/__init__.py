"""The scikit-learn face of the library."""

import os

from ccgjax.estimators.committee import CommitteeClassifier
from ccgjax.estimators.deepccg import DeepCCGClassifier
from ccgjax.estimators.forest import BayesianForestClassifier

__all__ = ["BayesianForestClassifier", "CommitteeClassifier", "DeepCCGClassifier"]

# scikit-learn runs estimators in several processes, and JAX would take 75% of a GPU in each.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
