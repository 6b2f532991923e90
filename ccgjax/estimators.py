"""The scikit-learn face of the library."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from ccgjax.base import InputError, make_batch, pad_rows, require_at_least
from ccgjax.learners.bof import Uncertainty, bof, bof_uncertainty
from ccgjax.learners.grow import grow

__all__ = ["BayesianForestClassifier"]

# Rows are padded to one of these sizes, so that calls of any size share a few programs.
_SIZES = (1, 256)
_TABLE: dict[str, Any] = {"dtype": np.float32, "ensure_all_finite": "allow-nan"}


class BayesianForestClassifier(ClassifierMixin, BaseEstimator):
    """A Bayesian online forest. It takes raw columns, NaN, and labels that it has not met before.

    The parameters are those of `ccgjax.bof`, and these:

    Args:
        shuffle: whether `fit` shuffles the rows, as one pass over sorted ones learns badly.
            `partial_fit` always keeps their order.
        passes: how often `fit` goes over the rows.
        random_state: a seed, or None for a fresh one at each fit.

    Attributes:
        classes_: the labels so far, sorted. They are the columns of `predict_proba`.
        cumulative_loss_: for each depth, −log of the mean probability that it gave each label
            before learning it.
        depth_: the depth with the least such loss, which makes the predictions.

    >>> forest = BayesianForestClassifier(trees=4, depth=3)
    >>> forest = forest.partial_fit([[0.0], [9.0]] * 20, ["low", "high"] * 20)
    >>> forest.predict([[1.0], [8.0]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        *,
        trees: int = 16,
        depth: int | Sequence[int] = (5, 8),
        features: int | Literal["auto", "all"] = "auto",
        covariance: Literal["full", "diagonal"] = "full",
        projection: int | None = None,
        bagging: bool = False,
        leaves: Literal["closed-form", "newton"] = "closed-form",
        prior: float = 0.001,
        forgetting: float = 0.0,
        prediction: Literal["posterior", "path"] = "posterior",
        calibrate: bool = False,
        max_bytes: int | None = None,
        shuffle: bool = True,
        passes: int = 1,
        random_state: Any = 0,
    ) -> None:
        self.trees = trees
        self.depth = depth
        self.features = features
        self.covariance = covariance
        self.projection = projection
        self.bagging = bagging
        self.leaves = leaves
        self.prior = prior
        self.forgetting = forgetting
        self.prediction = prediction
        self.calibrate = calibrate
        self.max_bytes = max_bytes
        self.shuffle = shuffle
        self.passes = passes
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Starts afresh, and learns the rows."""
        require_at_least(1, passes=self.passes)
        self.__dict__.pop("state_", None)
        x, y = self._start_or_grow(X, y, None)
        rng = np.random.default_rng(self._seed)
        for _ in range(self.passes):
            self._learn(x, y, rng.permutation(len(y)) if self.shuffle else np.arange(len(y)))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learns more rows. `classes` is never needed; it only adds columns to `predict_proba`."""
        x, y = self._start_or_grow(X, y, classes)
        self._learn(x, y, np.arange(len(y)))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        log_probs = self._in_pieces(lambda state, x: self._programs().predict(state, x), X)
        slots = [self._slots[label] for label in self.classes_.tolist()]
        probabilities = np.exp(log_probs[:, slots], dtype=np.float64)
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest labels."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """Each row's predictive entropy, and how much of it is disagreement between the trees."""
        return self._in_pieces(bof_uncertainty, X)

    @property
    def cumulative_loss_(self) -> np.ndarray:
        return np.asarray(self.state_.cumulative_loss)

    @property
    def depth_(self) -> int:
        return self._options["depth"][self.cumulative_loss_.argmin()]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _start_or_grow(self, X: Any, y: Any, declared: Any) -> tuple[np.ndarray, np.ndarray]:
        """Checks the rows and makes room for their labels. Returns the inputs and label slots."""
        fresh = not self.__sklearn_is_fitted__()
        x, y = validate_data(self, X, y, reset=fresh, **_TABLE)
        options = self.get_params() | {"depth": tuple(np.ravel(self.depth).tolist())}
        options = {
            k: v for k, v in options.items() if k not in ("shuffle", "passes", "random_state")
        }
        if not fresh and (changed := [k for k in _FIXED if options[k] != self._options[k]]):
            raise InputError(f"{changed[0]} cannot change between calls of partial_fit; call fit")

        given = [y] if declared is None else [y, np.asarray(declared)]
        slots = {} if fresh else dict(self._slots)
        known = len(slots)
        for labels in given:
            for label in labels.tolist():
                slots.setdefault(label, len(slots))
        if len(slots) > known:
            classes = _sorted_labels(*given, *([] if fresh else [self.classes_]))
            seed = check_random_state(self.random_state).randint(2**31) if fresh else self._seed
            state = None if fresh else self.state_
            if state is None or len(slots) > len(state.seen):
                # Room grows in steps, as each size compiles anew.
                init = _compiled(len(slots) | 3, **options).init
                larger = init(jax.random.key(seed), make_batch(x[:1], [0]))
                state = larger if state is None else grow(state, larger)
            self.classes_, self._seed, self.state_ = classes, seed, state
        self._options, self._slots = options, slots
        return np.asarray(x), np.array([slots[label] for label in y.tolist()])

    def _learn(self, x: np.ndarray, y: np.ndarray, order: np.ndarray) -> None:
        update = self._programs().update
        for start in range(0, len(order), _SIZES[-1]):
            rows = order[start : start + _SIZES[-1]]
            self.state_ = update(self.state_, pad_rows(make_batch(x[rows], y[rows]), _size(rows)))
        jax.block_until_ready(self.state_)

    def _in_pieces(self, f: Callable[..., Any], X: Any) -> Any:
        check_is_fitted(self)
        x: Any = validate_data(self, X, reset=False, **_TABLE)
        pieces = np.split(x, range(_SIZES[-1], len(x), _SIZES[-1]))
        results = [f(self.state_, pad_rows(piece, _size(piece))) for piece in pieces]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(x)], *results)

    def _programs(self) -> "_Programs":
        # How to predict may be changed at any time.
        current = {"prediction": self.prediction, "calibrate": self.calibrate}
        return _compiled(len(self.state_.seen), **self._options | current)


_FIXED = ("trees", "depth", "features", "covariance", "projection", "prior")


class _Programs(NamedTuple):
    init: Callable[..., Any]
    update: Callable[..., Any]
    predict: Callable[..., Any]


@functools.lru_cache(maxsize=32)
def _compiled(num_classes: int, **options: Any) -> _Programs:
    """Kept apart from the estimator, so that clones share programs and pickles hold none."""
    learner = bof(num_classes=num_classes, **options)
    return _Programs(
        jax.jit(learner.init),
        jax.jit(lambda state, batch: learner.update(jax.random.key(0), state, batch)[0]),
        jax.jit(lambda state, x: learner.predictor(state)(x, None, None)),
    )


def _sorted_labels(*labels: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        # A small batch with many classes is usual here, and no sign of a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(labels[0])
        return unique_labels(*labels)


def _size(rows: np.ndarray) -> int:
    return next(size for size in _SIZES if size >= len(rows))
