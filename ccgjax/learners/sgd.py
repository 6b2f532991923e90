"""Plain fine-tuning: the baseline that does nothing against forgetting."""

from typing import Any

import optax

from ccgjax import parts
from ccgjax.base import Batch, Info, Key, Learner


def sgd(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    num_tasks: int | None = None,
) -> Learner[parts.Weights]:
    r"""Fine-tuning: one optimiser step on each batch's mean cross-entropy, $\ell(D)$.

    It is the lower bound of most papers. On `data.multitask` it is their upper bound.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> learner = ccgjax.sgd(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.seen.tolist()
        [True, True]
    """
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def update(key: Key, weights: parts.Weights, batch: Batch) -> tuple[parts.Weights, Info]:
        weights, loss = model.step(key, weights, batch)
        return weights, Info(loss)

    return Learner(model.init, update, model.predictor)
