"""A model under scikit-learn's names: any labels, classes that come later, calls of any size."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state, check_X_y
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from ccgjax.bayes.scaling import Scaling
from ccgjax.checks import InputError, require_at_least
from ccgjax.common.rows import row_type
from ccgjax.data.copies import are_repeats, repeat_by_chance, row_hashes
from ccgjax.data.forms import InputForm
from ccgjax.data.lazy import Lazy, Source, mapped
from ccgjax.data.split import Split
from ccgjax.estimators import frames
from ccgjax.estimators.weights import checked_weights, with_repeats
from ccgjax.migrations.pickles import converted_estimator, register_stand_ins
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.encoding import Encoding
from ccgjax.nets.layers import are_images
from ccgjax.settings.importing import name_of_net
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings, complete, resolve_without_data

_RANGE_ROWS = 64  # enough to tell whether most of a column is out of range
register_stand_ins()


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class OnlineClassifier(ClassifierMixin, BaseEstimator):
    """A subclass turns its parameters into the flags of a run."""

    shuffle: bool = True
    passes: int = 1
    random_state: Any = 0
    scaling: Scaling = "robust"
    keep: Sequence[str] = ()

    _fixed: ClassVar[tuple[str, ...]]  # the parameters that shape the state
    _checks: ClassVar[dict[str, Any]]  # for `validate_data`

    def _flags(self, options: dict[str, Any], problem: Problem) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def state_(self) -> Any:
        """The learner's state. Later learning leaves the one that you took as it is."""
        state, self._shared = self._fitted.state, True
        return state

    @state_.setter
    def state_(self, state: Any) -> None:
        self._model, self._shared = self._fitted.replaced(state=state), True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Starts afresh, and learns the rows.

        A row's weight is how often it is learnt. Unless all are whole, they are first scaled to a
        mean of 1.
        """
        require_at_least(1, passes=self.passes)
        with self._undone_on_failure():
            for name in ("_model", "_weighted_calls"):
                vars(self).pop(name, None)
            rows = self._start_or_grow(X, y, None, more_to_come=False)
            rng = np.random.default_rng(self._model.seed)
            weights = 1 if sample_weight is None else sample_weight
            weights = checked_weights(weights, len(rows.y), relative=True)
            identities = np.arange(len(rows.y)) if repeat_by_chance(rows) else row_hashes(rows)
            for earlier_passes in range(self.passes):
                order = with_repeats(weights, rng.spawn(1)[0])
                order = rng.permutation(order) if self.shuffle else order
                self._learn(
                    rows.select(order), are_repeats(identities[order]) | (earlier_passes > 0)
                )
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns more rows. `classes` is never needed; it only adds columns to `predict_proba`.

        A row's weight is how often it is learnt, and a fraction is the chance of once more.
        """
        with self._undone_on_failure():
            rows, revisit = self._start_or_grow(X, y, classes), None
            if sample_weight is not None:
                weights = checked_weights(sample_weight, len(rows.y), relative=False)
                self._weighted_calls = getattr(self, "_weighted_calls", 0) + 1
                rng = np.random.default_rng([self._model.seed, self._weighted_calls])
                order = with_repeats(weights, rng)
                rows, revisit = rows.select(order), are_repeats(order)
            self._learn(rows, revisit)
        return self

    def partial_fit_predict_proba(self, X: Any, y: Any, classes: Any = None) -> np.ndarray:
        """Learns more rows, and returns what it predicted for each before it learnt that row.

        The columns are `classes_` as they stand afterwards. A class has probability 0 until it has
        been learnt, and the very first row has equal probabilities.
        """
        with self._undone_on_failure():
            found = self._learn(self._start_or_grow(X, y, classes), predict_from=0)
        return self._by_class(np.concatenate(found))

    def partial_fit_predict(self, X: Any, y: Any, classes: Any = None) -> np.ndarray:
        """The likeliest labels of `partial_fit_predict_proba`."""
        likeliest = self.partial_fit_predict_proba(X, y, classes).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        model = self._with_current_options(strict=False)
        return self._by_class(self._in_pieces(model.log_probabilities, X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest labels."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        return state | {"_model": self._model.as_stored()} if "_model" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in (state := converted_estimator(state, self._settings_as_json)):
            stored = state["_model"]
            if (net := state["_options"].get("net")) is not None:  # whose name lasts for a process
                stored = stored | {"settings": stored["settings"] | {"net": name_of_net(net)}}
            state = state | {"_model": FittedClassifier.from_stored(stored), "_shared": True}
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def _fitted(self) -> FittedClassifier:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._model

    def _learn(
        self, rows: Split, revisit: np.ndarray | None = None, predict_from: int | None = None
    ) -> list[Any]:
        """Returns each batch's predictions, if any are asked for."""
        predictions = []
        with self._model.on_its_device():
            steps = self._model.partial_fit(
                rows, revisit, predict_from=predict_from, is_shared=self._shared
            )
            for self._model, found in steps:
                self._shared = False
                predictions.append(found)
        if len(rows.y) > 1:  # so that timing a call, as cross_validate does, times its work
            jax.block_until_ready(self._model.state)
        return predictions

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
            arrays = jax.tree.leaves(before["_model"].state) if "_model" in before else ()
            if not any(isinstance(a, jax.Array) and a.is_deleted() for a in arrays):
                vars(self).clear()
                vars(self).update(before)
            raise

    def _learner_options(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

        names = self.__dataclass_fields__.keys() - {"shuffle", "passes", "random_state", "keep"}
        return {name: plain(vars(self)[name]) for name in names if name[0] != "_"}

    def _settings(self, options: dict[str, Any], problem: Problem) -> Settings:
        settings = complete(resolve_without_data(self._flags(options, problem)), problem)
        # Nothing counts as given, so that a memory grows with the classes.
        return dataclasses.replace(settings, given=frozenset())

    def _settings_as_json(self, options: dict[str, Any], problem: dict[str, Any]) -> Any:
        return self._settings(options, Problem.from_json(problem)).as_json()

    def _with_current_options(self, *, strict: bool) -> FittedClassifier:
        """A parameter that does not shape the state, such as a rate, may change at any time."""
        model, options = self._fitted, self._learner_options()
        if options == self._options:
            return model
        if strict and (changed := [k for k in self._fixed if options[k] != self._options[k]]):
            raise InputError(f"{changed[0]} cannot change between calls of partial_fit; call fit")
        options |= {name: self._options[name] for name in self._fixed}
        settings = self._settings(options, model.problem)
        if name := settings.method.first_width:
            settings = settings.overridden(**{name: model.settings[settings.method.key(name)]})
        problem = model.problem._replace(batch_size=settings["batch_size"])
        model = model.replaced(problem=problem).with_settings(settings)
        if strict:
            self._model, self._options = model, options
        return model

    def _start_or_grow(self, X: Any, y: Any, declared: Any, more_to_come: bool = True) -> Split:
        """Checks the rows, and makes room for their labels and categories."""
        if fresh := not self.__sklearn_is_fitted__():
            schema, slots = frames.schema_of(X, y, self.keep, more_to_come=more_to_come), {}
        else:
            schema, slots = (
                self._with_current_options(strict=True).encoding.form.schema,
                self._slots,
            )
        x, y, schema = self._validated(X, y, schema, learning=True)
        given = [y] if declared is None else [y, np.asarray(declared)]
        if not all(slots.keys() >= set(labels.tolist()) for labels in given):
            self.classes_ = _sorted_labels(*given, *([] if fresh else [self.classes_]))
            known = dict.fromkeys([*slots, *self.classes_.tolist()])
            self._slots = slots = {label: slot for slot, label in enumerate(known)}
            self._model = self._started(x, schema) if fresh else self._grown(schema)
        if schema != self._model.encoding.form.schema:
            self._model = self._grown(schema)
        return Split.whole(self._as_learnt(x), np.array([slots[label] for label in y.tolist()]))

    def _started(self, x: Source, schema: Any) -> FittedClassifier:
        pixels = x.dtype == np.uint8 and are_images(x.shape[1:])
        form = InputForm(x.shape[1:], "uint8" if pixels else "float32", schema)
        problem = Problem.of_one_task([*self._slots], form._replace(schema=None))
        self._options, self._shared = self._learner_options(), True
        settings = self._settings(self._options, problem)
        encoding = Encoding.fit(settings, form, Split.whole(x, np.zeros(len(x))).select(slice(0)))
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return FittedClassifier.create(settings, encoding, problem, int(seed))

    def _grown(self, schema: Any) -> FittedClassifier:
        model, self._shared, form = self._model, True, self._model.encoding.form
        form = form.with_schema(schema) if schema else form
        if (net := self._options.get("net")) is not None:
            name_of_net(net)  # as another estimator's may have taken its name since
        with model.on_its_device():
            return model.with_room_for([*self._slots], form)

    def _as_learnt(self, x: Source) -> Source:
        form = self._model.encoding.form
        if x.shape[1:] != form.shape or (form.dtype == "uint8" and x.dtype != np.uint8):
            raise InputError(f"each input must be {form} as before, not {row_type(x)}")
        return x if x.dtype == form.dtype else mapped(lambda rows: rows.astype(np.float32), x)

    def _in_pieces(self, f: Callable[[np.ndarray], Any], X: Any) -> Any:
        model = self._fitted
        x = self._as_learnt(self._validated(X, None, model.encoding.form.schema, learning=False)[0])
        with model.on_its_device():
            if len(x) == 1:  # which must stay fast
                return f(x[np.arange(1)])
            for warning in model.column_warnings(
                x[np.arange(0, len(x), 1 + len(x) // _RANGE_ROWS)]
            ):
                warnings.warn(warning, stacklevel=3)
            found = [f(piece.inputs()) for piece in Split.whole(x, np.zeros(len(x))).pieces()]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *found)

    def _validated(self, X: Any, y: Any, schema: Any, *, learning: bool) -> tuple[Source, Any, Any]:
        """Rows of numbers, their labels and the schema. Sparse rows are made dense piecemeal."""
        if schema is None and self._is_plainly_valid(X, y, learning):
            return X.astype(np.float32, copy=False), y, None
        checks: Any = self._checks | {"accept_sparse": "csr"}
        reset, labels = not self.__sklearn_is_fitted__(), {"y": y} if learning else {}
        if schema:
            validate_data(self, X, reset=reset, skip_check_array=True, **labels)
            numbers, schema = frames.encoded(X, schema, learning=learning)
            checked: Any = (check_X_y if learning else check_array)(numbers, **labels, **checks)
        else:
            checked = validate_data(self, X, reset=reset, **labels, **checks)
        x, y = checked if learning else (checked, None)
        if sparse.issparse(x):
            return Lazy(x.shape[0], lambda rows: x[rows].toarray()), y, schema
        return np.asarray(x), y, schema

    def _is_plainly_valid(self, X: Any, y: Any, learning: bool) -> bool:
        """The usual call in a stream, for which scikit-learn's checks take longer than learning."""
        if not (type(X) is np.ndarray and X.dtype.kind == "f" and self.__sklearn_is_fitted__()):
            return False
        if learning and not (type(y) is np.ndarray and y.shape == X.shape[:1]):
            return False
        known = not learning or (y.dtype.kind in "biuU" and self._slots.keys() >= {*y.tolist()})
        fits = X.shape[1:] == (vars(self)["n_features_in_"],) and X.size > 0
        named = hasattr(self, "feature_names_in_")
        return known and not named and fits and bool(np.abs(X).max() < 1e38)


def _sorted_labels(*labels: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        # A small batch with many classes is usual here, and no sign of a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(labels[0])
        return unique_labels(*labels)
