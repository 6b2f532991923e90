"""What the estimators share: any labels, classes that come later, and calls of any size."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state, check_X_y
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from ccgjax.base import Learner
from ccgjax.bayes.scaling import Scaler, Scaling
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.rows import in_pieces, make_batch
from ccgjax.data.lazy import Lazy, Source
from ccgjax.estimators.categories import encoded, find_categories
from ccgjax.estimators.weights import checked_weights, repeated
from ccgjax.parts.growing import grow
from ccgjax.runs.column_warnings import out_of_running_range

_RANGE_ROWS = 64  # enough to tell whether most of a column is out of range


class Programs(NamedTuple):
    init: Callable[..., Any]
    update: Callable[..., Any]
    predictor: Callable[..., Any]
    update_in_place: Callable[..., Any]  # which uses up the state that it is given
    predict: Callable[..., Any]  # the predictor and its call in one, which copies no state


@functools.lru_cache(maxsize=32)
def compiled(build: Callable[..., Learner[Any]], **options: Any) -> Programs:
    """Kept apart from the estimator, so that clones share programs and pickles hold none."""
    learner = build(**options)

    def predict(state: Any, x: Any) -> Any:
        return learner.predictor(state)(x, None, None)

    init, update, predictor = map(jax.jit, learner)
    in_place = jax.jit(learner.update, donate_argnums=1)
    return Programs(init, update, predictor, in_place, jax.jit(predict))


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class OnlineClassifier(ClassifierMixin, BaseEstimator):
    """A Learner behind `fit` and `partial_fit`. A subclass says which, and how rows are fed."""

    shuffle: bool = True
    passes: int = 1
    random_state: Any = 0
    scaling: Scaling = "robust"

    _fixed: ClassVar[tuple[str, ...]]  # the parameters that shape the state
    _checks: ClassVar[dict[str, Any]]  # for `validate_data`
    _old_defaults: ClassVar[dict[str, Any]] = {"scaling": "standard"}  # for pickles that lack them

    @property
    def state_(self) -> Any:
        """The learner's state. Later learning leaves the one that you took as it is."""
        state, self._shared = self._state, True
        return state

    @state_.setter
    def state_(self, state: Any) -> None:
        vars(self).update(state_=state, _shared=True)

    @property
    def _state(self) -> Any:
        check_is_fitted(self)
        return vars(self)["state_"]

    def _programs(self, room: int, options: dict[str, Any]) -> Programs:
        raise NotImplementedError

    def _learn(self, x: Source, y: np.ndarray, order: np.ndarray, revisit: np.ndarray) -> None:
        raise NotImplementedError

    def _learn_predicting(self, x: Source, y: np.ndarray) -> np.ndarray:
        """Learns the rows in order. Returns each one's log probabilities from beforehand."""
        raise NotImplementedError

    def _piece_size(self, rows: Source) -> int:
        """What to pad these rows to, for prediction."""
        raise NotImplementedError

    def _running_scaler(self) -> Scaler | None:
        """The one that clips its inputs, if there is one."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Starts afresh, and learns the rows.

        A row's weight is how often it is learnt. Unless all are whole, they are first scaled to a
        mean of 1.
        """
        require_at_least(1, passes=self.passes)
        with self._undone_on_failure():
            for name in ("state_", "_scaler", "_steps", "_weighted_calls"):
                vars(self).pop(name, None)
            x, y = self._start_or_grow(X, y, None)
            rng, rows = np.random.default_rng(self._seed), np.arange(len(y))
            weights = 1 if sample_weight is None else sample_weight
            weights = checked_weights(weights, len(y), relative=True)
            for earlier_passes in range(self.passes):
                order = repeated(rows, weights, rng.spawn(1)[0])
                order = rng.permutation(order) if self.shuffle else order
                self._learn(x, y, order, _are_repeats(order) | (earlier_passes > 0))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns more rows. `classes` is never needed; it only adds columns to `predict_proba`.

        A row's weight is how often it is learnt, and a fraction is the chance of once more.
        """
        with self._undone_on_failure():
            x, y = self._start_or_grow(X, y, classes)
            order, revisit = np.arange(len(y)), np.zeros(len(y), bool)
            if sample_weight is not None:
                weights = checked_weights(sample_weight, len(y), relative=False)
                self._weighted_calls = getattr(self, "_weighted_calls", 0) + 1
                rng = np.random.default_rng([self._seed, self._weighted_calls])
                revisit = _are_repeats(order := repeated(order, weights, rng))
            if len(order):
                self._learn(x, y, order, revisit)
        return self

    def partial_fit_predict_proba(self, X: Any, y: Any, classes: Any = None) -> np.ndarray:
        """Learns more rows, and returns what it predicted for each before it learnt that row.

        The columns are `classes_` as they stand afterwards. A class has probability 0 until it has
        been learnt, and the very first row has equal probabilities.
        """
        with self._undone_on_failure():
            log_probs = self._learn_predicting(*self._start_or_grow(X, y, classes))
        return self._by_class(log_probs)

    def partial_fit_predict(self, X: Any, y: Any, classes: Any = None) -> np.ndarray:
        """The likeliest labels of `partial_fit_predict_proba`."""
        likeliest = self.partial_fit_predict_proba(X, y, classes).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        check_is_fitted(self)
        return self._by_class(self._in_pieces(self._predictor(), X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest labels."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _by_class(self, log_probs: np.ndarray) -> np.ndarray:
        slots = [self._slots[label] for label in self.classes_.tolist()]
        probabilities = np.exp(log_probs[:, slots], dtype=np.float64)
        return probabilities / probabilities.sum(1, keepdims=True)

    @contextlib.contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            # An interrupt can come just after an update in place, and then that update stands.
            arrays = jax.tree.leaves(before.get("state_"))
            if not any(isinstance(a, jax.Array) and a.is_deleted() for a in arrays):
                vars(self).clear()
                vars(self).update(before)
            raise

    def __getstate__(self) -> Any:
        if self.__sklearn_is_fitted__():
            self._shared = True  # as a shallow copy will have the same arrays
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        old = {name: value for name, value in self._old_defaults.items() if name not in state}
        if "state_" in state:
            state = {"_categories": {}, "_shared": True, **state}
            state["_options"] = state["_options"] | old
        super().__setstate__(state | old)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "state_" in vars(self)

    def _current(self) -> Programs:
        return self._programs(self._room, self._options)

    def _predictor(self) -> Callable[[np.ndarray], Any]:
        return functools.partial(self._current().predict, self._state)

    def _learner_options(self) -> dict[str, Any]:
        names = {field.name for field in dataclasses.fields(self)}
        return {k: getattr(self, k) for k in sorted(names - {"shuffle", "passes", "random_state"})}

    def _inputs(self, x: Source) -> Source:
        return x

    def _start_or_grow(self, X: Any, y: Any, declared: Any) -> tuple[Source, np.ndarray]:
        """Checks the rows and makes room for their labels. Returns the inputs and label slots."""
        fresh = not self.__sklearn_is_fitted__()
        if fresh:
            self._categories = find_categories(X)
        x, y = self._validated(X, y, learning=True)
        options = self._learner_options()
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
                    jax.random.key(seed), make_batch(x[np.arange(1)], [0])
                )
                self.state_, self._room = state if fresh else grow(self._state, state), room
            self.classes_, self._seed = classes, seed
        self._options, self._slots = options, slots
        return x, np.array([slots[label] for label in y.tolist()])

    def _in_pieces(self, f: Callable[..., Any], X: Any) -> Any:
        check_is_fitted(self)
        x = self._inputs(self._validated(X, None, learning=False)[0])
        if len(x) > 1 and (scaler := self._running_scaler()):  # one row's call must stay fast
            sample = x[np.arange(0, len(x), 1 + len(x) // _RANGE_ROWS)]
            for warning in out_of_running_range(sample, self._input_names(), scaler):
                warnings.warn(warning, stacklevel=3)
        return in_pieces(lambda rows: f(x[rows]), np.arange(len(x)), self._piece_size(x))

    def _input_names(self) -> list[str]:
        """The column that each input comes from."""
        names = getattr(self, "feature_names_in_", range(vars(self)["n_features_in_"]))
        widths = {place: each.width for place, each in self._categories.items()}
        return [str(name) for place, name in enumerate(names) for _ in range(widths.get(place, 1))]

    def _validated(self, X: Any, y: Any, *, learning: bool) -> tuple[Source, Any]:
        """Rows of numbers, and their labels. Sparse ones are made dense a piece at a time."""
        if self._is_plainly_valid(X, y, learning):
            return X.astype(np.float32, copy=False), y
        checks: Any = self._checks | {"accept_sparse": "csr"}
        reset, labels = not self.__sklearn_is_fitted__(), {"y": y} if learning else {}
        if self._categories:
            validate_data(self, X, reset=reset, skip_check_array=True, **labels)
            table, known = pd.DataFrame(X), self._categories.items()
            if learning:
                self._categories = {i: each.extended(table.iloc[:, i]) for i, each in known}
            check = check_X_y if learning else check_array
            checked: Any = check(encoded(table, self._categories), **labels, **checks)
        else:
            checked = validate_data(self, X, reset=reset, **labels, **checks)
        x, y = checked if learning else (checked, None)
        if sparse.issparse(x):
            return Lazy(x.shape[0], lambda rows: x[rows].toarray()), y
        return np.asarray(x), y

    def _is_plainly_valid(self, X: Any, y: Any, learning: bool) -> bool:
        """The usual call in a stream, for which scikit-learn's checks take longer than learning."""
        if not (type(X) is np.ndarray and X.dtype.kind == "f" and self.__sklearn_is_fitted__()):
            return False
        if learning and not (type(y) is np.ndarray and y.shape == X.shape[:1]):
            return False
        known = not learning or (y.dtype.kind in "biuU" and self._slots.keys() >= {*y.tolist()})
        named = self._categories or hasattr(self, "feature_names_in_")
        fits = X.shape[1:] == (vars(self)["n_features_in_"],) and X.size > 0
        return known and not named and fits and bool(np.abs(X).max() < 1e38)


def _are_repeats(order: np.ndarray) -> np.ndarray:
    repeats = np.ones(len(order), bool)
    repeats[np.unique(order, return_index=True)[1]] = False
    return repeats


def _sorted_labels(*labels: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        # A small batch with many classes is usual here, and no sign of a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(labels[0])
        return unique_labels(*labels)
