"""Which of a lesson's examples a model has met before."""

from typing import NamedTuple

import numpy as np

from ccgjax.model.examples import Examples, occurrences, pairs

_FEWEST_FOR_A_PART = 10  # rows, from which the start of a known file is no coincidence


class Match(NamedTuple):
    """Indices of examples.

    Attributes:
        old, again: the model's and the lesson's that are the same, though their labels may differ.
        new: the lesson's others, less any that it repeats.
        overruled: the lesson's that it gives again later, under another label.
        missing: the model's that came from a file which the lesson is, but which now lacks them.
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


def by_file(known: Examples, lesson: Examples) -> Match:
    """For a table's rows, which count as known only as part of a file that comes again.

    That is a file with nearly all of an earlier one's rows in their places, or with most of them
    anywhere, if that is far more than chance would give.
    """
    sizes = np.bincount(known.source, minlength=len(known.sources))
    in_place = np.isin(*(each.hashes + each.row.astype(np.uint64) for each in (known, lesson)))
    placed = np.bincount(known.source, in_place, len(sizes))
    same = (placed >= 0.95 * sizes) | (placed >= max(len(lesson.y), _FEWEST_FOR_A_PART))
    # A row of another file is among the lesson's about as often as one of its own is repeated.
    chance = 1 - (np.unique(lesson.hashes, return_counts=True)[1] == 1).sum() / len(lesson.y)
    shared = np.bincount(known.source, np.isin(known.hashes, lesson.hashes), len(sizes))
    same |= (2 * shared > (1 + chance) * sizes) & (chance**shared < 0.001)

    earlier, later = np.flatnonzero(same[known.source]), np.arange(len(lesson.y))
    found = []
    for keys in (Examples.with_labels, lambda each: each.hashes):  # the second finds corrections
        old, again = pairs(keys(known)[earlier], keys(lesson)[later])
        found.append((earlier[old], later[again]))
        earlier, later = np.delete(earlier, old), np.delete(later, again)
    old, again = map(np.concatenate, zip(*found, strict=True))
    return Match(old, again, later, missing=earlier)


def as_new(lesson: Examples) -> Match:
    """For rows that come from no file, and so may all be real repeats."""
    none = np.zeros(0, int)
    return Match(none, none, np.arange(len(lesson.y)))


def copies(known: Examples, hashes: np.ndarray) -> np.ndarray:
    """Marks those that equal a known one, or one before them."""
    return (occurrences(hashes) > 0) | np.isin(hashes, known.hashes[np.isin(known.hashes, hashes)])
