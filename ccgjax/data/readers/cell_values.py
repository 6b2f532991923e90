"""A table's cells, whatever file they are in, and how they become numbers."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError, require_one_of

#: In a column of numbers, these mean that there is none.
MISSING = ("", "?", "-", "#N/A", "N/A", "n/a", "NA", "<NA>", "NaN", "nan", "NULL", "null", "None")
_NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
#: As in 1.058 or 1,058,000.5.
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")


class Sheet(NamedTuple):
    """An open table.

    Attributes:
        blocks: starts a pass over its rows, as DataFrames. The given columns stay text.
        decimal: its decimal mark, or both if its first rows show neither.
        place: how a user would find the row with this index, as in "line 7".
        grouped: whether the other mark separates thousands.
        declared: the columns that the file itself calls categories, and those it calls labels.
    """

    path: Path
    names: list[str]
    header: bool
    blocks: Callable[[Collection[int]], Iterator[Any]]
    decimal: str = "."
    place: Callable[[int], str] = lambda index: f"row {index + 1}"
    grouped: bool = False
    declared: tuple[Sequence[int], Sequence[int]] = ((), ())
    notes: Sequence[str] = ()

    def where(self, index: int, column: int) -> str:
        return f"{self.path}, {self.place(index)}, {self.title(column)}"

    def title(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.header else f"column {column}"

    def find(self, name: str | int) -> int:
        """A column by its name, or else by its position: 0 is the first, and -1 the last."""
        if isinstance(name, str) and (found := self.named([name])[0]) is not None:
            return found
        if not re.fullmatch(r"-?\d+", str(name)):
            if not self.header:
                raise InputError(f"{self.path} has no header, so give {name!r} as a position")
            if "," in str(name) and None not in self.named(str(name).split(",")):
                raise InputError(f"{self.path} has no column {name!r}; put spaces between names")
            require_one_of(f"column of {self.path}", name, self.names)
        if not -len(self.names) <= int(name) < len(self.names):
            raise InputError(f"{self.path} has columns 0 to {len(self.names) - 1}, and no {name}")
        return int(name) % len(self.names)

    def named(self, names: Sequence[str]) -> list[int | None]:
        exact, folded = {name: i for i, name in enumerate(self.names)}, {}
        for i, name in enumerate(map(str.casefold, self.names)):
            folded[name] = None if name in folded else i
        return [exact.get(name, folded.get(name.casefold())) for name in names]

    def numbers(self, block: Any, wanted: Sequence[int]) -> np.ndarray:
        """Their values: NaN where a cell has none, and infinity where it holds something else."""
        columns = np.array(wanted, int)
        parsed = np.array([dtype.kind in "iuf" for dtype in block.dtypes])[columns]
        if parsed.all():
            return block.iloc[:, columns].to_numpy(float)
        values = np.empty((len(block), len(columns)), order="F")
        values[:, parsed] = block.iloc[:, columns[parsed]].to_numpy(float)
        for i in np.flatnonzero(~parsed):
            codes, cells = distinct(block, columns[i])
            values[:, i] = np.array([self._number(cell) for cell in cells])[codes]
        return values

    def _number(self, cell: str) -> float:
        other = ".,".replace(self.decimal[0], "")
        if (grouped := GROUPED.fullmatch(cell)) and grouped[1] == other:
            cell = cell.replace(other, "") if self.grouped else "ambiguous"
        if not is_number(cell) or (other in cell and other not in self.decimal):
            return np.nan if cell in MISSING else np.inf
        return float(cell.replace(",", ".").replace("−", "-"))


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def distinct(block: Any, column: int) -> tuple[np.ndarray, list[str]]:
    """A column's different texts, and each cell's index among them."""
    codes, cells = block.iloc[:, column].factorize()
    texts = [str(cell).strip() for cell in cells.tolist()]
    return codes % (len(texts) + 1), texts + [""] * bool((codes < 0).any())


def word(cell: str) -> str:
    """As a category. Both spellings of an accent are one, and so are 1 and 1.0."""
    return re.sub(r"^\+?(-?\d+)([.,]0{1,2}|\.0+)?$", r"\1", unicodedata.normalize("NFC", cell))


def label(cell: str) -> str:
    """`numpy.savetxt` writes 11 as 1.1e+01."""
    whole = re.fullmatch(r"-?\d\.\d+e[-+]0\d", cell) and float(cell).is_integer()
    return str(int(float(cell))) if whole else word(cell)
