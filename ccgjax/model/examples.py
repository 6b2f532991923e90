"""A model's table of examples: what each one is, its class, and where and when it was learnt."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.common.late import pd
from ccgjax.data.copies import number_hashes
from ccgjax.data.lazy import Lazy, joined
from ccgjax.model.features import FIELDS, as_features, with_columns

#: The fields that have one entry for each example.
COLUMNS = ("ids", "hashes", "extras", "y", "source", "row", "time", "order", "has_features")
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Examples(NamedTuple):
    """The examples as columns.

    Attributes:
        ids: the id that the user gave each one, or "".
        hashes: a hash of its inputs.
        extras: for a table's row, a hash of the columns that are no inputs, or 0 if there are none.
        y: its class index.
        source: its index among the `sources`.
        row: its place in that source, from 1, or 0 if it is the whole file.
        time: when it was first learnt with these inputs, in UTC, or NaT if that is unknown.
        order: a number that is highest for the example that was given last, even if it was known.
        has_features: False if its features were not kept, and are zeros.
        sources: the names of files. A name comes twice if two different files have had it.
        blocks: the `features`, stored in chunks so that appending is cheap.
    """

    ids: np.ndarray
    hashes: np.ndarray
    extras: np.ndarray
    y: np.ndarray
    source: np.ndarray
    row: np.ndarray
    time: np.ndarray
    order: np.ndarray
    has_features: np.ndarray
    sources: tuple[str, ...]
    blocks: tuple[np.ndarray, ...] = ()

    @classmethod
    def named(cls, hashes: np.ndarray, y: np.ndarray, names: Sequence[str] | str) -> Self:
        """Makes examples that each have a name, or that are the rows of one file."""
        places, is_one_file = np.arange(len(y), dtype=np.int32), isinstance(names, str)
        return cls(
            ids=np.full(len(y), "", object),
            hashes=hashes,
            extras=np.zeros(len(y), np.uint64),
            y=y,
            source=0 * places if is_one_file else places,
            row=places + 1 if is_one_file else 0 * places,
            time=np.full(len(y), "NaT", "datetime64[us]"),
            order=places.astype(np.int64),
            has_features=np.ones(len(y), bool),
            sources=(names,) if isinstance(names, str) else tuple(names),
        )

    @classmethod
    def none(cls) -> Self:
        return cls.named(np.zeros(0, np.uint64), np.zeros(0, np.int32), ())

    @property
    def features(self) -> Lazy:
        return joined(*self.blocks)

    @property
    def columns(self) -> np.ndarray:
        """Each example's numbers from a table, unscaled."""
        return np.concatenate([block["columns"] for block in self.blocks])

    def text_hashes(self) -> np.ndarray:
        """Returns the hashes of the examples' texts, without any columns beside them."""
        return self.hashes - number_hashes(self.columns)

    def recoded(self, columns: np.ndarray) -> Self:
        """Gives the examples their table's columns in a new encoding."""
        blocks = (with_columns(np.concatenate(self.blocks), columns),)
        return self._replace(hashes=self.text_hashes() + number_hashes(columns), blocks=blocks)

    def place(self, index: Any) -> str:
        """Says where an example was found, as in "monday.csv:21". Several may share a place."""
        source, row = self.sources[self.source[index]], self.row[index]
        return f"{source}:{row}" if row else source

    def tags(self) -> list[str]:
        """Gives each example a short code, which tells apart those that share a place."""
        mixed = made_distinct((self.hashes + self.extras) * _ODD + self.time.view(np.uint64)) * _ODD
        return [f"{code:08x}" for code in (mixed >> 32).tolist()]

    def names(self) -> np.ndarray:
        """Gives each example a name that matches it alone: its place, and if need be its tag."""
        places = pd.Series([self.place(index) for index in range(len(self.y))], dtype=object)
        if (shared := places.duplicated(keep=False)).any():
            places = places.where(~shared, places + "#" + pd.Series(self.tags(), dtype=object))
        return places.to_numpy()

    def select(self, which: np.ndarray) -> Self:
        """Keeps the examples at these indices. Nothing of the others is left, not even a name."""
        used, source = np.unique(self.source[which], return_inverse=True)
        columns = {name: getattr(self, name)[which] for name in COLUMNS}
        columns["source"] = source.astype(np.int32)
        columns["order"] = np.argsort(np.argsort(columns["order"], kind="stable"))
        sources = tuple(self.sources[i] for i in used)
        blocks = (self.features[which],) if self.blocks else ()
        return self._replace(**columns, sources=sources, blocks=blocks)

    def plus(self, later: Self) -> Self:
        """Appends examples that are `following` these."""
        blocks = [*self.blocks, *later.blocks]
        while len(blocks) > 1 and len(blocks[-2]) <= len(blocks[-1]):  # so that they stay few
            blocks[-2:] = [np.concatenate(blocks[-2:])]
        columns = {name: np.append(getattr(self, name), getattr(later, name)) for name in COLUMNS}
        return self._replace(**columns, sources=later.sources, blocks=tuple(blocks))

    def following(self, earlier: Self) -> Self:
        """Renumbers the sources and the order, so that they go on from those of other examples."""
        return self._replace(
            source=self.source + np.int32(len(earlier.sources)),
            order=self.order + earlier.order.max(initial=-1) + 1,
            sources=earlier.sources + self.sources,
        )

    def changed(self, which: np.ndarray, **values: Any) -> Self:
        """Gives new values of some columns, or new `features`, to the examples at these indices."""
        if not len(which):
            return self
        changes = {}
        for name, value in values.items():
            column = (
                np.concatenate(self.blocks) if name == "features" else getattr(self, name).copy()
            )
            column[which] = value
            changes |= {"blocks": (column,)} if name == "features" else {name: column}
        return self._replace(**changes)

    def as_stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Returns the arrays by name, and the texts."""
        tidy = self.select(np.arange(len(self.y)))
        arrays = {name: getattr(tidy, name) for name in COLUMNS if name != "ids"}
        ids = tidy.ids.tolist() if tidy.ids.astype(bool).any() else []
        arrays |= {name: np.ascontiguousarray(tidy.blocks[0][name]) for name in FIELDS}
        return arrays, {"sources": list(tidy.sources), "ids": ids}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray], texts: Mapping[str, Any]) -> Self:
        columns = {name: arrays[name] for name in COLUMNS if name != "ids"}
        ids = np.array(texts["ids"] or [""] * len(arrays["y"]), object)
        features = as_features(*(arrays.get(name) for name in FIELDS))
        return cls(ids, **columns, sources=tuple(texts["sources"]), blocks=(features,))


def occurrences(keys: np.ndarray) -> np.ndarray:
    """Counts, for each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    found = np.empty(len(keys), np.int64)
    found[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return found


def made_distinct(hashes: np.ndarray) -> np.ndarray:
    """Gives each copy of a hash a value of its own."""
    return hashes + occurrences(hashes).astype(np.uint64) * _ODD
