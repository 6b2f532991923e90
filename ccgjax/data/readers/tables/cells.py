"""A table's cells, whatever file they are in, and how they become numbers."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError, require_one_of
from ccgjax.common.late import pd
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables import numerals

LABEL_NAMES = ("label", "labels", "class", "target", "category")


class Sheet(NamedTuple):
    """An open table.

    Attributes:
        blocks: starts a pass over its rows, as DataFrames. The given columns stay text.
        decimal: its decimal mark, or both if its first rows show neither. Empty until looked for.
        place: how a user would find the row with this index, as in "line 7".
        grouped: whether the other mark separates thousands.
        declared: the columns that the file itself calls categories, and those it calls labels.
    """

    path: Path
    names: list[str]
    header: bool
    blocks: Callable[[Collection[int]], Iterator[Any]]
    decimal: str = ""
    place: Callable[[int], str] = lambda index: f"row {index + 1}"
    grouped: bool = False
    declared: tuple[Sequence[int], Sequence[int]] = ((), ())
    notes: Sequence[str] = ()

    def where(self, index: int, column: int) -> str:
        return f"{self.path}, {self.place(index)}, {self.title(column)}"

    def title(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.header else f"column {column}"

    def find(self, name: str | int) -> int:
        """Finds a column by its name, or else by its position: 0 is the first, and -1 the last."""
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
        for i, name in enumerate(plain_name(name).casefold() for name in self.names):
            folded[name] = None if name in folded else i
        return [exact.get(name, folded.get(plain_name(name).casefold())) for name in names]

    def numbers(self, column: Any, unit: str = "", missing: Collection[Any] = ()) -> np.ndarray:
        """Reads a column as numbers: NaN for a cell with none, and infinity for anything else."""
        if is_numeric(column.dtype):
            return column.to_numpy(float, na_value=np.nan)

        def number(cell: Any) -> float:
            if isinstance(cell, int | float):
                return float(cell)
            if (text := str(cell).strip()) in missing:
                return np.nan
            return numerals.value(text, self.decimal, self.grouped, unit)

        codes, cells = _factorized(column)
        return np.array([*map(number, cells), np.nan])[codes]


class TableFormat(NamedTuple):
    """A file format that holds a table.

    Attributes:
        name: what an error calls it.
        suffixes: the endings of its files' names, in lower case.
        open: opens a file.
        options: the options that it takes beyond those of every table, such as "header".
    """

    name: str
    suffixes: Sequence[str]
    open: Callable[[Path, ReadOptions], Sheet]
    options: Sequence[str] = ()


def frame_sheet(frame: Any, path: Path = Path("the DataFrame")) -> Sheet:
    """Opens a DataFrame, or anything that pandas can make one of, as a table with a header."""
    block = pd.DataFrame(frame).reset_index(drop=True)
    return Sheet(path, list(map(str, block.columns)), True, lambda _: iter([block]))


def block_rows(columns: int) -> int:
    return max(2**20 // columns, 256)


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def is_nested(cell: Any) -> bool:
    return isinstance(cell, list | tuple | dict | bytes | np.ndarray)


def vector(cell: Any) -> np.ndarray | None:
    """Returns the numbers in a cell that holds a list of them, and otherwise None."""
    with contextlib.suppress(TypeError, ValueError):
        if is_nested(cell) and (found := np.asarray(cell, float)).ndim == 1 and len(found):
            return found
    return None


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _factorized(column: Any) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, cells = column.factorize()
    except TypeError:  # lists, which are then refused as any odd text is
        codes, cells = column.map(str, na_action="ignore").factorize()
    return codes, cells.tolist()


def distinct(block: Any, column: int) -> tuple[np.ndarray, list[str]]:
    """Returns each cell's index among a column's different texts, and those texts."""
    codes, cells = _factorized(block.iloc[:, column])
    texts = [str(cell).strip() for cell in cells]
    return codes % (len(texts) + 1), texts + [""] * bool((codes < 0).any())


def word(cell: str, literal: bool = False) -> str:
    """Spells a cell as a category. Both spellings of an accent are one, and so are 1 and 1.0."""
    if not literal:
        cell = numerals.BOOLEANS.get(cell.lower(), cell.replace("\xa0", " "))
    return re.sub(r"^\+?(-?\d+)([.,]0{1,2}|\.0+)?$", r"\1", unicodedata.normalize("NFC", cell))


def label(cell: str, literal: bool = False) -> str:
    """Spells a cell as a class. `numpy.savetxt` writes 11 as 1.1e+01."""
    whole = re.fullmatch(r"-?\d\.\d+e[-+]0\d", cell) and float(cell).is_integer()
    return str(int(float(cell))) if whole else word(cell, literal)


def label_column(sheet: Sheet, reading: ReadOptions) -> int:
    declared: Sequence[Any] = (
        sheet.declared[1] if reading.label is None else [sheet.find(reading.label)]
    )
    if len(declared) > 1:
        options = " and ".join(map(sheet.title, declared))
        raise InputError(f"in {sheet.path}, {options} are all labels; choose one with --label")
    return declared[0] if declared else len(sheet.names) - 1
