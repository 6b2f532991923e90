"""A race between forests of several depths, judged by their hits on rows before learning them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax._fast.kernels import kernel

#: A loser trains for this many rows more, so that who trains on a batch is known at its start.
NOTICE = 256
_NEVER = np.iinfo(np.int32).max


class Race(NamedTuple):
    """
    Attributes:
        wins: [a, b] counts the rows that a got right and b wrong. Older ones fade.
        stops: the row at which each stops training. A new class brings them all back.
        calm: rows since the last new class.
        leader: which one predicts.
    """

    wins: Array
    stops: Array
    calm: Array
    leader: Array


def start(forests: int) -> Race:
    stops = jnp.full(forests, _NEVER, "int32")
    return Race(jnp.zeros((forests, forests)), stops, jnp.int32(0), jnp.int32(0))


def training(race: Race, numbers: Array, novel: Array) -> Array:
    """Who learns each of the next `NOTICE` rows or fewer, (forests, rows)."""
    return (numbers < race.stops[:, None]) | (jnp.cumsum(novel) > 0)


def judge(
    race: Race, depths: tuple[int, ...], hits: Array, numbers: Array, novel: Array, mask: Array
) -> tuple[Race, Array]:
    """The race after these rows, and the leader before each. `hits` is (rows, forests)."""
    levels = np.array(depths)
    # A deeper forest learns later, so it gets four rows a leaf before it can lose.
    patience = np.where(levels[:, None] < levels, 4 * 2.0**levels, 0).clip(NOTICE)

    def step(before: Race, row: tuple[Array, ...]) -> tuple[Race, Array]:
        hit, number, novel, real = row
        stops, calm = jnp.where(novel, _NEVER, before.stops), jnp.where(novel, 0, before.calm + 1)
        both = (number < stops[:, None]) & (number < stops)
        faded = before.wins * (number / (number + 2)) + (hit[:, None] & ~hit)
        wins = jnp.where(both, faded, before.wins)
        lead, running = wins - wins.T, stops == _NEVER
        leader = jnp.where(running, (lead * running).sum(1), -jnp.inf).argmax().astype("int32")
        # McNemar's test, at three standard deviations.
        beaten = (lead > 3 * jnp.sqrt(wins + wins.T)) & (calm >= patience)
        lost = running & (beaten & (jnp.arange(len(levels))[:, None] == leader)).any(0)
        after = Race(wins, jnp.where(lost, number + 1 + NOTICE, stops), calm, leader)
        return jax.tree.map(lambda a, b: jnp.where(real, a, b), after, before), before.leader

    return kernel(lambda *a: jax.lax.scan(step, *a))(race, (hits, numbers, novel, mask))
