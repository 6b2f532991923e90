"""A-GEM: a gradient that does not oppose that of the memory."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.tree_utils import tree_vdot

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, PyTree


def agem(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[parts.ReplayState]:
    r"""A-GEM: steps on the batch's gradient g, less any part that opposes the memory's, r.

    $$g - \frac{\min(g \cdot r, 0)}{r \cdot r}\, r$$

    The memory is never trained on.

    Paper: Chaudhry et al., "Efficient Lifelong Learning with A-GEM" (2019).

    Departures: the memory is a reservoir, so r covers the current task too, and no task boundary is
    needed. The paper's r covers earlier tasks only. Mammoth calls this form `agem_r`.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> learner = ccgjax.agem(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def update(key: Key, state: parts.ReplayState, batch: Batch) -> tuple[parts.ReplayState, Info]:
        step_key, store_key = jax.random.split(key)
        replay_key, net_key, reference_key = jax.random.split(step_key, 3)
        replayed = memory.draw(replay_key, state.memory, replay_size)
        new = model.gradient(net_key, state.model, batch)
        old = model.gradient(reference_key, new.weights, replayed)
        weights = model.descend(new.weights, project(new.grads, old.grads), new.loss)
        return memory.remember(store_key, state._replace(model=weights), batch), Info(new.loss)

    return parts.replay(model, memory_size, replay_size)._replace(update=update)


def project(grads: PyTree, reference: PyTree) -> PyTree:
    """The nearest gradient whose inner product with the reference is not negative."""
    opposed = jnp.minimum(tree_vdot(grads, reference), 0)
    share = opposed / jnp.maximum(tree_vdot(reference, reference), 1e-30)
    return jax.tree.map(lambda g, r: g - share * r, grads, reference)
