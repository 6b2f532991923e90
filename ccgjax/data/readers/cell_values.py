"""A table's cells, whatever file they are in, and how they become numbers."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ccgjax.checks import InputError, require_one_of

pc: Any = pyarrow.compute  # its functions are made at import, so a type checker sees none

#: In a column of numbers, these mean that there is none.
MISSING = frozenset(
    ["", "?", "-", "#N/A", "N/A", "n/a", "NA", "NaN", "nan", "NULL", "null", "None"]
)
_NUMBER = r"[-+−]?([0-9]+MARK?[0-9]*|MARK[0-9]+)([eE][-+]?[0-9]+)?"
_ANY_NUMBER = re.compile(_NUMBER.replace("MARK", "[.,]"))
# Amounts with units or separators, dates, times and infinities: nobody means them as categories.
_NEARLY = (
    r"^([-+−(]?[$€£¥]?\s?[-+−]?[0-9][0-9.,'’\s\p{Zs}]*[%$€£¥)-]?"
    r"|[0-9]+[-/.][0-9]+[-/.][0-9]+.*|[0-9]+:[0-9]+.*|[-+]?(?i:inf|infinity))$"
)


class Block(NamedTuple):
    """Some rows: the number by which a user would find each, and an Arrow array a column."""

    lines: Sequence[int]
    columns: Sequence[Any]


class Sheet(NamedTuple):
    """An open table.

    Attributes:
        blocks: starts a new pass over its rows.
        unit: what `Block.lines` counts, "line" or "row".
    """

    path: Path
    names: list[str]
    header: bool
    blocks: Callable[[], Iterator[Block]]
    decimal: str
    unit: str

    def where(self, line: int, column: int) -> str:
        return f"{self.path}, {self.unit} {line}, {self.title(column)}"

    def title(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.header else f"column {column}"

    def find(self, name: str | int) -> int:
        """A column by its name, or else by its position: 0 is the first, and -1 the last."""
        if isinstance(name, str) and (found := self.named(name)) is not None:
            return found
        if not re.fullmatch(r"-?\d+", str(name)):
            if not self.header:
                raise InputError(f"{self.path} has no header, so give {name!r} as a position")
            require_one_of(f"column of {self.path}", name, self.names)
        if not -len(self.names) <= int(name) < len(self.names):
            raise InputError(f"{self.path} has columns 0 to {len(self.names) - 1}, and no {name}")
        return int(name) % len(self.names)

    def named(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        alike = [i for i, own in enumerate(self.names) if own.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(_ANY_NUMBER.fullmatch(cell))


def numbers(column: Any, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The values, with NaN where there is none; and which cells hold something else."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return values, np.zeros(len(values), bool)
    text = _text(column)
    good = pc.match_substring_regex(text, f"^{_NUMBER.replace('MARK', f'[{decimal}]')}$")
    plain = pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-")
    values = pc.if_else(good, plain, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    if not (odd := np.isnan(values)).any():
        return values, odd
    return values, odd & ~np.asarray(pc.is_in(text, pa.array(MISSING)))


def nearly_numbers(column: Any) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(_text(column), _NEARLY))


def words(column: Any) -> list[str]:
    """The cells as text. Both spellings of an accent are one, and so are 1 and 1.0."""
    coded = _text(column).dictionary_encode()
    spelt = [unicodedata.normalize("NFC", word) for word in coded.dictionary.to_pylist()]
    spelt = [re.sub(r"^\+?(-?\d+)([.,]0{1,2}|\.0+)?$", r"\1", word) for word in spelt]
    return [spelt[i] for i in coded.indices.to_pylist()]


def _text(column: Any) -> Any:
    return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
