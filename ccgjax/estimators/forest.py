"""The Bayesian online forest as a scikit-learn estimator."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import jax
import numpy as np

from ccgjax.common.rows import make_batch, pad_rows
from ccgjax.estimators.online import OnlineClassifier, Programs, compiled
from ccgjax.learners.bof import Uncertainty, bof, bof_uncertainty

# Rows are padded to one of these sizes, so that calls of any size share a few programs.
_SIZES = (1, 256)
_DEFAULTS = bof.__kwdefaults__ or {}


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class BayesianForestClassifier(OnlineClassifier):
    """A Bayesian online forest. It takes raw columns, NaN, and labels that it has not met before.

    The parameters are those of `ccgjax.bof`, and these:

    Args:
        shuffle: whether `fit` shuffles the rows, as one pass over sorted ones learns badly.
            `partial_fit` always keeps their order.
        passes: how often `fit` goes over the rows.
        random_state: a seed, or None for a fresh one at each fit.
        scaling: as in `ccgjax.bof`, but "robust" by default.

    Attributes:
        classes_: the labels so far, sorted. They are the columns of `predict_proba`.
        cumulative_loss_: for each depth, −log of the mean probability that it gave each label
            before learning it.
        depth_: the depth with the least such loss, which makes the predictions.

    Examples:
        >>> forest = BayesianForestClassifier(trees=4, depth=3)
        >>> forest = forest.partial_fit([[0.0], [9.0]] * 20, ["low", "high"] * 20)
        >>> forest.predict([[1.0], [8.0]]).tolist()
        ['low', 'high']
    """

    _fixed: ClassVar[tuple[str, ...]] = (
        "trees",
        "depth",
        "features",
        "covariance",
        "projection",
        "prior",
        "scaling",
    )
    _checks: ClassVar[dict[str, Any]] = {"dtype": np.float32, "ensure_all_finite": "allow-nan"}

    trees: int = _DEFAULTS["trees"]
    depth: int | Sequence[int] = _DEFAULTS["depth"]
    features: int | Literal["auto", "all"] = _DEFAULTS["features"]
    covariance: Literal["full", "diagonal"] = _DEFAULTS["covariance"]
    projection: int | None = _DEFAULTS["projection"]
    bagging: bool = _DEFAULTS["bagging"]
    leaves: Literal["closed-form", "newton"] = _DEFAULTS["leaves"]
    prior: float = _DEFAULTS["prior"]
    forgetting: float = _DEFAULTS["forgetting"]
    prediction: Literal["posterior", "path"] = _DEFAULTS["prediction"]
    calibrate: bool = _DEFAULTS["calibrate"]
    max_bytes: int | None = _DEFAULTS["max_bytes"]

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """Each row's predictive entropy, and how much of it is disagreement between the trees."""
        return self._in_pieces(lambda x: bof_uncertainty(self.state_, x), X)

    @property
    def cumulative_loss_(self) -> np.ndarray:
        return np.asarray(self.state_.cumulative_loss)

    @property
    def depth_(self) -> int:
        return self._options["depth"][self.cumulative_loss_.argmin()]

    def _learner_options(self) -> dict[str, Any]:
        return super()._learner_options() | {"depth": tuple(np.ravel(self.depth).tolist())}

    def _programs(self, room: int, options: dict[str, Any]) -> Programs:
        # How to predict may be changed at any time.
        current = {"prediction": self.prediction, "calibrate": self.calibrate}
        return compiled(bof, num_classes=room, **options | current)

    def _piece_size(self, rows: np.ndarray) -> int:
        return _SIZES[len(rows) > 1]

    def _learn(self, x: np.ndarray, y: np.ndarray, order: np.ndarray) -> None:
        update = self._current().update
        for start in range(0, len(order), _SIZES[-1]):
            rows = order[start : start + _SIZES[-1]]
            batch = pad_rows(make_batch(x[rows], y[rows]), self._piece_size(rows))
            self.state_ = update(None, self.state_, batch)[0]  # the state holds its randomness
        jax.block_until_ready(self.state_)
