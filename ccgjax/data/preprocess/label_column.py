"""Reading a table's column of labels, and refusing one that plainly holds something else."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.labels import require_single_labels
from ccgjax.data.notes import WARNING
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables import cells, numerals
from ccgjax.data.readers.tables.cells import LABEL_NAMES, Sheet


@dataclasses.dataclass
class LabelColumn:
    """The labels of the rows that have been read. If `place` is None, there are none to read."""

    sheet: Sheet
    place: int | None
    reading: ReadOptions
    literal: bool
    classes: dict[str, int] = dataclasses.field(default_factory=dict)
    y: list[int] = dataclasses.field(default_factory=list)
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)
    has_numbers: bool = False

    def read(self, block: Any) -> None:
        if self.place is None:
            return
        if not self.y:
            self.has_numbers = any(numerals.is_number(str(cell)) for cell in block.iloc[0, :200])
        codes, texts = cells.distinct(block, self.place)
        if "" in texts and self.reading.id_columns is None:
            row = block.index[(np.array(texts)[codes] == "").argmax()]
            raise InputError(f"{self.sheet.where(row, self.place)}: there is no label")
        self.spellings |= {text: cells.label(text, self.literal) for text in texts}
        indices = [self.classes.setdefault(self.spellings[t], len(self.classes)) for t in texts]
        self.y += np.array(indices)[codes].tolist()
        limits.require_few_classes(self._where, len(self.classes))

    def checked(self, is_first_table: bool) -> Iterator[str]:
        """Refuses what cannot be labels, and yields warnings about those that may be slips."""
        if self.place is None:
            return
        self._require_classes()
        if is_first_table:
            self._require_the_meant_column()
            require_single_labels(self._where, list(self.classes))
        known = self.spellings
        merged = [
            (a, b) for a, b in known.items() if a != b and b in known and numerals.is_number(a)
        ]
        for text, name in merged[:3]:
            yield f"{WARNING}the labels {text!r} and {name!r} count as one class."
        for name in self.classes:
            if name in numerals.MISSING and name not in ("", "-"):
                yield f"{WARNING}the label {name!r} counts as a class."

    @property
    def _where(self) -> str:
        return f"{self.sheet.path}, {self.sheet.title(self.place or 0)}"

    def _require_classes(self) -> None:
        numeric = [name for name in self.classes if numerals.is_number(name)]
        absent = [name for name in self.classes if name and name in numerals.MISSING]
        if absent and numeric and len(absent) + len(numeric) == len(self.classes.keys() - {""}):
            row = self.y.index(self.classes[absent[0]]) + 1
            raise InputError(f"{self._where}: example {row} has {absent[0]!r} in place of a label")
        if len(numeric) > 10 and (fractions := [n for n in numeric if "." in n or "," in n]):
            raise InputError(
                f"{self._where}: it holds measurements such as {fractions[0]}, not classes; name "
                "the label column with --label"
            )

    def _require_the_meant_column(self) -> None:
        """Refuses a column, or a first row, that was taken by default and seems a mistake."""
        names, counts, sheet = list(self.classes), np.bincount(self.y), self.sheet
        advice = "name the label column with --label, even if it is this one"
        is_named = (
            self.reading.label is not None or sheet.names[self.place or 0].lower() in LABEL_NAMES
        )
        if not is_named and len(names) > 10 and np.median(counts) <= 2:
            raise InputError(
                f"{self._where}: it has {len(names):,} different values in {len(self.y):,} rows, "
                f"which is unlike classes; {advice}"
            )
        if not is_named and len(names) == 1 and len(self.y) > 1 and len(sheet.names) > 2:
            raise InputError(f"{self._where} never varies, which is unlike classes; {advice}")
        is_odd = counts[0] == 1 and (
            np.median(counts) > 5 or (len(self.y) == 1 and not self.has_numbers)
        )
        is_word = not numerals.is_number(names[0] or "0")
        if is_odd and is_word and not sheet.header and self.reading.header is None:
            raise InputError(
                f"{self._where}: only the first row has the label {names[0]!r}, so it could be a "
                "header; give --header or --no-header"
            )
