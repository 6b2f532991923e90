"""GDumb: a balanced memory, and a model that is trained on it alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor
from ccgjax.checks import require_at_least


class GDumbState(NamedTuple):
    model: parts.Weights  # untrained
    memory: Batch


def gdumb(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 16,
    passes: int = 30,
    num_tasks: int | None = None,
) -> Learner[GDumbState]:
    r"""GDumb: stores a balanced sample M of the stream, and when asked to predict minimises

    $$\ell(M)$$

    from fresh weights. So all its training is in `predictor`, and each evaluation repeats it.

    Paper: Prabhu et al., "GDumb: A Simple Approach that Questions Our Progress in Continual
    Learning" (2020).

    Departures: it trains with the optimiser that it is given, on batches that are drawn afresh at
    each step. The authors take 256 passes, with warm restarts and CutMix.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        passes: over the memory, before it predicts.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.

    Examples:
        >>> learner = ccgjax.gdumb(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size, passes=passes)
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> GDumbState:
        return GDumbState(model.init(key, batch), memory.empty(batch, memory_size))

    def update(key: Key, state: GDumbState, batch: Batch) -> tuple[GDumbState, Info]:
        slots = balance(key, state.memory, memory.first_visits(batch), num_classes)
        return state._replace(memory=memory.write(state.memory, batch, slots)), Info(jnp.zeros(()))

    def predictor(state: GDumbState) -> Predictor:
        def step(number: Array, weights: parts.Weights) -> parts.Weights:
            draw_key, net_key = jax.random.split(jax.random.key(number))
            return model.step(net_key, weights, memory.draw(draw_key, state.memory, replay_size))[0]

        steps = passes * -(-state.memory.mask.sum() // replay_size)
        fresh = parts.start_schedules(state.model, steps)
        most = passes * -(-memory_size // replay_size)
        return model.predictor(parts.bounded_loop(steps, most, step, fresh))

    return Learner(init, update, predictor)


def balance(key: Key, stored: Batch, batch: Batch, num_classes: int) -> Array:
    """A slot for each row, or -1. A class below its share takes one from the largest class."""

    def offer(owners: Array, row: tuple[Key, Array, Array]) -> tuple[Array, Array]:
        key, label, real = row
        counts, empty = (owners == jnp.arange(num_classes)[:, None]).sum(1), owners < 0
        share = len(owners) // jnp.maximum((counts > 0).sum(), 1)
        enters = real & (empty.any() | (counts[label] < share))
        lots = jax.random.uniform(key, owners.shape)
        slot = jnp.where(empty.any(), empty.argmax(), (counts[owners] + lots).argmax())
        return owners.at[slot].set(jnp.where(enters, label, owners[slot])), jnp.where(
            enters, slot, -1
        )

    rows = jax.random.split(key, len(batch.y)), batch.y, batch.mask
    slots = jax.lax.scan(offer, jnp.where(stored.mask, stored.y, -1), rows)[1]
    return jnp.where(jnp.triu(slots[:, None] == slots, k=1).any(1), -1, slots)  # the later row wins
