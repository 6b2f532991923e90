"""The Bayesian online forest as a scikit-learn estimator."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ccgjax.common.rows import in_pieces, nodes_of
from ccgjax.estimators.online import OnlineClassifier
from ccgjax.learners.bof import RECOMMENDED, bof, bof_uncertainty
from ccgjax.learners.forest import Uncertainty
from ccgjax.parts.race import RacedState
from ccgjax.settings.problem import Problem

_DEFAULTS = (bof.__kwdefaults__ or {}) | RECOMMENDED


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class BayesianForestClassifier(OnlineClassifier):
    """A Bayesian online forest. It takes raw columns, NaN, and labels that it has not met before.

    It takes arrays, sparse matrices, and DataFrames with text and categorical columns. The
    parameters are those of `ccgjax.bof`, with the defaults of `--method bof`, and these:

    Args:
        shuffle: whether `fit` shuffles the rows, as one pass over sorted ones learns badly.
            `partial_fit` always keeps their order.
        passes: how often `fit` goes over the rows.
        random_state: a seed, or None for a fresh one at each fit.
        keep: a DataFrame's columns to learn from, though they look like identifiers or times.

    Attributes:
        classes_: the labels so far, sorted. They are the columns of `predict_proba`.
        cumulative_loss_: for each depth, −log of the mean probability that it gave each label
            before learning it.
        depth_: the depth that makes the predictions.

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
        "cutoff",
        "race",
        "memory",
        "calibrate",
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
    cutoff: float = _DEFAULTS["cutoff"]
    race: bool = _DEFAULTS["race"]
    memory: int | Literal["auto"] = _DEFAULTS["memory"]

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """Each row's predictive entropy, and how much of it is disagreement between the trees."""
        model = self._fitted
        measure = functools.partial(bof_uncertainty, model.state)
        return self._in_pieces(lambda x: in_pieces(measure, x, model.padded(len(x))), X)

    @property
    def cumulative_loss_(self) -> np.ndarray:
        return np.asarray(self._race.cumulative_loss)

    @property
    def depth_(self) -> int:
        return self._fitted.settings["method.depth"][int(self._race.best)]

    @property
    def _race(self) -> RacedState:
        return nodes_of(RacedState, self._fitted.state)[0]

    def _learner_options(self) -> dict[str, Any]:
        return super()._learner_options() | {"depth": tuple(np.ravel(self.depth).tolist())}

    def _flags(self, options: dict[str, Any], problem: Problem) -> dict[str, Any]:
        return options | {"method": "bof"}
