"""Which of a lesson's examples a model has met before."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.model.examples import Examples, occurrences, pairs

_FEW = 10  # fewer rows than this may agree by coincidence, so their file's name must agree too


class Match(NamedTuple):
    """Indices of examples.

    Attributes:
        old, again: the model's and the lesson's that are the same, though their labels may differ.
        new: the lesson's others, less any that it repeats.
        overruled: the lesson's that it gives again later, under another label.
        missing: the model's that could have been found in the lesson, but were not.
    """

    old: np.ndarray
    again: np.ndarray
    new: np.ndarray
    overruled: np.ndarray = np.zeros(0, int)
    missing: np.ndarray = np.zeros(0, int)


def by_content(known: Examples, lesson: Examples) -> Match:
    """For photos and sentences. Of a lesson's copies the last counts, as if they came in turn."""
    _, from_end, copy_of = np.unique(lesson.hashes[::-1], return_index=True, return_inverse=True)
    last_copy = (len(lesson.y) - 1 - from_end[copy_of])[::-1]
    counted = np.unique(last_copy)
    old, again = pairs(known.hashes, lesson.hashes[counted])
    overruled = np.flatnonzero(lesson.y != lesson.y[last_copy])
    return Match(old, counted[again], np.delete(counted, again), overruled)


def same_files(known: Examples, lesson: Examples) -> np.ndarray:
    """Marks the known rows of any file that a table is another version of, or a part of.

    Nearly all of that file's rows are in their old places; or most of them are anywhere, or nearly
    all of the table's are among them, and chance could not explain that.
    """

    def by_source(marked: np.ndarray) -> np.ndarray:
        return np.bincount(known.source, marked, len(known.sources))

    sizes, rows = by_source(np.ones(len(known.y))), len(lesson.y)
    old, new = (each.hashes + each.row.astype(np.uint64) for each in (known, lesson))
    placed = by_source(np.isin(old, new))
    shared = by_source(np.isin(known.hashes, lesson.hashes))
    same = (placed >= 0.95 * sizes) | (placed >= max(rows, _FEW))
    same |= _beyond_chance(shared, sizes, lesson.hashes, 0.5)
    for source in np.flatnonzero(~same & (shared >= max(0.9 * rows, _FEW))):
        own = known.hashes[known.source == source]
        same[source] = _beyond_chance(np.isin(lesson.hashes, own).sum(), rows, own, 0.9)
    for source in np.flatnonzero(same & (sizes < _FEW) & (sizes > 0)):
        same[source] = Path(known.sources[source]).name == Path(lesson.sources[0]).name
    return same[known.source]


def by_row(known: Examples, lesson: Examples, among: np.ndarray) -> Match:
    """For a table. Each of its rows finds at most one of the known rows that are marked."""
    earlier, later = np.flatnonzero(among), np.arange(len(lesson.y))
    found = []
    for keys in (Examples.with_labels, lambda each: each.hashes):  # the second finds corrections
        old, again = pairs(keys(known)[earlier], keys(lesson)[later])
        found.append((earlier[old], later[again]))
        earlier, later = np.delete(earlier, old), np.delete(later, again)
    old, again = map(np.concatenate, zip(*found, strict=True))
    return Match(old, again, later, missing=earlier)


def repeat_share(hashes: np.ndarray) -> float:
    """How many have a copy among them. Another such set's rows are among them about as often."""
    return 1 - (np.unique(hashes, return_counts=True)[1] == 1).sum() / len(hashes)


def _beyond_chance(found: Any, of: Any, within: np.ndarray, least: float) -> Any:
    """Whether so many of some rows being `within` others shows that they come from there."""
    chance, of = repeat_share(within), np.maximum(of, 1)
    noise = np.sqrt(chance * (1 - chance) * (1 / of + 1 / len(within)))
    return (
        (chance < 0.5)
        & (found / of > max(least, (1 + chance) / 2))
        & (found / of > chance + 5 * noise)
    )


def copies(known: Examples, hashes: np.ndarray) -> np.ndarray:
    """Marks those that equal a known one, or one before them."""
    return (occurrences(hashes) > 0) | np.isin(hashes, known.hashes[np.isin(known.hashes, hashes)])
