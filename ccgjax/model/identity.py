"""Which of a lesson's examples a model has learnt before. Nothing here estimates anything.

An example is known by the id that its user gave. Without one, a photo or a sentence is known by
its content, and a table's row by all its columns but the label.
"""

from typing import NamedTuple, Self

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.model.examples import Examples, made_distinct

_NONE = np.zeros(0, int)
_FACTORS = np.uint64(0xC2B2AE3D27D4EB4F), np.uint64(0xD6E8FEB86659FD93)


class Match(NamedTuple):
    """A model's examples and a lesson's, by their indices.

    Attributes:
        old, again: the model's and the lesson's that are the same, pair by pair.
        free: the model's that have no partner yet.
        new: the lesson's that have none.
    """

    old: np.ndarray
    again: np.ndarray
    free: np.ndarray
    new: np.ndarray

    @classmethod
    def of_none(cls, known: Examples, offered: Examples) -> Self:
        return cls(_NONE, _NONE, np.arange(len(known.y)), np.arange(len(offered.y)))

    def by(
        self, old_keys: np.ndarray, new_keys: np.ndarray, among: np.ndarray | None = None
    ) -> Self:
        """Pairs more of them, one to one, where their keys are equal.

        `among` marks the model's examples that may be paired. They are scanned, and not sorted.
        """
        free = self.free if among is None else self.free[among[self.free]]
        free = free[np.isin(old_keys[free], new_keys[self.new])]
        distinct = made_distinct(old_keys[free]), made_distinct(new_keys[self.new])
        _, in_free, in_new = np.intersect1d(*distinct, return_indices=True)
        return type(self)(
            np.append(self.old, free[in_free]),
            np.append(self.again, self.new[in_new]),
            np.delete(self.free, np.searchsorted(self.free, free[in_free])),
            np.delete(self.new, in_new),
        )


def by_id(match: Match, known: Examples, offered: Examples) -> Match:
    """Pairs those with the same id. Any other example that has an id is then no one's partner."""
    if not offered.ids.astype(bool).any():
        return match
    with_id = match.new[offered.ids[match.new].astype(bool)]
    found = pd.Index(offered.ids[with_id]).get_indexer(pd.Index(known.ids[match.free]))
    old, again = match.free[found >= 0], with_id[found[found >= 0]]
    free, new = match.free[~known.ids[match.free].astype(bool)], np.setdiff1d(match.new, again)
    return Match(np.append(match.old, old), np.append(match.again, again), free, new)


def by_content(match: Match, known: Examples, offered: Examples) -> Match:
    """Pairs photos or sentences that are equal."""
    return match.by(known.hashes, offered.hashes)


def by_lesson(match: Match, known: Examples, offered: Examples) -> Match:
    """Pairs the examples that two models have from one lesson, which they learnt as one model."""
    keys = (_mixed(_mixed(e.hashes, e.extras), e.time.view(np.uint64)) for e in (known, offered))
    return match.by(*keys, among=~np.isnat(known.time))


def equal_rows(match: Match, known: Examples, offered: Examples, *fields: str) -> Match:
    """Pairs rows whose inputs and these fields are equal.

    Where both rows have columns that are no inputs, such as ids or dates, those must be equal too.
    """

    def key(examples: Examples, *more: str) -> np.ndarray:
        keys = examples.hashes
        for name in (*more, *fields):
            keys = _mixed(keys, getattr(examples, name))
        return keys

    if not offered.extras.any():
        return match.by(key(known), key(offered))
    match = match.by(key(known, "extras"), key(offered, "extras"))
    return match.by(key(known), key(offered), among=known.extras == 0)


def all_equal_rows(match: Match, known: Examples, offered: Examples) -> Match:
    """Pairs all the rows that can be. Those whose labels agree go first, and the rest correct."""
    return equal_rows(equal_rows(match, known, offered, "y"), known, offered)


def earlier_file(match: Match, known: Examples, offered: Examples) -> Match:
    """Pairs the rows of the longest file that the lesson repeats with each row in its place."""
    sizes = np.bincount(known.source[match.free])
    sharing = known.source[match.free[np.isin(known.hashes[match.free], offered.hashes[match.new])]]
    candidates = np.flatnonzero((np.bincount(sharing, minlength=len(sizes)) == sizes) & (sizes > 0))
    for source in sorted(candidates.tolist(), key=lambda each: (-sizes[each], -each)):
        own = match.free[known.source[match.free] == source]
        found = equal_rows(match._replace(free=own), known, offered, "row")
        if not len(found.free):
            return found._replace(free=np.setdiff1d(match.free, own))
    return match


def rows_of_a_file(match: Match, known: Examples, offered: Examples) -> Match:
    """Pairs the rows of a file that are known for sure, and refuses one that leaves a doubt."""
    equal, paired = all_equal_rows(match, known, offered), len(match.old)
    if len(equal.old) == paired or _are_told_apart(known, offered, equal.old[paired:]):
        return equal
    found = earlier_file(match, known, offered)
    if len(found.old) > paired:
        # Rows appended to an earlier file are new, unless they hold the whole of another.
        rest = all_equal_rows(found, known, offered)
        shared = slice(len(found.old), None)
        are_appended = offered.row[rest.again[shared]] > offered.row[found.again[paired:]].max()
        partly_shared = np.isin(known.source[rest.old[shared]], known.source[rest.free])
        if are_appended.all() and partly_shared.all():
            return found
    raise InputError(
        f"{len(equal.old) - paired:,} of the {len(match.new):,} rows of "
        f"{offered.sources[offered.source[match.new[0]]]} equal rows that the model has learnt, "
        f"such as {known.place(equal.old[paired])}, and no column tells whether they are the same "
        "examples. If they are, give --known-rows same. If they are further ones, give "
        "--known-rows new"
    )


def _are_told_apart(known: Examples, offered: Examples, old: np.ndarray) -> bool:
    """Whether the columns that are no inputs, such as ids or times, differ from row to row."""
    is_unique = len(np.unique(offered.extras)) == len(offered.y)
    return bool(is_unique and offered.extras.all() and known.extras[old].all())


def without_copies(offered: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Of a lesson's equal photos or sentences, keeps the last one that has the commonest label.

    Returns the indices of those that stay, and for each example the index of the one that does.
    """
    _, content = np.unique(offered.hashes, return_inverse=True)
    _, pair, votes = np.unique(
        _mixed(offered.hashes, offered.y), return_inverse=True, return_counts=True
    )
    winner = np.zeros(content.max(initial=-1) + 1, int)
    ranked = np.lexsort((np.arange(len(content)), votes[pair], content))
    is_best = np.append(np.diff(content[ranked]) > 0, True)
    winner[content[ranked[is_best]]] = ranked[is_best]
    return np.sort(winner), winner[content]


def without_repeated_ids(offered: Examples) -> np.ndarray:
    """Returns the index of each id's first example, and refuses an id for two different ones."""
    codes, _ = pd.factorize(offered.ids)
    first = np.unique(codes, return_index=True)[1]
    content = _mixed(offered.hashes, offered.y)
    if len(odd := np.flatnonzero(content != content[first[codes]])):
        raise InputError(
            f"{offered.place(first[codes[odd[0]]])} and {offered.place(odd[0])} differ, but both "
            f"have the id {offered.ids[odd[0]]!r}. An id may be several columns"
        )
    return first


def _mixed(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    return keys * _FACTORS[0] + values.astype(np.uint64) * _FACTORS[1]
