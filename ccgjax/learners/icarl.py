"""iCaRL in one pass: distillation, replay and the nearest class mean."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor
from ccgjax.checks import require_at_least


class ICaRLState(NamedTuple):
    model: parts.Weights
    teacher: parts.Teacher
    memory: Batch
    examples: Array  # how many so far


def icarl(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
) -> Learner[ICaRLState]:
    r"""iCaRL: a sigmoid for each class, fitted to the label or, for an old class, to a teacher.

    $$\operatorname{mean}_{D \cup R} \sum_c \operatorname{BCE}(t_c, \sigma(h_c)), \qquad
    t_c = \sigma(h^\text{old}_c) \text{ for an old class, or else } [y = c]$$

    R holds stored examples of old classes. It predicts the nearest class mean of the memory. It
    must know where tasks begin: see `data.with_boundaries`.

    Paper: Rebuffi et al., "iCaRL: Incremental Classifier and Representation Learning" (2017), in
    the online form of Mai et al. (2022), with a reservoir in place of herding.

    Departures: a class that comes back in the current task counts as new.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.

    Examples:
        >>> learner = ccgjax.icarl(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1], progress=0.0)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    model = parts.Classifier(net, optimiser, num_classes)

    def init(key: Key, batch: Batch) -> ICaRLState:
        weights, stored = model.init(key, batch), memory.empty(batch, memory_size)
        return ICaRLState(weights, parts.Teacher.of(weights), stored, jnp.int32(0))

    def update(key: Key, state: ICaRLState, batch: Batch) -> tuple[ICaRLState, Info]:
        replay_key, net_key, store_key = jax.random.split(key, 3)
        teacher, stored = state.teacher.renewed(state.model, batch, "icarl"), state.memory
        old = teacher.classes.at[batch.y].min(~batch.mask, mode="clip")
        of_old = stored._replace(mask=stored.mask & old[stored.y])
        rows = memory.join(memory.draw(replay_key, of_old, replay_size), batch)
        taught = jax.nn.sigmoid(model.outputs(net_key, teacher.weights(), rows).logits)
        targets = jnp.where(old, taught, jax.nn.one_hot(rows.y, num_classes))

        def loss(both: parts.Outputs) -> Array:
            each = optax.sigmoid_binary_cross_entropy(both.logits, targets)
            return both.mean(jnp.where(both.classes, each, 0).sum(1))

        weights, value = model.step(net_key, state.model, rows, loss=loss)
        state = state._replace(model=weights, teacher=teacher._replace(classes=old))
        return memory.remember(store_key, state, batch), Info(value)

    def predictor(state: ICaRLState) -> Predictor:
        net, stats = state.model.params["net"], state.model.stats
        return parts.nearest_mean(model.embedding, net, stats, state.memory, num_classes)

    return Learner(init, update, predictor)
