"""CSV and TSV as people save them: finding the delimiter, the header and the decimal mark."""

import collections
import contextlib
import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ccgjax.checks import InputError
from ccgjax.common.files import text_lines
from ccgjax.data import limits
from ccgjax.data.readers.cell_values import MISSING, Block, Sheet, is_number

_SAMPLE_ROWS, _BLOCK_CELLS = 1000, 100_000
# In order of preference, as decimal commas can make a file look evenly split by commas too.
_DELIMITERS = "\t;,|"
_END = "\0"  # no text file has it

#: a line's number, and its cells
Row = tuple[int, list[str]]


def rows_of(path: Path, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank, with their cells trimmed."""
    # An open quote swallows the rest of the file, and so this mark after it too.
    lines = itertools.chain(text_lines(path), [_END])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in itertools.takewhile(lambda cells: cells != [_END], reader):
            if cells and cells[-1].endswith(_END):
                raise csv.Error("the file ends inside a cell")
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; is a quote left open?") from None


def open_delimited(path: Path, header: bool | None, known: Sequence[str] = ()) -> Sheet:
    """`header` is None to work it out. `known` are names that a header would probably have."""
    delimiter = max(_DELIMITERS, key=lambda d: _suitability(path, d))
    sample = _sample(rows_of(path, delimiter))
    if not sample:
        raise InputError(f"{path} is empty")
    width = _usual_width(sample)
    limits.require_few_columns(path, width)
    first = next((i for i, (_, cells) in enumerate(sample) if not _is_title(cells, width)), 0)
    even = [cells for _, cells in sample[first:] if len(cells) == width]
    if header is None:
        header = _has_header(f"{path}, line {sample[first][0]}", even, known)
    # Spreadsheets leave blank columns around a table. Without a header they could be inputs.
    used = [i for i, column in enumerate(zip(*even, strict=True)) if any(column)]
    whole = not header and len(known) - 1 <= width <= len(known)
    kept = slice(0, width) if whole else slice(used[0] if header else 0, used[-1] + 1)
    start = sample[first][0] if header else 0

    def body() -> Iterator[Row]:
        for line, cells in rows_of(path, delimiter):
            if line <= start:
                continue
            if len(cells) < kept.stop or any(cells[: kept.start]) or any(cells[kept.stop :]):
                raise InputError(
                    f"{path}, line {line}: it has {len(cells)} cells, but others have {width}"
                )
            yield line, cells[kept]

    def blocks() -> Iterator[Block]:
        rows = body()
        while some := list(itertools.islice(rows, max(_BLOCK_CELLS // width, 32))):
            lines, cells = zip(*some, strict=True)
            yield Block(lines, [pa.array(c, pa.string()) for c in zip(*cells, strict=True)])

    names = even[0][kept] if header else map(str, range(kept.stop))
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
    return Sheet(path, names, header, blocks, _decimal_mark(even[header:], delimiter), "line")


def _sample(rows: Iterator[Row]) -> list[Row]:
    sample, cells = [], 0
    for row in itertools.islice(rows, _SAMPLE_ROWS):
        sample.append(row)
        if (cells := cells + len(row[1])) > _BLOCK_CELLS and len(sample) > 20:
            break
    return sample


def _usual_width(sample: list[Row]) -> int:
    counts = collections.Counter(len(cells) for _, cells in sample)
    return max(counts, key=lambda width: (counts[width], width))


def _suitability(path: Path, delimiter: str) -> tuple[int, int]:
    """How evenly this delimiter cuts the rows, and then how many numbers it leaves whole."""
    sample = _sample(_until_fault(rows_of(path, delimiter)))
    if not sample or (width := _usual_width(sample)) < 2:
        return 0, 0
    # Rounded, so that a title or one bad row does not outweigh the rest.
    evenness = round(2 * sum(len(cells) == width for _, cells in sample) / len(sample))
    return evenness, sum(is_number(cell) for _, cells in sample for cell in cells)


def _until_fault(rows: Iterator[Row]) -> Iterator[Row]:
    with contextlib.suppress(InputError):  # reading with the chosen delimiter reports it
        yield from rows


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) != width or (width > 1 and not any(cells[1:]) and not is_number(cells[0]))


def _has_header(where: str, rows: list[list[str]], known: Sequence[str]) -> bool:
    first, *rest = rows
    named = {name.casefold() for name in known if not name.isdecimal()}
    matches = len(named & {cell.casefold() for cell in first})
    if named and 2 * matches >= min(len(named), len(first)):
        return True
    counting = [cell for cell in first if cell.isdecimal()]
    in_order = any(counting == [str(i + n) for i in range(len(counting))] for n in (0, 1))
    labelled = any(first[i] not in counting and first[i] == r[i] for r in rest for i in (0, -1))
    if in_order and len(counting) >= max(len(first) - 1, 3) and not (labelled or first in rest):
        return True  # the names that pandas gives an array's columns

    words, numbers, recurs = 0, 0, False
    for top, *cells in zip(*rows, strict=True):
        filled = [cell for cell in cells if cell not in MISSING]
        if filled and 2 * sum(map(is_number, filled)) > len(filled):
            numbers += is_number(top)
            words += not is_number(top) and top not in MISSING
        else:
            recurs |= bool(top) and top in cells
    if not words:
        return bool(rest) and not (numbers or recurs or known)
    if not numbers or (words >= numbers and not recurs):
        return True
    if not recurs:
        raise InputError(f"{where} could be a header or an example; give --header or --no-header")
    return False


def _decimal_mark(rows: list[list[str]], delimiter: str) -> str:
    cells = [
        cell for row in rows for cell in row if ("," in cell or "." in cell) and is_number(cell)
    ]
    commas = [cell for cell in cells if "," in cell]
    if delimiter == ";":
        return "," if 2 * len(commas) >= len(cells) else "."
    thousands = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
    return (
        "," if 2 * len(commas) > len(cells) and not all(map(thousands.fullmatch, commas)) else "."
    )
