"""Greedy GSS: replay from a memory whose gradients point in different directions."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax import memory, parts
from ccgjax.base import Batch, Info, Key, Learner, PyTree
from ccgjax.checks import require_at_least, require_one_of


class GSSState(NamedTuple):
    model: parts.Weights
    memory: Batch
    scores: Array  # each stored example's, from when it arrived


def gss(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    memory_size: int,
    replay_size: int = 10,
    subsets: int = 10,
    num_tasks: int | None = None,
    admission: Literal["batch", "example"] = "batch",
) -> Learner[GSSState]:
    r"""GSS: replay from a memory of examples whose gradients point in different directions.

    After the step of `er`, a new example is compared with random draws $R_i$ from the memory:

    $$c = 1 + \max_i \cos(\nabla \ell(x, y), \nabla \ell(R_i))$$

    If the batch's own gradient scores below 1, its examples may displace stored ones, the more
    readily the lower they score. These gradients make it the costliest baseline.

    Paper: Aljundi et al., "Gradient Based Sample Selection for Online Continual Learning" (2019),
    Algorithm 2.

    Departures: the draws $R_i$ are independent, where the authors' do not overlap.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        memory_size: how many examples to store.
        replay_size: stored examples replayed at each step.
        subsets: draws from the memory that a new example is compared with.
        num_tasks: gives each of this many tasks its own output layer. By default they share one.
        admission: what must score below 1: the batch, as in the authors' code, or each example.

    Examples:
        >>> learner = ccgjax.gss(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, memory_size=5)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.memory.mask.sum().item()
        2
    """
    require_at_least(1, memory_size=memory_size, replay_size=replay_size, subsets=subsets)
    require_one_of("admission", admission, ["batch", "example"])
    model = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> GSSState:
        stored = memory.empty(batch, memory_size)
        return GSSState(model.init(key, batch), stored, jnp.zeros(memory_size))

    def update(key: Key, state: GSSState, batch: Batch) -> tuple[GSSState, Info]:
        step_key, subset_key, store_key = jax.random.split(key, 3)
        replay_key, net_key = jax.random.split(step_key)
        replayed = memory.draw(replay_key, state.memory, replay_size)
        weights, loss = model.step(net_key, state.model, replayed, batch)

        def subset_gradient(key: Key) -> PyTree:
            return model.gradient(None, weights, memory.draw(key, state.memory, replay_size)).grads

        batch = memory.first_visits(batch)
        old = jax.lax.map(subset_gradient, jax.random.split(subset_key, subsets))
        each = model.example_gradients(weights, batch)
        scores, whole = 1 + cosines(each, old).max(1), jax.tree.map(lambda g: g.sum(0)[None], each)
        admitted = cosines(whole, old).max() < 0 if admission == "batch" else scores < 1
        slots = displace(store_key, state.memory, state.scores, batch, scores, admitted)
        scores = memory.put(state.scores, scores, slots)
        return GSSState(weights, memory.write(state.memory, batch, slots), scores), Info(loss)

    return Learner(init, update, lambda state: model.predictor(state.model))


def cosines(first: PyTree, second: PyTree) -> Array:
    """Between two stacks of gradients, (first's length, second's). A zero gradient gives 0."""
    a, b = ([g.reshape(len(g), -1) for g in jax.tree.leaves(stack)] for stack in (first, second))
    dots = sum(jnp.matmul(g, h.T, precision="highest") for g, h in zip(a, b, strict=True))
    down, across = (jnp.sqrt(sum(jnp.square(g).sum(1) for g in stack)) for stack in (a, b))
    return jnp.clip(dots / jnp.maximum(down[:, None] * across, 1e-30), -1, 1)


def displace(
    key: Key, stored: Batch, stored_scores: Array, batch: Batch, scores: Array, admitted: Array
) -> Array:
    """A slot for each row, or -1. Scores lie from 0 to 2.

    Rows fill the empty slots first. After that, an admitted row of score c draws a stored
    example in proportion to its score C, and takes its place with probability C / (C + c).
    """
    draw_key, duel_key = jax.random.split(key)
    # The largest of log weights plus Gumbel noise are a weighted draw without replacement.
    lots = jnp.log(stored_scores + 1e-30) + jax.random.gumbel(draw_key, stored_scores.shape)
    drawn = jnp.argsort(jnp.where(stored.mask, -lots, -jnp.inf))
    place = jnp.cumsum(batch.mask) - 1
    slots = drawn[place]
    theirs = stored_scores[slots]
    wins = admitted & (jax.random.uniform(duel_key, scores.shape) * (theirs + scores) < theirs)
    return jnp.where(batch.mask & (place < len(drawn)) & (wins | ~stored.mask[slots]), slots, -1)
