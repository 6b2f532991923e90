"""A model's record of what it has learnt: for each example a hash, a class and where it was."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.data.lazy import Lazy, joined

_PER_EXAMPLE = ("hashes", "y", "source", "row")
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


class Examples(NamedTuple):
    """
    Attributes:
        hashes: of their contents.
        y: their class indices.
        source: each one's index among the `sources`, which are the names of files.
        row: its place there, from 1, or 0 if it is the whole file.
        blocks: their features, if the model keeps those. Blocks spare a lesson copying them all.
    """

    hashes: np.ndarray = np.zeros(0, np.uint64)
    y: np.ndarray = np.zeros(0, np.int32)
    source: np.ndarray = np.zeros(0, np.int32)
    row: np.ndarray = np.zeros(0, np.int32)
    sources: tuple[str, ...] = ()
    blocks: tuple[np.ndarray, ...] = ()

    @classmethod
    def named(cls, hashes: np.ndarray, y: np.ndarray, names: Sequence[str] | str) -> Self:
        """With a name each, or as the rows of one file."""
        places = np.arange(len(y), dtype=np.int32)
        if isinstance(names, str):
            return cls(hashes, y, 0 * places, places + 1, (names,))
        return cls(hashes, y, places, 0 * places, tuple(names))

    @property
    def features(self) -> Lazy:
        return joined(*self.blocks)

    def name(self, index: int) -> str:
        source, row = self.sources[self.source[index]], self.row[index]
        return f"{source}:{row}" if row else source

    def select(self, which: np.ndarray) -> Self:
        """By their indices. Nothing of the others is left, not even a file's name."""
        used, source = np.unique(self.source[which], return_inverse=True)
        return type(self)(
            self.hashes[which],
            self.y[which],
            source.astype(np.int32),
            self.row[which],
            tuple(self.sources[i] for i in used),
            (self.features[which],) if self.blocks else (),
        )

    def plus(self, other: Self) -> Self:
        blocks = [*self.blocks, *other.blocks]
        while len(blocks) > 1 and len(blocks[-2]) <= len(blocks[-1]):  # so that they stay few
            blocks[-2:] = [np.concatenate(blocks[-2:])]
        other = other._replace(source=other.source + np.int32(len(self.sources)))
        columns = (np.append(getattr(self, name), getattr(other, name)) for name in _PER_EXAMPLE)
        return type(self)(*columns, self.sources + other.sources, tuple(blocks))  # type: ignore[call-arg]

    def changed(self, which: np.ndarray, **values: Any) -> Self:
        """With new values of some fields, for the examples at these indices."""
        columns = {name: getattr(self, name).copy() for name in values if len(which)}
        for name, column in columns.items():
            column[which] = values[name]
        return self._replace(**columns)

    def with_labels(self) -> np.ndarray:
        """Hashes of the contents and classes together."""
        return self.hashes + self.y.astype(np.uint64) * _OTHER_ODD

    def sample(self, size: int) -> np.ndarray:
        """The indices of the lowest hashes, which do not depend on the order of learning."""
        return np.argpartition(self.hashes, min(size, len(self.y) - 1))[:size]

    def as_stored(self) -> tuple[dict[str, np.ndarray], list[str]]:
        tidy = self.select(np.arange(len(self.y)))
        features = {"features": tidy.blocks[0]} if tidy.blocks else {}
        return {name: getattr(tidy, name) for name in _PER_EXAMPLE} | features, list(tidy.sources)

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], sources: Sequence[str]) -> Self:
        blocks = (arrays["features"],) if "features" in arrays else ()
        return cls(*(arrays[name] for name in _PER_EXAMPLE), tuple(sources), blocks)  # type: ignore[call-arg]


def occurrences(keys: np.ndarray) -> np.ndarray:
    """For each, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    found = np.empty(len(keys), np.int64)
    found[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return found


def made_distinct(hashes: np.ndarray) -> np.ndarray:
    """Each copy gets a hash of its own."""
    return hashes + occurrences(hashes).astype(np.uint64) * _ODD


def pairs(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of equal hashes, one to one. The many old ones are scanned, and not sorted."""
    candidates = np.flatnonzero(np.isin(old, new))
    distinct = made_distinct(old[candidates]), made_distinct(new)
    _, in_old, in_new = np.intersect1d(*distinct, return_indices=True)
    return candidates[in_old], in_new
