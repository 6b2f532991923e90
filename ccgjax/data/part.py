"""The examples that a reader has found, before they are split or given class indices."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.forms import InputForm
from ccgjax.data.lazy import Lazy, Source
from ccgjax.data.notes import WARNING
from ccgjax.data.readers.options import Pixels
from ccgjax.data.records import are_blank
from ccgjax.data.schema import Schema


class Part(NamedTuple):
    """The examples of one split, as its reader found them.

    Attributes:
        classes, y: its labels, and each example's index among them.
        notes: choices that the reader made, for the user to see.
        tasks: the name of each example's task, if the file gives one.
        time_direction: 1 if a column of times rises through the rows, and -1 if it falls.
        names: where each example is, unless it is simply that row of the file.
        rows: the number of each example's row, from 1, if some rows were left out.
        ids, extras: each row's id, and a hash of its columns that are no inputs, if asked for.
        id_columns: the names of the columns that the ids come from.
    """

    x: Source
    classes: Sequence[Any]
    y: np.ndarray
    schema: Schema | None = None
    notes: Sequence[str] = ()
    tasks: Sequence[str] | None = None
    pixels: Pixels | None = None
    time_direction: int = 0
    names: Sequence[str] = ()
    rows: np.ndarray | None = None
    ids: np.ndarray | None = None
    id_columns: Sequence[str] = ()
    extras: np.ndarray | None = None

    @property
    def form(self) -> InputForm:
        return InputForm.of(self.x, self.schema, self.pixels)

    @classmethod
    def labelled(cls, x: Source, labels: Iterable[Any]) -> Self:
        index: dict[Any, int] = {}
        y = np.fromiter((index.setdefault(label, len(index)) for label in labels), np.int32)
        return cls(x, list(index), y)

    def without_blanks(self, name: object) -> Self:
        """Leaves out blank texts, which have nothing to teach. A class may go with them."""
        if not (kept := np.flatnonzero(~are_blank(np.asarray(self.x)))).size:
            raise InputError(f"every text in {name} is blank")
        if not (blanks := len(self.x) - len(kept)):
            return self
        note = f"{WARNING}in {name}, {blanks:,} of the {len(self.x):,} texts are blank: left out."
        part = self._only(kept, note)
        return part._replace(names=[self.names[row] for row in kept.tolist() if self.names])

    def without_unlabelled(self, name: object) -> Self:
        """Leaves out the rows whose label is blank, as it may not be known yet."""
        if "" not in self.classes:
            return self
        if not (kept := np.flatnonzero(self.y != self.classes.index(""))).size:
            raise InputError(f"no row of {name} has a label")
        blanks = f"{len(self.y) - len(kept):,} of the {len(self.y):,} rows"
        return self._only(kept, f"In {name}, {blanks} have no label, and were left out.")

    def _only(self, kept: np.ndarray, note: str) -> Self:
        present, y = np.unique(self.y[kept], return_inverse=True)
        in_memory = isinstance(self.x, np.ndarray)
        return self._replace(
            x=self.x[kept] if in_memory else Lazy(len(kept), lambda rows: self.x[kept[rows]]),
            classes=[self.classes[c] for c in present],
            y=y.astype(np.int32),
            notes=[*self.notes, note],
            tasks=self.tasks and [self.tasks[row] for row in kept.tolist()],
            rows=kept + 1 if self.rows is None else self.rows[kept],
            ids=None if self.ids is None else self.ids[kept],
            extras=None if self.extras is None else self.extras[kept],
        )
