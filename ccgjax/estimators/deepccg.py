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
from ccgjax.checks import InputError, explained, require_at_least
from ccgjax.common.rows import make_batch, pad_rows, row_type
from ccgjax.embedding import Embedding, as_embedding
from ccgjax.estimators.online import OnlineClassifier, Programs, compiled
from ccgjax.learners.deepccg import deepccg
from ccgjax.nets.layers import are_images
from ccgjax.training.evaluation import call_predictor
from ccgjax.training.loop import NonFiniteError


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class DeepCCGClassifier(OnlineClassifier):
    """DeepCCG without task labels. Later calls of `partial_fit` may bring new classes.

    It takes a table of raw columns, which it standardises by all rows so far, or uint8 images.

    Args:
        net: the embedding. By default an MLP for a table, and the paper's ResNet for images.
        memory_per_class: stored examples a class.
        replay_size: stored examples replayed at each step.
        learning_rate: for SGD, on a gradient that is clipped to length 10.
        batch_size: new rows a step.
        shuffle: whether `fit` shuffles the rows. `partial_fit` always keeps their order.
        passes: how often `fit` goes over the rows.
        random_state: a seed, or None for a fresh one at each fit.

    Attributes:
        classes_: the labels so far, sorted. They are the columns of `predict_proba`.

    Examples:
        >>> model = DeepCCGClassifier()
        >>> model = model.partial_fit([[0.0, 0.0], [9.0, 0.0]] * 5, ["cat", "dog"] * 5)
        >>> model = model.partial_fit([[0.0, 9.0]] * 10, ["emu"] * 10)
        >>> model.predict([[8.0, 1.0], [1.0, 8.0]]).tolist()
        ['dog', 'emu']
    """

    _fixed: ClassVar[tuple[str, ...]] = ("net", "memory_per_class")
    _checks: ClassVar[dict[str, Any]] = {"dtype": [np.float32, np.uint8], "allow_nd": True}

    net: Any = None
    memory_per_class: int = 20
    replay_size: int = 10
    learning_rate: float = 0.02
    batch_size: int = 10

    def fit(self, X: Any, y: Any) -> Any:
        """Starts afresh, and learns the rows."""
        self.__dict__.pop("_scaler", None)
        self._steps = 0
        return super().fit(X, y)

    def _programs(self, room: int, options: dict[str, Any]) -> Programs:
        options = {name: value for name, value in options.items() if name != "batch_size"}
        with explained("net must be hashable, so give its fields tuples, not lists", TypeError):
            hash(options["net"])
        return compiled(_build, num_classes=room, images=self._has_images(), **options)

    def _has_images(self) -> bool:
        shape, dtype = self._form
        return dtype == np.uint8 and are_images(shape)

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        shape, dtype = self._form
        if x.shape[1:] != shape or (self._has_images() and x.dtype != dtype):
            raise InputError(
                f"each input must be {dtype}{list(shape)} as before, not {row_type(x)}"
            )
        return x if self._has_images() else x.astype(np.float32, copy=False)

    def _predictor(self) -> Callable[[np.ndarray], Any]:
        predictor = self._current().predictor(self.state_)  # embeds the memory once
        return lambda x: call_predictor(predictor, x, None, None)

    def _piece_size(self, rows: np.ndarray) -> int:
        return 50 if self._has_images() else 256

    def _learn(self, x: np.ndarray, y: np.ndarray, order: np.ndarray) -> None:
        require_at_least(1, batch_size=self.batch_size)
        state, update, step = self.state_, self._current().update, getattr(self, "_steps", 0)
        scaler: Any = copy.deepcopy(getattr(self, "_scaler", StandardScaler()))
        if not self._has_images():
            scaler.partial_fit(x.reshape(len(x), -1).astype(float))
            moments = (
                a.reshape(x.shape[1:]).astype(np.float32) for a in (scaler.mean_, scaler.scale_)
            )
            state = state._replace(stats=(*moments, state.stats[-1]))
        key = jax.random.key(self._seed)
        for rows in np.split(order, range(self.batch_size, len(order), self.batch_size)):
            batch = pad_rows(make_batch(x[rows], y[rows]), self.batch_size)
            state, info = update(jax.random.fold_in(key, step := step + 1), state, batch)
            if not np.isfinite(info.loss):
                raise NonFiniteError("loss", step)
        self.state_, self._scaler, self._steps = state, scaler, step


def _build(net: Any, images: bool, learning_rate: float, **sizes: int) -> Learner[Any]:
    if not learning_rate > 0:
        raise InputError(f"learning_rate must be positive, not {learning_rate!r}")
    optimiser = optax.chain(optax.clip_by_global_norm(10), optax.sgd(learning_rate))
    net = (net or nets.ResNet18()) if images else _standardising(as_embedding(net or nets.MLP()))
    return deepccg(net, optimiser, **sizes)  # type: ignore[arg-type]


def _standardising(inner: Embedding) -> Embedding:
    """The memory holds raw rows, so a change of scale reaches old classes as it does new ones."""

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = inner.init(key, x)
        return params, (jnp.zeros(x.shape[1:]), jnp.ones(x.shape[1:]), stats)

    def apply(params: PyTree, stats: PyTree, x: Array, *mode: Any) -> tuple[Array, PyTree]:
        mean, scale, stats = stats
        z, stats = inner.apply(params, stats, (x - mean) / scale, *mode)
        return z, (mean, scale, stats)

    return Embedding(init, apply)
