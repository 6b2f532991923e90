"""Experience replay with a reservoir memory: the DeepCCG paper's ER-reservoir."""

from typing import Any

import optax

from ccgjax import parts
from ccgjax.base import Learner


def er(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
    separate_passes: bool = False,
) -> Learner[parts.ReplayState]:
    r"""Experience replay: steps on the batch D and on examples R from a reservoir, then stores.

    $$\ell(D) + \ell(R)$$

    where $\ell$ is the mean cross-entropy.

    Paper: Chaudhry et al., "On Tiny Episodic Memories in Continual Learning" (2019).

    Departures: the two means are added, which doubles the step of one mean over both.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.
        separate_passes: new and replayed examples go through BatchNorm apart.

    Examples:
        >>> learner = ccgjax.er(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    model = parts.Classifier(
        net, optimiser, num_classes, num_tasks, separate_passes=separate_passes
    )
    return parts.replay(model, memory_size, replay_size)
