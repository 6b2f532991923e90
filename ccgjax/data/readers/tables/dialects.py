"""What the first rows of a table say of its delimiter, its header and its decimal mark."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, plain_name
from ccgjax.data.readers.tables.numerals import ABSENT, MISSING, decimal_marks, is_amount, is_number
from ccgjax.data.readers.tables.times import TIME

Rows = Sequence[list[str]]
_FORMS = is_number, is_amount, TIME.fullmatch


class Layout(NamedTuple):
    """Where a table lies among titles and blank columns.

    Attributes:
        top: the last line of its header, or else that of its first row.
        rows: its first few, below any header.
    """

    top: int
    header: bool
    columns: range
    names: list[str]
    rows: Rows
    notes: list[str]


def layout(path: Path, sample: Mapping[int, list[str]], reading: ReadOptions) -> Layout:
    """From the first rows that are not blank, by line."""
    if not sample:
        raise InputError(f"{path} is empty")
    limits.require_few_columns(path, width := usual_width(list(sample.values())))
    filled = usual_width([list(filter(None, row)) for row in sample.values()])
    top = next((n for n, row in sample.items() if not is_title(row, width, filled)), min(sample))
    even = [row for n, row in sample.items() if n >= top and len(row) == width]
    header, above = reading.header, sample.get(top - 1, [])
    row_names = len({row[0] for row in even}) == len(even) > 1  # as R writes them
    if header is not False and len(above) == width - 1 > 1 and all(above) and row_names:
        header, top, even = True, top - 1, [["", *above], *even]
    if header is None:
        header = has_header(f"{path}, line {top}", even, reading)
    # Spreadsheets leave blank columns around a table. Without a header they could be inputs.
    used = [i for i, column in enumerate(zip(*even, strict=True)) if any(column)]
    known = len(reading.known_columns.names) if reading.known_columns else 0
    whole = not header and known - 1 <= width <= known
    columns = range(width) if whole else range(used[0] if header else 0, used[-1] + 1)
    names = [plain_name(even[0][i]) if header else str(i) for i in columns]
    rows, notes = even[header:], []
    if header and len(rows) > 2 and sample.get(top + 1) == rows[0] and _are_units(rows):
        top, rows, notes = top + 1, rows[1:], [f"In {path}, the row of units was left out."]
    return Layout(top, header, columns, names, rows, notes)


def _are_units(rows: Rows) -> bool:
    """Whether the first has words above numbers, and nothing else."""
    columns = zip(*rows[:30], strict=True)
    filled = [(top, {*cells} - {*MISSING}) for top, *cells in columns if not ABSENT.fullmatch(top)]
    return bool(filled) and all(
        cells and all(map(is_amount, cells)) and not is_amount(top) for top, cells in filled
    )


def usual_width(rows: Rows) -> int:
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def best_delimiter(samples: Mapping[str, Rows]) -> str:
    """The first that cuts the rows most evenly, and then leaves most numbers whole."""

    def merit(delimiter: str) -> tuple[bool, int, int]:
        width = usual_width(rows := samples[delimiter])
        if width < 2 or (delimiter == ";" and not any(any(row[1:]) for row in rows)):
            return False, 0, 0
        # Rounded, so that a title or one bad row does not outweigh the rest.
        evenness = round(2 * sum(len(row) == width for row in rows) / len(rows))
        numbers = sum(is_number(cell) for row in rows[:100] for cell in row[:200])
        return delimiter != " " and evenness > 0, evenness, numbers

    return max(samples, key=merit)


def is_title(cells: list[str], width: int, filled: int) -> bool:
    """Or whatever else is above a table: "Exported by, Ann", or names for groups of columns."""
    words = list(filter(None, cells))
    sparse = 2 * len(words) <= filled or (width > 1 and not any(cells[1:]))
    return len(cells) != width or (sparse and not is_number(words[0]))


def has_header(where: str, rows: Rows, reading: ReadOptions) -> bool:
    (first, *rest), earlier = rows, reading.known_columns
    known = earlier.names if earlier else [reading.label] * isinstance(reading.label, str)
    named = {str(name).casefold() for name in known if not str(name).isdecimal()}
    matches = len(named & {cell.casefold() for cell in first})
    flagged = {name for name in (reading.label, reading.text_column) if not str(name).isdecimal()}
    if (named and 2 * matches >= min(len(named), len(first))) or (earlier and flagged & set(first)):
        return True
    counting = [cell for cell in first if cell.isdecimal()]
    in_order = any(counting == [str(i + n) for i in range(len(counting))] for n in (0, 1))
    labelled = any(first[i] not in counting and first[i] == r[i] for r in rest for i in (0, -1))
    expected = earlier.header and set(counting) <= set(known) if earlier else reading.labelled
    enough = len(counting) >= max(len(first) - 1, 3)
    if in_order and expected and enough and not (labelled or first in rest):
        return True  # the names that pandas gives an array's columns

    words, numbers, recurs = 0, 0, False
    for top, *cells in zip(*rows, strict=True):
        filled = [cell for cell in cells if cell not in MISSING][:30]
        forms = (f for f in _FORMS if 2 * sum(bool(f(cell)) for cell in filled) > len(filled))
        if fits := next(forms, None):
            numbers += bool(fits(top))
            words += not fits(top) and top not in MISSING
        else:
            recurs |= bool(top) and top in cells
    if not words:
        unlike_rows = bool(rest) and not (numbers or recurs)
        if not (unlike_rows and earlier and earlier.header and len(first) > 1):
            return unlike_rows and not known
        if not set(first).isdisjoint(earlier.categories):
            return False
    elif recurs or words >= numbers:
        return not (numbers and recurs)
    raise InputError(f"{where} could be a header or an example; give --header or --no-header")


def with_decimal_mark(
    sheet: Sheet, reading: ReadOptions, rows: Rows = (), usual: str = "."
) -> Sheet:
    """The other mark separates thousands only if these rows, or else its first, leave no doubt."""
    if reading.decimal or sheet.decimal:
        mark = reading.decimal or sheet.decimal
        return sheet._replace(decimal=mark, grouped=sheet.grouped or bool(reading.decimal))
    if rows:
        marks = decimal_marks((cell for row in rows for cell in row[:200]), usual)
    else:  # Its cells have types, and its numbers count only if its text shows no mark.
        blocks = itertools.islice(sheet.blocks(()), 1)
        cells = [cell for block in blocks for cell in block.iloc[:1000, :200].to_numpy().flat]
        marks = decimal_marks((cell.strip() for cell in cells if isinstance(cell, str)), usual)
        marks = marks or ["."] * any(isinstance(c, float) and c % 1 > 0 for c in cells)
    unproven = ",." if usual == "," else "."
    return sheet._replace(decimal=marks[0] if marks else unproven, grouped=len(marks) == 1)
