"""ER-ACE: replay with an asymmetric cross-entropy."""

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import parts
from ccgjax.base import Learner


def er_ace(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
) -> Learner[parts.ReplayState]:
    r"""ER-ACE: replay in which new examples compete only among the classes of their batch.

    $$\ell(D;\ \text{classes in } D) + \ell(R;\ \text{classes seen})$$

    New examples then cannot push away the classes that are absent.

    Paper: Caccia et al., "New Insights on Reducing Abrupt Representation Change in Online Continual
    Learning" (2022).

    Departures: the head is linear, where the authors' is a cosine, and classes that are yet to
    come are masked too.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> learner = ccgjax.er_ace(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)
    return parts.replay(model, memory_size, replay_size, loss=asymmetric_loss)


def asymmetric_loss(replayed: parts.Outputs, new: parts.Outputs) -> Array:
    present = jnp.zeros_like(new.classes).at[new.rows.y].max(new.rows.mask)
    return parts.cross_entropy(replayed, new._replace(classes=present))
