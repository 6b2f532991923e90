"""DER++: replay of stored logits as well as labels."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.checks import require_at_least, require_not_negative, require_one_of


class DERState(NamedTuple):
    model: parts.Weights
    memory: Batch
    logits: Array  # each stored example's, from when it arrived
    rivals: Array  # marks those of its logits that are matched
    examples: Array  # how many so far


def derpp(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    alpha: float = 0.1,
    beta: float = 0.5,
    num_tasks: int | None = None,
    unseen_classes: Literal["compete", "masked"] = "compete",
) -> Learner[DERState]:
    r"""DER++: replay that also matches the logits h that each example had when it was stored.

    $$\ell(D) + \alpha \operatorname{mean}_{R_1} (h_\theta(x) - h)^2 + \beta\, \ell(R_2)$$

    $R_1$ and $R_2$ are separate draws from a reservoir.

    Paper: Buzzega et al., "Dark Experience for General Continual Learning" (2020).

    Departures: with task labels, each loss covers the classes of the example's task.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        alpha: the weight of the stored logits.
        beta: the weight of the stored labels.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.
        unseen_classes: whether those yet to come, spare room included, take part in the loss.

    Examples:
        >>> learner = ccgjax.derpp(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.logits.shape
        (5, 2)
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size)
    require_not_negative(alpha=alpha, beta=beta)
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)
    require_one_of("unseen_classes", unseen_classes, ["compete", "masked"])

    def widened(outputs: parts.Outputs) -> parts.Outputs:
        return outputs._replace(classes=outputs.classes | (unseen_classes == "compete"))

    def init(key: Key, batch: Batch) -> DERState:
        stored, logits = memory.empty(batch, memory_size), jnp.zeros((memory_size, num_classes))
        return DERState(model.init(key, batch), stored, logits, logits.astype(bool), jnp.int32(0))

    def update(key: Key, state: DERState, batch: Batch) -> tuple[DERState, Info]:
        logit_key, label_key, net_key, store_key = jax.random.split(key, 4)
        at = memory.sample_slots(logit_key, state.memory, replay_size)
        replayed = memory.take(state.memory, at), memory.draw(label_key, state.memory, replay_size)

        def loss(dark: parts.Outputs, labelled: parts.Outputs, new: parts.Outputs) -> Array:
            errors = jnp.where(state.rivals[at], dark.logits - state.logits[at], 0)
            error = jnp.square(errors).sum() / jnp.maximum(state.rivals[at].sum(), 1)
            fresh, stored = (parts.cross_entropy(widened(each)) for each in (new, labelled))
            return fresh + alpha * error + beta * stored

        found = model.gradient(net_key, state.model, *replayed, batch, loss=loss)
        state = state._replace(model=model.descend(found.weights, found.grads, found.loss))
        new = widened(found.outputs[-1])
        rivals = new.classes if batch.allowed is None else new.classes & batch.allowed
        state = memory.remember(store_key, state, batch, logits=new.logits, rivals=rivals)
        return state, Info(found.loss)

    return Learner(init, update, lambda state: model.predictor(state.model))
