"""The contract that every learner keeps, as tests that you can run on your own."""

from ccgjax.testing.contract import check_learner
from ccgjax.testing.transformations import check_gradients, check_options

__all__ = ["check_gradients", "check_learner", "check_options"]
