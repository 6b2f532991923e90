"""Choosing the rows to test on, for a user's data that comes with no test set.

A score on them is to say how the model will do on new rows. So no row is tested whose copy is
learnt, and in data that drifts, the test rows are the later ones.
"""

from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.copies import Scale, near_copies, repeat_by_chance, row_hashes, unit_scaling
from ccgjax.data.sentences import copies_among
from ccgjax.data.split import Split

HELD_OUT_SHARE = 0.2
NO_TEST_SET = "The data has no test set."


def held_out(rows: Split, time_direction: int = 0) -> tuple[np.ndarray, str]:
    """Marks a fifth of each class, and says how they were chosen. Too few rows give none."""
    strata, scale = rows.strata(), None if rows.source.dtype.hasobject else unit_scaling(rows)
    if time_direction or (scale and _neighbours_are_alike(rows, scale)):
        turn = -(time_direction or 1) * np.arange(len(strata))
        why = "the rows are in order of time" if time_direction else "neighbouring rows are alike"
        how = f"As {why}, the later fifth of each class was held out"
    else:
        turn = np.random.default_rng([0, 0]).random(len(strata))
        how = "A seeded fifth of each class was held out"
    groups = _copies(rows, scale) if scale else copies_among(rows.inputs())
    if not (held := whole_groups(groups, strata, turn)).any():
        return held, f"{NO_TEST_SET} It has too few examples to hold any out."
    shared = (np.bincount(groups)[groups] > 1).sum()
    apart = f" {shared:,} rows have copies or near-copies, which stay on their side." * bool(shared)
    return held, f"{NO_TEST_SET} {how}.{apart}"


def seeded_hold_out(
    split: Split, share: float, seed: int, name: Any = "the data", copies: np.ndarray | None = None
) -> tuple[Split, Split]:
    """Splits off a random share of each class, but not its last example, nor part of `copies`."""
    if not 0 < share < 1:
        raise InputError(f"the share to hold out must be between 0 and 1, not {share}")
    counts = np.bincount(strata := split.strata())
    quota = np.minimum(np.round(counts * share), counts - 1)
    held = (ranks := rank_in_class(strata, np.random.default_rng([seed, 0]))) < quota[strata]
    if copies is not None:
        held = whole_groups(np.unique(copies, return_inverse=True)[1], strata, ranks, share)
    if not held.any():
        raise InputError(f"{name} has too few examples to hold out {share:.0%} of each class")
    return split.select(~held), split.select(held)


def rank_in_class(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each example's place in a random ordering of its class."""
    order = np.lexsort((rng.random(len(y)), y))
    ranks = np.empty(len(y), int)
    ranks[order] = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return ranks


def _copies(rows: Split, scale: Scale) -> np.ndarray:
    """A number for each row, from 0, that it shares with those which must stay on its side."""
    alone, strata = np.arange(len(rows.y)), rows.strata()
    if repeat_by_chance(rows):
        return alone
    _, first, exact = np.unique(row_hashes(rows), return_index=True, return_inverse=True)
    distinct = np.sort(first)  # in the order of the file, which is the quickest to read
    near = near_copies(rows.select(distinct), scale)[np.searchsorted(distinct, first)][exact]
    # What makes up much of its class is how that class looks, and no accident of the data.
    most = np.bincount(strata)[strata] / 4
    groups = np.where(np.bincount(exact)[exact] > np.maximum(most, 9), alone, len(alone) + exact)
    groups = np.where(np.bincount(near)[near] > most, groups, 2 * len(alone) + near)
    return np.unique(groups, return_inverse=True)[1]


def whole_groups(
    groups: np.ndarray, strata: np.ndarray, turn: np.ndarray, share: float = HELD_OUT_SHARE
) -> np.ndarray:
    """Each class gives up groups, lowest `turn` first, but never its last examples."""
    _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    order = np.lexsort((turn[first], strata[first]))
    owners, sizes = strata[first][order], sizes[order]
    before = np.cumsum(sizes) - sizes
    before -= before[np.searchsorted(owners, owners)]
    counts = np.bincount(strata)
    held = np.isin(groups, order[before + sizes / 2 <= np.round(counts * share)[owners]])
    emptied = np.bincount(strata, held) == counts
    return held & ~np.isin(groups, groups[emptied[strata]])


def _neighbours_are_alike(rows: Split, scale: Scale) -> bool:
    """Whether a row is mostly nearer the next of its class than a random one of its class."""
    strata, rng = rows.strata(), np.random.default_rng(0)
    by_class = np.argsort(strata, stable=True)
    followed = np.flatnonzero(np.diff(strata[by_class]) == 0)
    if len(at := np.sort(rng.permutation(followed)[: len(rows.sample().y) // 2])) < 16:
        return False
    first, end = (
        np.searchsorted(strata[by_class], strata[by_class[at]], s) for s in ("left", "right")
    )
    here, following, other = (
        scale(rows.select(by_class[places]).inputs())
        for places in (at, at + 1, rng.integers(first, end))
    )
    # Sorting a table by a column makes neighbours alike in it, and says nothing of time.
    unsorted = (following < here).any(0) & (following > here).any(0)
    near, far = (np.square(x - here)[:, unsorted].sum(1) for x in (following, other))
    nearer = (near < far)[(near != far) & (near > 0) & (far > 0)]
    return len(nearer) > 0 and nearer.mean() > 0.5 + max(0.1, 2 / len(nearer) ** 0.5)
