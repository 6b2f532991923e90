"""The committee's member that votes by the nearest stored rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.bayes.scaling import (
    AnyArray,
    Scaler,
    Scaling,
    as_bits,
    fresh,
    from_bits,
    observe,
    standardise,
)
from ccgjax.common.arrays import matmul, true_places
from ccgjax.common.rows import flat_floats
from ccgjax.memory.store import first_visits
from ccgjax.parts.class_reservoir import Store, empty, offer_each
from ccgjax.parts.wrapping import update_in_doubling_pieces, used_rows

_LATEST, _FADING = 16, 0.4  # of a latest row's vote, this share is left after each further row
_SHARPNESS = 4  # a neighbour's vote falls with this power of the squared distance
_REMOTENESS = 5  # a latest row that is only as near as the last neighbour has exp(−this) of a vote
_DOUBT = 0.01  # is added to each class's share of the neighbours' votes
_CHUNK = 1024


class NearestState(NamedTuple):
    """Rows are raw, and are scaled afresh for each search.

    Attributes:
        memory: a sample of each class. A row's last number is its class.
        latest, labels: the last few rows as bits, newest first, and their classes or -1.
    """

    memory: Store
    latest: Array
    labels: Array
    scaler: Scaler
    key: Key


def nearest_rows(
    num_classes: int, room: Callable[[int], tuple[int, int]], neighbours: int, scaling: Scaling
) -> Learner[NearestState]:
    """Gives two opinions: the votes of the nearest rows of any age, and those of the latest rows.

    One of the latest rows votes only if it is about as near as the nearest of any age. So a weight
    that suits the latest classes does not harm the earlier ones.

    Args:
        num_classes: how many classes there is room for.
        room: for a number of inputs, how many rows to store in all, and at most of a class.
        neighbours: how many of them vote.
        scaling: as in `scaled`.
    """

    def init(key: Key, batch: Batch) -> NearestState:
        inputs = math.prod(batch.x.shape[1:])
        memory = empty(*room(inputs), num_classes, inputs + 1)
        latest, labels = jnp.zeros((_LATEST, inputs), "int32"), jnp.full(_LATEST, -1, "int32")
        return NearestState(
            memory, latest, labels, fresh(inputs, scaling), jax.random.key_data(key)
        )

    def opinions(state: NearestState, x: Array, y: Array, ages: Array) -> Array:
        """`ages[i, j]` counts the rows between row j and a later row i, or else is negative."""
        z, among = jnp.asarray(standardise(state.scaler, x)), ages.shape[1]
        others = jnp.vstack([z[:among], standardise(state.scaler, from_bits(state.latest))])
        older = (ages >= 0).sum(1, keepdims=True) + jnp.arange(_LATEST)
        ages = jnp.hstack([ages, jnp.where(state.labels >= 0, older, -1)])
        recent = jnp.where(ages >= 0, _distances(z, others), jnp.inf)
        labels = jnp.broadcast_to(jnp.append(y, state.labels), recent.shape)

        nearest, classes = _search(state, z, recent[:, :among], labels[:, :among], neighbours)
        unit = jnp.where(jnp.isfinite(nearest[:, :1]), nearest[:, :1], 1)
        # A class that has outgrown its room gets the votes of the rows that were dropped.
        stands_for = jnp.maximum(state.memory.offered / jnp.maximum(state.memory.held, 1), 1)
        of_all = _tally(classes, (unit / nearest) ** _SHARPNESS, num_classes) * stands_for
        of_all /= jnp.maximum(of_all.sum(1, keepdims=True), 1)
        reach = jnp.where(jnp.isfinite(nearest), nearest - unit, 0).max(1, keepdims=True) + 1e-6
        votes = jnp.exp(-_REMOTENESS * jnp.maximum(recent - unit, 0) / reach)
        of_latest = _tally(labels, votes * _FADING ** jnp.maximum(ages, 0), num_classes)
        return jnp.log(jnp.stack([of_all + _DOUBT, of_latest], 1))

    def step(state: NearestState, batch: Batch) -> tuple[NearestState, Array]:
        x, y, mask = batch[:3]
        before = jnp.cumsum(mask) - mask
        found = opinions(state, x, y, jnp.where(mask, before[:, None] - before - 1, -1))

        rows = batch._replace(x=jnp.column_stack([x, y]))
        memory = offer_each(jax.random.wrap_key_data(state.key), state.memory, rows)
        kept = true_places(jnp.append(mask[::-1], jnp.ones(_LATEST, bool)), _LATEST)
        latest = jnp.vstack([as_bits(x)[::-1], state.latest])[kept]
        labels = jnp.append(y[::-1], state.labels)[kept]
        scaler, _ = observe(state.scaler, x, mask, count=used_rows(mask))
        return NearestState(memory, latest, labels, scaler, state.key), found

    def update(key: Key, state: NearestState, batch: Batch) -> tuple[NearestState, Info]:
        rows = Batch(flat_floats(batch.x), batch.y, first_visits(batch).mask)
        state, found = update_in_doubling_pieces(step, state, rows, state.memory.offered.sum())
        return state, Info(jnp.zeros(()), predictions=found)

    def predict(state: NearestState, x: Array, task: Any, allowed: Any) -> Array:
        return opinions(state, flat_floats(x), jnp.zeros(0, int), jnp.zeros((len(x), 0), int))

    return Learner(init, update, lambda state: Partial(predict, state))


def _search(
    state: NearestState, z: Array, distances: Array, classes: Array, count: int
) -> tuple[Array, Array]:
    """The `count` least distances and their classes, among those given and the stored rows'."""
    stored, filled = state.memory.rows, state.memory.held.sum()
    size = min(_CHUNK, len(stored))

    def least(*candidates: tuple[Array, Array]) -> tuple[Array, Array]:
        distances, classes = (jnp.hstack(each) for each in zip(*candidates, strict=True))
        negated, places = lax.top_k(-distances, count)
        return -negated, jnp.take_along_axis(classes, places, 1)

    def chunk(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        start = jnp.minimum(number * size, len(stored) - size)
        rows, slots = from_bits(lax.dynamic_slice_in_dim(stored, start, size)), jnp.arange(size)
        found = _distances(z, standardise(state.scaler, rows[:, :-1]))
        found = jnp.where(
            (start + slots >= number * size) & (start + slots < filled), found, jnp.inf
        )
        negated, places = lax.top_k(-found, min(count, size))
        return least(best, (-negated, rows[places, -1].astype("int32")))

    none = jnp.full((len(z), count), jnp.inf), jnp.zeros((len(z), count), "int32")
    return lax.fori_loop(0, -(-filled // size), chunk, least(none, (distances, classes)))


def _distances(a: Array, b: AnyArray) -> Array:
    """Squared. They are kept above their rounding errors, so that copies tie."""
    lengths = jnp.square(a).sum(1, keepdims=True) + jnp.square(b).sum(1)
    return jnp.maximum(lengths - 2 * matmul(a, b.T), 1e-6 * (lengths + 1))


def _tally(classes: Array, votes: Array, num_classes: int) -> Array:
    rows = jnp.arange(len(votes))[:, None]
    return jnp.zeros((len(votes), num_classes)).at[rows, classes].add(votes)
