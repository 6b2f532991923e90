"""MIR: replay of the examples that the new batch would harm most."""

from typing import Any

import jax
import optax

from ccgjax import memory, parts
from ccgjax.base import Batch, Key, Learner
from ccgjax.checks import InputError, require_at_least


def mir(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    candidates: int = 50,
    num_tasks: int | None = None,
) -> Learner[parts.ReplayState]:
    r"""Maximally interfered retrieval: `er`, replaying the candidates with the highest

    $$\ell_{\theta'}(x, y) - \ell_\theta(x, y)$$

    where $\theta'$ comes from a trial step on the new batch alone.

    Paper: Aljundi et al., "Online Continual Learning with Maximally Interfered Retrieval" (2019).

    Departures: the trial step is the optimiser's own, where the authors' is always plain SGD.
    Candidates may come from the current task, so it needs no task boundary.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        candidates: how many stored examples they are chosen from.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> learner = ccgjax.mir(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, replay_size=replay_size)
    if not candidates >= replay_size:
        raise InputError(f"{candidates} candidates are too few to replay {replay_size} of them")
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def most_harmed(key: Key, state: parts.ReplayState, batch: Batch) -> Batch:
        draw_key, net_key = jax.random.split(key)
        pool = memory.draw(draw_key, state.memory, candidates)
        stepped, _ = model.step(net_key, state.model, batch)
        before = stepped._replace(params=state.model.params)  # so that the same classes compete
        harm = model.losses(stepped, pool) - model.losses(before, pool)
        return memory.top(pool, harm, replay_size)

    return parts.replay(model, memory_size, retrieve=most_harmed)
