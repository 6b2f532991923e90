"""Reading the features and the scores that a learner's predictions come from."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ccgjax._fast import frozen
from ccgjax.base import Learner, Predictor, State
from ccgjax.checks import InputError, explained
from ccgjax.common.kinds import require_learner
from ccgjax.embedding import as_floats
from ccgjax.parts import StagedPredictor
from ccgjax.training.evaluation import predict_with


def predict_features(
    learner: Learner[State], state: State, x: Any, *, task: Any = None
) -> np.ndarray:
    """The vectors that the predictions for any number of inputs come from, (rows, features).

    They are the network's outputs, under the weights that predict. Without a network, or if the
    predictor holds no `parts.StagedPredictor`, they are the inputs as flat floats. The arguments
    are as in `predict_log_proba`.

    Examples:
        >>> learner = ccgjax.sgd(ccgjax.nets.MLP((8, 3)), optax.sgd(0.1), num_classes=2)
        >>> batch = ccgjax.make_batch([[0.0], [1.0]], [0, 1])
        >>> predict_features(learner, learner.init(jax.random.key(0), batch), batch.x).shape
        (2, 3)
    """
    require_learner(learner=learner)
    return features_with(frozen.jit(learner.predictor)(state), x, task)


def predict_scores(
    learner: Learner[State], state: State, x: Any, *, task: Any = None, allowed: Any = None
) -> np.ndarray:
    """Each class's score before any softmax or calibration, such as its logit, (rows, classes).

    A class that is not known or not allowed gets -inf. Unless the predictor uses exactly one
    `parts.StagedPredictor`, the scores are its log probabilities. The arguments are those of
    `predict_log_proba`.

    Examples:
        >>> learner, key = ccgjax.class_means(num_classes=3), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [2.0], [8.0]], [0, 0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> predict_scores(learner, state, [[4.0]]).tolist()
        [[-2.25, -4.0, -inf]]
    """
    require_learner(learner=learner)
    return predict_with(Partial(_scores, frozen.jit(learner.predictor)(state)), x, task, allowed)


def features_with(predictor: Predictor, x: Any, task: Any) -> np.ndarray:
    return predict_with(Partial(_features, predictor), x, task, None)


def _features(predictor: Predictor, x: Array, task: Array | None, allowed: Array | None) -> Array:
    if not (calls := _staged_calls(predictor, x, task, allowed)):
        return as_floats(x).reshape(len(x), -1)
    if len(calls) > 1:
        raise InputError(f"this learner predicts from {len(calls)} sets of features, not one")
    staged, x, task, _ = calls[0]
    with _leaks_explained():
        return staged.features(x, task)


def _scores(predictor: Predictor, x: Array, task: Array | None, allowed: Array | None) -> Array:
    if len(calls := _staged_calls(predictor, x, task, allowed)) != 1:
        return predictor(x, task, allowed)
    staged, x, task, allowed = calls[0]
    with _leaks_explained():
        scores = staged.scores(staged.features(x, task), task, allowed)
        return jnp.where(staged.known & (True if allowed is None else allowed), scores, -jnp.inf)


def _staged_calls(
    predictor: Predictor, *inputs: Any
) -> list[tuple[StagedPredictor, Any, Any, Any]]:
    """Each StagedPredictor that a predictor calls, with the inputs that reach it.

    A wrapper may change the inputs on their way, as a scaler does, so this traces the whole call.
    Compiling then drops it, as nothing uses its result.
    """
    calls = []

    def noting(node: Any) -> Any:
        def predict(x: Array, task: Array | None, allowed: Array | None) -> Array:
            calls.append((node, x, task, allowed))
            return node(x, task, allowed)

        return Partial(predict) if isinstance(node, StagedPredictor) else node

    jax.tree.map(noting, predictor, is_leaf=lambda node: isinstance(node, StagedPredictor))(*inputs)
    return calls


def _leaks_explained() -> Any:
    problem = (
        "a wrapper calls its StagedPredictor inside jit, vmap or a loop, where it cannot be read"
    )
    return explained(problem, jax.errors.UnexpectedTracerError)
