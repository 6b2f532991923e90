"""The paper's DeepCCG-standardHead: DeepCCG's memory under the linear output layer of `er`."""

import functools
from typing import Any, NamedTuple

import jax
import optax

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.checks import require_at_least


class StandardHeadState(NamedTuple):
    model: parts.Weights
    memory: Batch


def deepccg_standard_head(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_per_class: int = 10,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[StandardHeadState]:
    r"""DeepCCG without its Gaussians: the step of `er`, $\ell(D) + \ell(R)$, on DeepCCG's memory.

    Paper: the ablation in Table 4 of Lee and Storkey (2022).

    Departures: the selection is the default of `deepccg`, with its restarts and swaps.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_per_class: stored examples a class.
        replay_size: stored examples replayed at each step.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> learner = ccgjax.deepccg_standard_head(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.nonzero()[0].tolist()
        [0, 10]
    """
    require_at_least(1, memory_per_class=memory_per_class, replay_size=replay_size)
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> StandardHeadState:
        stored = memory.empty_by_class(batch, num_classes, memory_per_class)
        return StandardHeadState(model.init(key, batch), stored)

    def update(key: Key, state: StandardHeadState, batch: Batch) -> tuple[StandardHeadState, Info]:
        step_key, store_key = jax.random.split(key)
        replay_key, net_key = jax.random.split(step_key)
        replayed = memory.draw(replay_key, state.memory, replay_size)
        weights, loss = model.step(net_key, state.model, replayed, batch)

        stored, batch = state.memory, memory.first_visits(batch)
        embed = functools.partial(model.embedding.infer, weights.params["net"], weights.stats)
        classmates = stored.mask & (batch.mask & (batch.y == stored.y[:, None])).any(1)
        stored_z, z = parts.embed_memory(embed, stored.x, classmates, len(batch.y)), embed(batch.x)
        slots = memory.match_means(store_key, stored, stored_z, batch, z, memory_per_class)
        return StandardHeadState(weights, memory.write(stored, batch, slots)), Info(loss)

    return Learner(init, update, lambda state: model.predictor(state.model))
