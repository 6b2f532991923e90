"""LwF: distillation from the model as it was when the task began."""

from typing import Any, NamedTuple

import optax
from jax import Array

from ccgjax import parts
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.checks import require_not_negative

_TEMPERATURE = 2


class LwFState(NamedTuple):
    model: parts.Weights
    teacher: parts.Teacher


def lwf(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    distillation: float = 1.0,
) -> Learner[LwFState]:
    r"""Learning without forgetting: on new examples, keeps what it said of the old classes.

    $$\ell(D) + \lambda\, T^2 \operatorname{KL}(p_\text{old} \parallel p), \qquad T = 2$$

    It stores no example. It must know where tasks begin: see `data.with_boundaries`.

    Paper: Li and Hoiem, "Learning without Forgetting" (2016).

    Departures: one softmax covers the classes of all earlier tasks, and a new task's outputs get no
    warm-up of their own.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        distillation: the weight of matching the teacher's predictions.

    Examples:
        >>> learner = ccgjax.lwf(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1], progress=0.0)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.model.seen.tolist()
        [True, True]
    """
    require_not_negative(distillation=distillation)
    model = parts.Classifier(net, optimiser, num_classes)

    def init(key: Key, batch: Batch) -> LwFState:
        return LwFState(weights := model.init(key, batch), parts.Teacher.of(weights))

    def update(key: Key, state: LwFState, batch: Batch) -> tuple[LwFState, Info]:
        teacher = state.teacher.renewed(state.model, batch, "lwf")
        # The same key gives the teacher the same augmentation.
        target = model.outputs(key, teacher.weights(), batch).logits

        def loss(new: parts.Outputs) -> Array:
            gaps = parts.softened_kl(target, new.logits, teacher.classes, _TEMPERATURE)
            return parts.cross_entropy(new) + distillation * new.mean(gaps)

        weights, value = model.step(key, state.model, batch, loss=loss)
        return LwFState(weights, teacher), Info(value)

    return Learner(init, update, lambda state: model.predictor(state.model))
