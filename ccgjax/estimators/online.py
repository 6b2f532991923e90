"""What the estimators share: any labels, classes that come later, and calls of any size."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from ccgjax.base import Learner
from ccgjax.bayes.scaling import Scaling
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.rows import in_pieces, make_batch
from ccgjax.parts.growing import grow


class Programs(NamedTuple):
    init: Callable[..., Any]
    update: Callable[..., Any]
    predictor: Callable[..., Any]
    predict: Callable[..., Any]  # the predictor and its call in one, which copies no state


@functools.lru_cache(maxsize=32)
def compiled(build: Callable[..., Learner[Any]], **options: Any) -> Programs:
    """Kept apart from the estimator, so that clones share programs and pickles hold none."""
    learner = build(**options)

    def predict(state: Any, x: Any) -> Any:
        return learner.predictor(state)(x, None, None)

    return Programs(*map(jax.jit, [*learner, predict]))


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class OnlineClassifier(ClassifierMixin, BaseEstimator):
    """A Learner behind `fit` and `partial_fit`. A subclass says which, and how rows are fed."""

    shuffle: bool = True
    passes: int = 1
    random_state: Any = 0
    scaling: Scaling = "robust"

    _fixed: ClassVar[tuple[str, ...]]  # the parameters that shape the state
    _checks: ClassVar[dict[str, Any]]  # for `validate_data`

    def _programs(self, room: int, options: dict[str, Any]) -> Programs:
        raise NotImplementedError

    def _learn(self, x: np.ndarray, y: np.ndarray, order: np.ndarray) -> None:
        raise NotImplementedError

    def _piece_size(self, rows: np.ndarray) -> int:
        """What to pad these rows to, for prediction."""
        raise NotImplementedError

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
        before = dict(vars(self))
        try:
            x, y = self._start_or_grow(X, y, classes)
            self._learn(x, y, np.arange(len(y)))
        except BaseException:  # a call that fails leaves the estimator as it was
            vars(self).clear()
            vars(self).update(before)
            raise
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        check_is_fitted(self)
        log_probs = self._in_pieces(self._predictor(), X)
        slots = [self._slots[label] for label in self.classes_.tolist()]
        probabilities = np.exp(log_probs[:, slots], dtype=np.float64)
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest labels."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "scaling" not in state:  # pickled by 0.1.0
            old = {"scaling": "standard"}
            state = (
                state | old | ({"_options": state["_options"] | old} if "_options" in state else {})
            )
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def _current(self) -> Programs:
        return self._programs(self._room, self._options)

    def _predictor(self) -> Callable[[np.ndarray], Any]:
        return functools.partial(self._current().predict, self.state_)

    def _learner_options(self) -> dict[str, Any]:
        given = self.get_params(deep=False)
        return {k: v for k, v in given.items() if k not in ("shuffle", "passes", "random_state")}

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        return x

    def _start_or_grow(self, X: Any, y: Any, declared: Any) -> tuple[np.ndarray, np.ndarray]:
        """Checks the rows and makes room for their labels. Returns the inputs and label slots."""
        fresh = not self.__sklearn_is_fitted__()
        x, y = validate_data(self, X, y, reset=fresh, **self._checks)
        x, options = np.asarray(x), self._learner_options()
        if fresh:
            self._form = x.shape[1:], x.dtype
        elif changed := [k for k in self._fixed if options[k] != self._options[k]]:
            raise InputError(f"{changed[0]} cannot change between calls of partial_fit; call fit")
        x = self._inputs(x)

        given = [y] if declared is None else [y, np.asarray(declared)]
        slots = {} if fresh else dict(self._slots)
        known = len(slots)
        for labels in given:
            for label in labels.tolist():
                slots.setdefault(label, len(slots))
        if len(slots) > known:
            classes = _sorted_labels(*given, *([] if fresh else [self.classes_]))
            seed = check_random_state(self.random_state).randint(2**31) if fresh else self._seed
            if fresh or len(slots) > self._room:
                room = len(slots) | 3  # it grows in steps, as each size compiles anew
                state = self._programs(room, options).init(
                    jax.random.key(seed), make_batch(x[:1], [0])
                )
                self.state_, self._room = state if fresh else grow(self.state_, state), room
            self.classes_, self._seed = classes, seed
        self._options, self._slots = options, slots
        return x, np.array([slots[label] for label in y.tolist()])

    def _in_pieces(self, f: Callable[..., Any], X: Any) -> Any:
        check_is_fitted(self)
        x = self._inputs(np.asarray(validate_data(self, X, reset=False, **self._checks)))
        return in_pieces(f, x, self._piece_size(x))


def _sorted_labels(*labels: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        # A small batch with many classes is usual here, and no sign of a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(labels[0])
        return unique_labels(*labels)
