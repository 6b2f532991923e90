"""What a model has been told once, and applies to every later lesson."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.labels import index_of, spelling, with_labels


class Policy(NamedTuple):
    """Each field is plain JSON.

    Attributes:
        id_columns: the columns whose cells, together, are the id of a table's row.
        keep_last: the most examples to keep, or None for all.
        aliases: for each former name of a class, its present one.
    """

    id_columns: Sequence[str] = ()
    keep_last: int | None = None
    aliases: Mapping[str, Any] = {}

    def identifying_by(self, columns: Sequence[str]) -> Self:
        """Takes the names of the id's columns, unless it has others, whose ids would not match."""
        own, new = ([name.casefold() for name in each] for each in (self.id_columns, columns))
        if own and new and own != new:
            raise InputError(
                f"the model's ids are in the columns {[*self.id_columns]}, so it could not match "
                f"those in {[*columns]}"
            )
        return self._replace(id_columns=self.id_columns or columns)

    def keeping(self, keep_last: Any) -> Self:
        """Takes a new limit, unless that is None."""
        if keep_last is None:
            return self
        if keep_last != "all" and not (str(keep_last).isdecimal() and int(keep_last) > 0):
            raise InputError(f'--keep-last takes a number from 1, or "all", not {keep_last!r}')
        return self._replace(keep_last=None if keep_last == "all" else int(keep_last))

    def present_name(self, label: Any) -> Any:
        return self.aliases.get(spelling(label), label)

    def indexed(
        self, classes: Sequence[Any], labels: Sequence[Any], notes: list[str]
    ) -> tuple[list[Any], np.ndarray]:
        """As `with_labels`, with a note for each label that is the former name of a class."""
        former = [label for label in labels if spelling(label) in self.aliases]
        notes += [f"{old!r} counts as {self.present_name(old)!r}, its new name." for old in former]
        return with_labels(classes, map(self.present_name, labels))

    def renaming(self, old: Any, new: Any) -> Self:
        """The old name and its own aliases now mean the new, which is itself no alias."""
        aliases = {
            alias: new if spelling(name) == spelling(old) else name
            for alias, name in {**self.aliases, spelling(old): new}.items()
        }
        return self._replace(aliases={k: v for k, v in aliases.items() if k != spelling(new)})

    def merged(self, other: Self, classes: Sequence[Any]) -> Self:
        """Adds what only another model was told. A name among this one's `classes` is no alias."""
        theirs = {k: v for k, v in other.aliases.items() if index_of(classes, k) is None}
        aliases = {k: self.present_name(v) for k, v in theirs.items()} | dict(self.aliases)
        merged = self.identifying_by(other.id_columns)._replace(aliases=aliases)
        return merged._replace(keep_last=self.keep_last or other.keep_last)

    def among(self, classes: Sequence[Any]) -> Self:
        """Drops the aliases of any class that is gone."""
        kept = {k: v for k, v in self.aliases.items() if index_of(classes, v) is not None}
        return self._replace(aliases=kept)
