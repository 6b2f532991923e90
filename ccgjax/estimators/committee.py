"""The committee for tables as a scikit-learn estimator."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ccgjax.estimators.online import OnlineClassifier
from ccgjax.learners.table_committee import table_committee
from ccgjax.settings.problem import Problem

_DEFAULTS = table_committee.__kwdefaults__ or {}
_OPINIONS = ("forest", "gaussians", "nearest", "latest")


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class CommitteeClassifier(OnlineClassifier):
    """The default for tables. It takes raw columns, NaN, and labels that it has not met before.

    It takes arrays, sparse matrices, and DataFrames with text and categorical columns. The
    parameters are those of `ccgjax.table_committee`, and these:

    Args:
        shuffle: whether `fit` shuffles the rows. `partial_fit` always keeps their order.
        passes: how often `fit` goes over the rows.
        random_state: a seed, or None for a fresh one at each fit.
        keep: a DataFrame's columns to learn from, though they look like identifiers or times.

    Attributes:
        classes_: the labels so far, sorted. They are the columns of `predict_proba`.
        weights_: of the forest, the Gaussians, the nearest rows and the latest rows, by name.

    Examples:
        >>> model = CommitteeClassifier(trees=4, depth=3)
        >>> model = model.partial_fit([[0.0], [9.0]] * 20, ["low", "high"] * 20)
        >>> model.predict([[1.0], [8.0]]).tolist()
        ['low', 'high']
    """

    _fixed: ClassVar[tuple[str, ...]] = ("memory", "trees", "depth", "projection", "scaling")
    _checks: ClassVar[dict[str, Any]] = {"dtype": np.float32, "ensure_all_finite": "allow-nan"}

    memory: int | Literal["auto"] = _DEFAULTS["memory"]
    neighbours: int = _DEFAULTS["neighbours"]
    trees: int = _DEFAULTS["trees"]
    depth: int | Sequence[int] = _DEFAULTS["depth"]
    projection: int | None = _DEFAULTS["projection"]
    max_bytes: int | None = _DEFAULTS["max_bytes"]

    @property
    def weights_(self) -> dict[str, float]:
        return dict(zip(_OPINIONS, self._fitted.state.weights.tolist(), strict=True))

    def _flags(self, options: dict[str, Any], problem: Problem) -> dict[str, Any]:
        return options | {"method": "committee"}
