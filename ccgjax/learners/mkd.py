"""MKD: replay with distillation from a moving average of the weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree
from ccgjax.checks import require_at_least, require_not_negative, require_share

_TEMPERATURE = 4


class MKDState(NamedTuple):
    model: parts.Weights
    teacher: PyTree  # a moving average of the parameters
    memory: Batch
    examples: Array  # how many so far


def mkd(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 64,
    distillation: float = 5.5,
    teacher_rate: float = 0.01,
) -> Learner[MKDState]:
    r"""Momentum knowledge distillation: replay, taught by a moving average of its own weights.

    The new and replayed images x have a strong view $\hat x$. With a teacher t and a student s:

    $$\ell(\hat x) + \frac{\lambda T^2}{2} \left[\operatorname{KL}(t(\hat x) \parallel s(\hat x))
    + \operatorname{KL}(t(\hat x) \parallel s(x))\right], \qquad T = 4$$

    It predicts with the mean of both sets of weights. The authors train with Adam at 0.0005.

    Paper: Michel et al., "Rethinking Momentum Knowledge Distillation in Online Continual Learning"
    (2024).

    Departures: both views go through the student in one pass. A table's two views are the same.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        distillation: the weight of matching the teacher's predictions.
        teacher_rate: the share of the way to the student that the teacher moves at each step.

    Examples:
        >>> learner = ccgjax.mkd(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    require_not_negative(distillation=distillation)
    require_share("(]", teacher_rate=teacher_rate)
    model = parts.Classifier(net, optimiser, num_classes)

    def init(key: Key, batch: Batch) -> MKDState:
        weights = model.init(key, batch)
        return MKDState(weights, weights.params, memory.empty(batch, memory_size), jnp.int32(0))

    def update(key: Key, state: MKDState, batch: Batch) -> tuple[MKDState, Info]:
        replay_key, view_key, net_key, store_key = jax.random.split(key, 4)
        rows = memory.join(memory.draw(replay_key, state.memory, replay_size), batch)
        views, every = parts.views(view_key, rows, "strong", None), jnp.ones(num_classes, bool)
        target = model.outputs(net_key, state.model._replace(params=state.teacher), views[0]).logits

        def loss(strong: parts.Outputs, plain: parts.Outputs) -> Array:
            gaps = [
                parts.softened_kl(target, v.logits, every, _TEMPERATURE) for v in (strong, plain)
            ]
            labelled = parts.cross_entropy(strong._replace(classes=every))
            return labelled + distillation * strong.mean(gaps[0] + gaps[1]) / 2

        weights, value = model.step(net_key, state.model, *views, loss=loss)
        teacher = optax.incremental_update(weights.params, state.teacher, teacher_rate)
        state = state._replace(model=weights, teacher=teacher)
        return memory.remember(store_key, state, batch), Info(value)

    def predictor(state: MKDState) -> Predictor:
        mean = optax.incremental_update(state.model.params, state.teacher, 0.5)
        return model.predictor(state.model._replace(params=mean))

    return Learner(init, update, predictor)
