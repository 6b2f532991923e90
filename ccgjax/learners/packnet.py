"""PackNet: Mallya and Lazebnik, "Adding Multiple Tasks to a Single Network" (2018), in one pass."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from ccgjax import parts
from ccgjax.base import Batch, Info, Key, Learner, Predictor, PyTree
from ccgjax.checks import InputError, require_share

# Tasks take turns from 0, and each reads the weights of its own turn and of earlier ones.
NOT_BEGUN, FREE = 2**31 - 2, 2**31 - 1


class PackNetState(NamedTuple):
    model: parts.Weights  # with one copy of the network's statistics for each task
    owner: PyTree  # for each weight of the network, the turn that it belongs to
    turn: Array  # for each task
    pruned: Array  # whether the latest task has given back the weights that it does not keep


def packnet(
    net: Any,
    optimiser: optax.GradientTransformation,
    *,
    num_classes: int,
    num_tasks: int,
    share: float = 0.1,
) -> Learner[PackNetState]:
    r"""PackNet: gives each task weights of its own, so that later tasks cannot change its outputs.

    Task t predicts with $\theta \odot [\text{owner} \le t]$. It trains all the free weights for the
    first half of its examples. It then keeps the largest `share` of them in each layer, rounded up,
    frees the rest, and trains on. Batches need `task` and `progress`.

    Biases and normalisation parameters belong to the first task, and each task has its own batch
    statistics. A task that comes back learns nothing.

    Paper: Mallya and Lazebnik, "PackNet: Adding Multiple Tasks to a Single Network by Iterative
    Pruning" (2018).

    Departures: it prunes halfway through its one pass, where the paper trains, prunes and retrains.

    Args:
        net: the embedding, a Linen module or an Embedding.
        optimiser: any Optax transformation.
        num_classes: how many classes there is room for.
        num_tasks: how many tasks there is room for.
        share: the share of the free weights that each task keeps.

    Examples:
        >>> learner = ccgjax.packnet(ccgjax.nets.MLP(), optax.sgd(0.1), num_classes=2, num_tasks=3)
        >>> key = jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0, 1.0], [1.0, 0.0]], [0, 1], task=1, progress=0.0)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> state.turn[1].item()  # task 1 came first
        0
    """
    require_share("(]", share=share)
    classifier = parts.Classifier(net, optimiser, num_classes, num_tasks)

    def init(key: Key, batch: Batch) -> PackNetState:
        parts.task_of(batch, "packnet")  # both refuse a stream that lacks what they read
        _past_half(batch)
        model = classifier.init(key, batch)
        stats = jax.tree.map(lambda a: jnp.repeat(a[None], num_tasks, 0), model.stats)
        owner = jax.tree.map(lambda w: jnp.full(w.shape, FREE, jnp.int32), model.params["net"])
        turn = jnp.full(num_tasks, NOT_BEGUN, jnp.int32)
        return PackNetState(model._replace(stats=stats), owner, turn, jnp.bool_(True))

    def update(key: Key, state: PackNetState, batch: Batch) -> tuple[PackNetState, Info]:
        task = parts.task_of(batch, "packnet")
        new = batch.mask.any() & (state.turn[task] == NOT_BEGUN)
        # A task that was cut short is pruned when the next one begins.
        due = ~state.pruned & (new | (_past_half(batch) & (state.turn[task] == _latest(state))))
        state = jax.lax.cond(due, lambda s: prune(s, share), lambda s: s, state)
        state = jax.lax.cond(new, lambda s: begin(s, task), lambda s: s, state)

        rows, old = batch._replace(mask=batch.mask & (batch.task == task)), state.model
        model, loss = classifier.step(key, view(state, task), rows)

        # Masking the step, not the gradient, stops momentum and weight decay too.
        live = state.turn[task] == _latest(state)
        own_head = live & (jnp.arange(num_tasks) == task)
        own = {"weights": own_head[:, None, None], "bias": own_head[:, None]}
        own["net"] = jax.tree.map(lambda owner: live & (owner == state.turn[task]), state.owner)
        params = jax.tree.map(jnp.where, own, model.params, old.params)
        stats = jax.tree.map(
            lambda a, new: a.at[task].set(jnp.where(live, new, a[task])), old.stats, model.stats
        )
        return state._replace(model=model._replace(params=params, stats=stats)), Info(loss)

    def features(state: PackNetState, x: Array, task: Array | None) -> Array:
        if task is None:
            raise InputError("packnet needs task labels to predict")

        def seen_by(chosen: Array) -> Array:
            return classifier.predictor(view(state, chosen)).features(x, task)

        def one_task(number: Array, z: Array) -> Array:
            return jnp.where((task == present[number])[:, None], seen_by(present[number]), z)

        is_present = (task[:, None] == jnp.arange(num_tasks)).any(0)
        present = jnp.argsort(~is_present, stable=True)
        start = jnp.zeros_like(jax.eval_shape(seen_by, task[0]))
        return parts.bounded_loop(is_present.sum(), num_tasks, one_task, start)

    def predictor(state: PackNetState) -> Predictor:
        logits = classifier.predictor(state.model).scores
        return parts.StagedPredictor(Partial(features, state), logits, state.model.seen)

    return Learner(init, update, predictor)


def view(state: PackNetState, task: Array) -> parts.Weights:
    """The model as one task sees it: the weights of later tasks are zero."""
    params = state.model.params
    net = jax.tree.map(
        lambda w, owner: jnp.where(owner <= state.turn[task], w, 0), params["net"], state.owner
    )
    stats = jax.tree.map(lambda a: a[task], state.model.stats)
    return state.model._replace(params=params | {"net": net}, stats=stats)


def begin(state: PackNetState, task: Array) -> PackNetState:
    """Lends a new task every free weight."""
    turn = _latest(state) + 1
    owner = jax.tree.map(lambda owner: jnp.where(owner == FREE, turn, owner), state.owner)
    return state._replace(owner=owner, turn=state.turn.at[task].set(turn), pruned=jnp.bool_(False))


def prune(state: PackNetState, share: float) -> PackNetState:
    """Frees and zeroes all but the largest of the weights that the latest task holds."""

    def release(w: Array, owner: Array) -> Array:
        held = (owner == _latest(state)).ravel()
        place = jnp.argsort(jnp.argsort(jnp.where(held, -jnp.abs(w).ravel(), 1)))
        freed = held & (place >= share * held.sum()) & (w.ndim > 1)
        return jnp.where(freed.reshape(w.shape), FREE, owner)

    params = state.model.params
    owner = jax.tree.map(release, params["net"], state.owner)
    net = jax.tree.map(lambda w, owner: jnp.where(owner == FREE, 0, w), params["net"], owner)
    model = state.model._replace(params=params | {"net": net})
    return state._replace(model=model, owner=owner, pruned=jnp.bool_(True))


def _latest(state: PackNetState) -> Array:
    return (state.turn != NOT_BEGUN).sum(dtype=jnp.int32) - 1


def _past_half(batch: Batch) -> Array:
    if batch.progress is None:
        raise InputError("packnet must know how far through its task each batch is (`progress`)")
    return batch.mask.any() & (jnp.asarray(batch.progress)[batch.mask.argmax()] >= 0.5)
