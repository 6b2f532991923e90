"""DeepCCG as a scikit-learn estimator."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from sklearn.preprocessing import StandardScaler

from ccgjax import nets
from ccgjax.base import Key, Learner, PyTree
from ccgjax.bayes.scaling import Scaler, Scaling, fresh, observe, standardise
from ccgjax.checks import InputError, explained, require_at_least, require_one_of
from ccgjax.common.rows import make_batch, pad_rows, row_type
from ccgjax.data.lazy import Source, mapped
from ccgjax.embedding import Embedding, as_embedding
from ccgjax.estimators.online import OnlineClassifier, Programs, compiled
from ccgjax.learners.deepccg import deepccg
from ccgjax.nets.layers import are_images
from ccgjax.training.evaluation import call_predictor
from ccgjax.training.loop import NonFiniteError

_PIECE = 256


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class DeepCCGClassifier(OnlineClassifier):
    """DeepCCG without task labels. Later calls of `partial_fit` may bring new classes.

    It takes uint8 images, or a table of raw columns, which it scales by all rows so far: an array,
    a sparse matrix, or a DataFrame that may have text. NaN is a missing value.

    Args:
        net: the embedding. By default an MLP for a table, and the paper's ResNet for images.
        memory_per_class: stored examples a class.
        replay_size: stored examples replayed at each step.
        learning_rate: for SGD, on a gradient that is clipped to length 10.
        batch_size: new rows a step.
        shuffle: whether `fit` shuffles the rows. `partial_fit` always keeps their order.
        passes: how often `fit` goes over the rows.
        random_state: a seed, or None for a fresh one at each fit.
        scaling: "robust" scales a column by rank if it has wild values. "standard" never does.

    Attributes:
        classes_: the labels so far, sorted. They are the columns of `predict_proba`.

    Examples:
        >>> model = DeepCCGClassifier()
        >>> model = model.partial_fit([[0.0, 0.0], [9.0, 0.0]] * 5, ["cat", "dog"] * 5)
        >>> model = model.partial_fit([[0.0, 9.0]] * 10, ["emu"] * 10)
        >>> model.predict([[8.0, 1.0], [1.0, 8.0]]).tolist()
        ['dog', 'emu']
    """

    _fixed: ClassVar[tuple[str, ...]] = ("net", "memory_per_class", "scaling")
    _checks: ClassVar[dict[str, Any]] = {
        "dtype": [np.float32, np.uint8],
        "allow_nd": True,
        "ensure_all_finite": "allow-nan",
    }

    net: Any = None
    memory_per_class: int = 20
    replay_size: int = 10
    learning_rate: float = 0.02
    batch_size: int = 10

    def _programs(self, room: int, options: dict[str, Any]) -> Programs:
        options = {name: value for name, value in options.items() if name != "batch_size"}
        with explained("net must be hashable, so give its fields tuples, not lists", TypeError):
            hash(options["net"])
        return compiled(_build, num_classes=room, images=self._has_images(), **options)

    def _has_images(self) -> bool:
        shape, dtype = self._form
        return dtype == np.uint8 and are_images(shape)

    def _inputs(self, x: Source) -> Source:
        shape, dtype = self._form
        if x.shape[1:] != shape or (self._has_images() and x.dtype != dtype):
            raise InputError(
                f"each input must be {dtype}{list(shape)} as before, not {row_type(x)}"
            )
        return x if self._has_images() else mapped(lambda rows: rows.astype(np.float32), x)

    def _predictor(self) -> Callable[[np.ndarray], Any]:
        predictor = self._current().predictor(self._state)  # embeds the memory once
        return lambda x: call_predictor(predictor, x, None, None)

    def _piece_size(self, rows: Source) -> int:
        return 50 if self._has_images() else _PIECE

    def _running_scaler(self) -> Scaler | None:
        clips = not self._has_images() and self._options["scaling"] == "robust"
        return self._state.stats[0] if clips else None

    def _learn_predicting(self, x: Source, y: np.ndarray) -> np.ndarray:
        """A batch is predicted as a whole, before any of it is learnt."""
        require_at_least(1, batch_size=self.batch_size)
        predictions = []
        for rows in _cut(np.arange(len(y)), self.batch_size):
            inputs, count = x[rows], len(rows)
            log_probs = self._current().predict(self._state, pad_rows(inputs, self.batch_size))
            predictions.append(np.asarray(log_probs)[:count])
            self._learn(inputs, y[rows], np.arange(count), np.zeros(count, bool))
        return np.concatenate(predictions)

    def _learn(self, x: Source, y: np.ndarray, order: np.ndarray, revisit: np.ndarray) -> None:
        require_at_least(1, batch_size=self.batch_size)
        state, update, step = self._state, self._current().update, getattr(self, "_steps", 0)
        scaler: Any = copy.deepcopy(getattr(self, "_scaler", StandardScaler()))
        if not self._has_images() and self.scaling == "robust":
            running = state.stats[0]
            for rows in _cut(order, _PIECE):
                piece = x[rows].reshape(len(rows), -1), np.ones(len(rows), bool)
                running = _observe(running, *pad_rows(piece, _PIECE))
            state = state._replace(stats=(running, state.stats[-1]))
        elif not self._has_images():
            for rows in _cut(order, _PIECE):
                scaler.partial_fit(x[rows].reshape(len(rows), -1).astype(float))
            moments = (
                a.reshape(x.shape[1:]).astype(np.float32) for a in (scaler.mean_, scaler.scale_)
            )
            state = state._replace(stats=(*moments, state.stats[-1]))
        key = jax.random.key(self._seed)
        for rows in _cut(order, self.batch_size):
            batch = pad_rows(make_batch(x[rows], y[rows]), self.batch_size)
            state, info = update(jax.random.fold_in(key, step := step + 1), state, batch)
            if not np.isfinite(info.loss):
                raise NonFiniteError("loss", step)
        self.state_, self._scaler, self._steps = state, scaler, step


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))


def _build(
    net: Any, images: bool, learning_rate: float, scaling: Scaling, **sizes: int
) -> Learner[Any]:
    if not learning_rate > 0:
        raise InputError(f"learning_rate must be positive, not {learning_rate!r}")
    optimiser = optax.chain(optax.clip_by_global_norm(10), optax.sgd(learning_rate))
    require_one_of("scaling", scaling, ["robust", "standard"])
    scaled = _scaling if scaling == "robust" else _standardising
    net = (net or nets.ResNet18()) if images else scaled(as_embedding(net or nets.MLP()))
    return deepccg(net, optimiser, **sizes)  # type: ignore[arg-type]


@jax.jit
def _observe(scaler: Scaler, x: Array, mask: Array) -> Scaler:
    return observe(scaler, x, mask, 0)[0]


def _scaling(inner: Embedding) -> Embedding:
    """The memory holds raw rows, so a change of scale reaches old classes as it does new ones."""

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = inner.init(key, x)
        return params, (fresh(x[0].size, "robust"), stats)

    def apply(params: PyTree, stats: PyTree, x: Array, *mode: Any) -> tuple[Array, PyTree]:
        scaled = standardise(stats[0], x.reshape(len(x), -1)).reshape(x.shape)
        z, changed = inner.apply(params, stats[1], scaled, *mode)
        return z, (stats[0], changed)

    return Embedding(init, apply)


def _standardising(inner: Embedding) -> Embedding:
    """The same, with the state that pickles of 0.1.0 have."""

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = inner.init(key, x)
        return params, (jnp.zeros(x.shape[1:]), jnp.ones(x.shape[1:]), stats)

    def apply(params: PyTree, stats: PyTree, x: Array, *mode: Any) -> tuple[Array, PyTree]:
        mean, scale, stats = stats
        z, stats = inner.apply(
            params, stats, jnp.nan_to_num((x - mean) / scale).clip(-1e6, 1e6), *mode
        )
        return z, (mean, scale, stats)

    return Embedding(init, apply)
