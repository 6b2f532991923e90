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

    id_columns: Sequence[str | int] = ()
    keep_last: int | None = None
    aliases: Mapping[str, Any] = {}

    def told(self, id_column: Any = None, keep_last: Any = None) -> Self:
        """Takes in those options that are not None."""
        policy = self
        if id_column is not None:
            columns = [id_column] if isinstance(id_column, str | int) else list(id_column)
            policy = policy._replace(id_columns=columns)
        if keep_last is None:
            return policy
        if keep_last != "all" and not (str(keep_last).isdecimal() and int(keep_last) > 0):
            raise InputError(f'--keep-last takes a number from 1, or "all", not {keep_last!r}')
        return policy._replace(keep_last=None if keep_last == "all" else int(keep_last))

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
        if self.id_columns and other.id_columns and [*self.id_columns] != [*other.id_columns]:
            columns = f"{[*self.id_columns]} and {[*other.id_columns]}"
            raise InputError(f"models whose ids are in the columns {columns} cannot merge")
        theirs = {k: v for k, v in other.aliases.items() if index_of(classes, k) is None}
        aliases = {k: self.present_name(v) for k, v in theirs.items()} | dict(self.aliases)
        return self._replace(id_columns=self.id_columns or other.id_columns, aliases=aliases)

    def among(self, classes: Sequence[Any]) -> Self:
        """Drops the aliases of any class that is gone."""
        kept = {k: v for k, v in self.aliases.items() if index_of(classes, v) is not None}
        return self._replace(aliases=kept)
