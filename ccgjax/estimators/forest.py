"""The Bayesian online forest as a scikit-learn estimator."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

from ccgjax.bayes.scaling import Scaler
from ccgjax.common.rows import make_batch, pad_rows
from ccgjax.data.lazy import Source
from ccgjax.estimators.online import OnlineClassifier, Programs, compiled
from ccgjax.learners.bof import RECOMMENDED, Uncertainty, bof, bof_uncertainty

# Rows are padded to one of these sizes, so that calls of any size share a few programs.
_SIZES = (1, 256)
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
    )
    _old_defaults: ClassVar[dict[str, Any]] = {
        "scaling": "standard",
        "cutoff": 0.0,
        "race": False,
        "memory": 0,
    }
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
        return self._in_pieces(lambda x: bof_uncertainty(self._state, x), X)

    @property
    def cumulative_loss_(self) -> np.ndarray:
        return np.asarray(self._state.cumulative_loss)

    @property
    def depth_(self) -> int:
        return self._options["depth"][int(self._state.best)]

    def _learner_options(self) -> dict[str, Any]:
        return super()._learner_options() | {"depth": tuple(np.ravel(self.depth).tolist())}

    def _programs(self, room: int, options: dict[str, Any]) -> Programs:
        # How to predict may be changed at any time.
        current = {"prediction": self.prediction, "calibrate": self.calibrate}
        return compiled(bof, num_classes=room, **options | current)

    def _piece_size(self, rows: Source) -> int:
        return _SIZES[len(rows) > 1]

    def _running_scaler(self) -> Scaler:
        return self._state.scaler

    def _learn_predicting(self, x: Source, y: np.ndarray) -> np.ndarray:
        pieces = self._pieces_learnt(x, y, np.arange(len(y)), np.zeros(len(y), bool))
        return np.concatenate(list(pieces))[: len(y)]

    def _learn(self, x: Source, y: np.ndarray, order: np.ndarray, revisit: np.ndarray) -> None:
        for _ in self._pieces_learnt(x, y, order, revisit):
            pass

    def _pieces_learnt(
        self, x: Source, y: np.ndarray, order: np.ndarray, revisit: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Learns the rows, yielding the predictions for each padded piece."""
        update, state, size = self._current().update_in_place, self._state, _SIZES[-1]
        # Copying takes far longer than learning a row. It is for a state that someone else holds,
        # or that must survive an interrupt between two pieces.
        if self._shared or len(order) > size:
            state = jax.tree.map(jnp.array, state)
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            batch = make_batch(x[rows], y[rows], revisit=revisit[start : start + size])
            # The state holds its randomness.
            state, info = update(None, state, pad_rows(batch, self._piece_size(rows)))
            vars(self).update(state_=state, _shared=False)
            yield np.asarray(info.predictions)
