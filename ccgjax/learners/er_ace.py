"""ER-ACE: replay with an asymmetric cross-entropy."""

from typing import Any, Literal

import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import parts
from ccgjax.base import Learner
from ccgjax.checks import require_one_of


def er_ace(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    num_tasks: int | None = None,
    logits: Literal["cosine", "linear"] = "cosine",
    unseen_classes: Literal["compete", "masked"] = "masked",
    separate_passes: bool = True,
    output_rate: float | None = None,
) -> Learner[parts.ReplayState]:
    r"""ER-ACE: replay in which new examples do not compete with the old classes.

    $$\ell(D;\ \text{classes in } D) + \ell(R;\ \text{all classes so far})$$

    New examples then cannot push away the classes that are absent.

    Paper: Caccia et al., "New Insights on Reducing Abrupt Representation Change in Online Continual
    Learning" (2022).

    Departures: in the authors' code the classes yet to come compete in both terms, and the newest
    task is then hardly learnt. `unseen_classes="compete"` does that. They use plain SGD, so with
    Adam or Muon give an `output_rate`, as a run does.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.
        logits: cosine is 10 times the cosine between the embedding and a class's weights.
        unseen_classes: whether those yet to come, spare room included, take part in the loss.
        separate_passes: new and replayed examples go through BatchNorm apart.
        output_rate: the output layer takes plain SGD at this rate; 0: the optimiser's steps
            (default: 0.1 in a run with adam or muon, and otherwise 0).

    Examples:
        >>> learner = ccgjax.er_ace(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_one_of("logits", logits, ["cosine", "linear"])
    require_one_of("unseen_classes", unseen_classes, ["compete", "masked"])
    steps: Any = {"separate_passes": separate_passes, "output_rate": output_rate}
    model = parts.Classifier(net, optimiser, num_classes, num_tasks, head=logits, **steps)

    def loss(replayed: parts.Outputs, new: parts.Outputs) -> Array:
        return asymmetric_loss(replayed, new, ~new.classes & (unseen_classes == "compete"))

    return parts.replay(model, memory_size, replay_size, loss=loss)


def asymmetric_loss(
    replayed: parts.Outputs, new: parts.Outputs, also: Array | bool = False
) -> Array:
    """`also` marks further classes that compete in both terms."""
    present = jnp.zeros_like(new.classes).at[new.rows.y].max(new.rows.mask)
    old = replayed._replace(classes=replayed.classes | also)
    return parts.cross_entropy(old, new._replace(classes=present | also))
