"""SinglePrompt: one prefix for all tasks, cosine logits, and a softmax over the batch's classes."""

from typing import Any

import optax

from ccgjax import parts
from ccgjax.base import Batch, Info, Key, Learner


def single_prompt(
    net: Any, optimiser: optax.GradientTransformation, *, num_classes: int
) -> Learner[parts.Weights]:
    r"""SinglePrompt: one prefix and a cosine layer learn each batch among its own classes.

    $$\operatorname{mean}_D -\log \frac{e^{10 \cos(w_y, z)}}{\sum_{c \in D} e^{10 \cos(w_c, z)}}$$

    The classes that a batch lacks are left as they were. It stores no example.

    Paper: SinglePrompt (2026), as in its authors' repository, efficient-learning-lab/SinglePrompt.

    Departures: a run augments each image on its own and before it is enlarged, where the authors
    make one draw for a whole batch. Pixels
    are scaled as the backbone's own are, and not by the data set's mean and deviation. Their
    prefix has the class token's position embedding added, which only moves its start.

    Args:
        net: `nets.adapted(backbone, "prefix")`. Any other embedding trains in the same way.
        optimiser: any Optax transformation. The authors use Adam at 0.005.
        num_classes: how many classes there is room for.

    Examples:
        >>> learner = ccgjax.single_prompt(ccgjax.nets.MLP(), optax.adam(0.005), num_classes=3)
        >>> key, batch = jax.random.key(0), ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.seen.tolist()
        [True, True, False]
    """
    model = parts.Classifier(net, optimiser, num_classes, head="cosine", scale=10.0)

    def update(key: Key, weights: parts.Weights, batch: Batch) -> tuple[parts.Weights, Info]:
        weights, loss = model.step(key, weights, batch, loss=parts.among_own_classes)
        return weights, Info(loss)

    return Learner(model.init, update, model.predictor)
