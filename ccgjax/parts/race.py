"""A race between learners, judged by what each predicted for a row before it learnt that row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from ccgjax._fast.kernels import kernel
from ccgjax.base import Batch, Info, Key, Learner, Predictor
from ccgjax.checks import InputError
from ccgjax.common.arrays import label_losses
from ccgjax.common.kinds import require_learners
from ccgjax.common.rows import blank_padding
from ccgjax.memory.store import first_visits
from ccgjax.parts.wrapping import classes_so_far, common_classes, predicting_first, update_in_pieces

#: A loser trains for this many rows more, so that who trains on a batch is known at its start.
GRACE_ROWS = 256
_NEVER = np.iinfo(np.int32).max


class Race(NamedTuple):
    """The contest of hits.

    Attributes:
        wins: [a, b] counts the rows that a got right and b wrong. Older ones fade.
        stops: the row at which each stops training. A new class brings them all back.
        leader: which one predicts.
    """

    wins: Array
    stops: Array
    rows_since_new_class: Array
    leader: Array


class RacedState(NamedTuple):
    entrants: tuple[Any, ...]  # each learner's state
    mean_probability: Array  # given by each to the labels, before learning them
    seen: Array
    examples: Array  # how many have been judged
    race: Race | None

    @property
    def cumulative_loss(self) -> Array:
        """Each one's loss for model selection, as in section C.3 of the forest's supplement."""
        return -jnp.log(self.mean_probability)

    @property
    def best(self) -> Array:
        """Which one predicts."""
        return self.race.leader if self.race else self.mean_probability.argmax()


def raced(
    learners: Sequence[Learner[Any]], eliminate: bool = True, patience: Sequence[int] | None = None
) -> Learner[RacedState]:
    """Trains several learners side by side, and predicts with the best so far.

    Each predicts a row before it learns it, so no validation set is needed. A row that is marked
    `revisit` is learnt, but not judged. The state's `best` is the leader's place in `learners`. Its
    `cumulative_loss` is, for each, −log of the mean probability that it gave the labels.

    Args:
        learners: any learners, with room for the same classes.
        eliminate: the one with most recent hits leads, and one that trails it by three standard
            deviations in McNemar's test stops training, until a new class comes. If False, all go
            on, and the one with the least cumulative loss leads.
        patience: for each, how many rows it gets after a new class before it can lose to one with
            less patience. All get at least 256.

    Examples:
        >>> forests = [ccgjax.forest(num_classes=2, trees=2, depth=depth) for depth in (1, 3)]
        >>> learner, key = ccgjax.raced(forests), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[-1.0], [0.0], [1.0]] * 50, [0, 1, 0] * 50)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> int(state.best)
        1
    """
    require_learners("raced", learners)
    patience = [0] * len(learners) if patience is None else patience
    if len(patience) != len(learners):
        raise InputError(f"patience needs one number for each of the {len(learners)} learners")
    updates = [predicting_first(learner).update for learner in learners]

    def init(key: Key, batch: Batch) -> RacedState:
        keys = jax.random.split(key, 1 + len(learners))[1:]
        entrants = tuple(each.init(own, batch) for each, own in zip(learners, keys, strict=True))
        seen = jnp.zeros(common_classes(learners, entrants, batch), bool)
        race = start(len(learners)) if eliminate else None
        return RacedState(entrants, jnp.ones(len(learners)), seen, jnp.int32(0), race)

    def step(key: Key, state: RacedState, batch: Batch) -> tuple[RacedState, Info]:
        judged = first_visits(batch)
        numbers = state.examples + jnp.cumsum(judged.mask) - 1
        earlier, seen = classes_so_far(state.seen, judged)
        novel, learning = (seen != earlier).any(1), jnp.stack([batch.mask] * len(learners))
        if state.race:
            learning &= training(state.race, numbers, novel)
        results = (  # one that has stopped gets no piece, so it does no work
            update_in_pieces(update, key, own, batch._replace(mask=mask), len(mask))
            for update, own, mask in zip(updates, state.entrants, learning, strict=True)
        )
        entrants, infos = zip(*results, strict=True)
        log_probs = jnp.stack([info.predictions for info in infos])

        # One that has stopped, or has not met the class, counts as guessing.
        given = jnp.exp(-jax.vmap(label_losses, (0, None, 0))(log_probs, batch.y, learning))
        given = jnp.where(judged.mask, jnp.where(learning & ~novel, given, 1 / seen.sum(1)), 0)
        mean, examples = state.mean_probability, state.examples + judged.mask.sum()
        if state.race:
            hits = (learning & (log_probs.argmax(-1) == batch.y)).T
            race, leaders = judge(state.race, patience, hits, numbers, novel, judged.mask)
        else:
            totals = (mean * state.examples)[:, None] + jnp.cumsum(given, 1) - given
            race, leaders = None, totals.argmax(0)
        mean += (given - judged.mask * mean[:, None]).sum(1) / jnp.maximum(examples, 1)
        predictions = log_probs[leaders, jnp.arange(len(leaders))]
        loss = jnp.stack([info.loss for info in infos])[state.best]
        return RacedState(entrants, mean, seen[-1], examples, race), Info(loss, {}, predictions)

    def update(key: Key, state: RacedState, batch: Batch) -> tuple[RacedState, Info]:
        batch = blank_padding(batch, batch.mask)
        if eliminate and len(batch.y) > GRACE_ROWS:
            return update_in_pieces(step, key, state, batch, GRACE_ROWS)
        return step(key, state, batch)

    def predictor(state: RacedState) -> Predictor:
        each = [one.predictor(own) for one, own in zip(learners, state.entrants, strict=True)]
        return Partial(jax.lax.switch, state.best, each)

    return Learner(init, update, predictor)


def start(entrants: int) -> Race:
    stops = jnp.full(entrants, _NEVER, "int32")
    return Race(jnp.zeros((entrants, entrants)), stops, jnp.int32(0), jnp.int32(0))


def training(race: Race, numbers: Array, novel: Array) -> Array:
    """Who learns each of the next `GRACE_ROWS` rows or fewer, (entrants, rows)."""
    return (numbers < race.stops[:, None]) | (jnp.cumsum(novel) > 0)


def judge(
    race: Race, patience: Sequence[int], hits: Array, numbers: Array, novel: Array, mask: Array
) -> tuple[Race, Array]:
    """The race after these rows, and the leader before each. `hits` is (rows, entrants)."""
    own = np.array(patience, float)
    rows_to_beat = np.where(own[:, None] < own, own, 0).clip(GRACE_ROWS)

    def step(before: Race, row: tuple[Array, ...]) -> tuple[Race, Array]:
        hit, number, novel, real = row
        stops = jnp.where(novel, _NEVER, before.stops)
        since = jnp.where(novel, 0, before.rows_since_new_class + 1)
        both = (number < stops[:, None]) & (number < stops)
        faded = before.wins * (number / (number + 2)) + (hit[:, None] & ~hit)
        wins = jnp.where(both, faded, before.wins)
        lead, running = wins - wins.T, stops == _NEVER
        leader = jnp.where(running, (lead * running).sum(1), -jnp.inf).argmax().astype("int32")
        # McNemar's test, at three standard deviations.
        beaten = (lead > 3 * jnp.sqrt(wins + wins.T)) & (since >= rows_to_beat)
        lost = running & (beaten & (jnp.arange(len(own))[:, None] == leader)).any(0)
        after = Race(wins, jnp.where(lost, number + 1 + GRACE_ROWS, stops), since, leader)
        return jax.tree.map(lambda a, b: jnp.where(real, a, b), after, before), before.leader

    return kernel(lambda *a: jax.lax.scan(step, *a))(race, (hits, numbers, novel, mask))
