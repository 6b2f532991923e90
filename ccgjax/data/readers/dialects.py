"""What the first rows of a text table say of its delimiter, its header and its decimal mark."""

import collections
from collections.abc import Mapping, Sequence

from ccgjax.checks import InputError
from ccgjax.data.forms import Reading
from ccgjax.data.readers.cell_values import GROUPED, MISSING, is_number

Rows = Sequence[list[str]]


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


def is_title(cells: list[str], width: int) -> bool:
    return len(cells) != width or (width > 1 and not any(cells[1:]) and not is_number(cells[0]))


def has_header(where: str, rows: Rows, reading: Reading) -> bool:
    (first, *rest), schema = rows, reading.like and reading.like.schema
    known = schema.names if schema else [reading.label] * isinstance(reading.label, str)
    named = {str(name).casefold() for name in known if not str(name).isdecimal()}
    matches = len(named & {cell.casefold() for cell in first})
    if named and 2 * matches >= min(len(named), len(first)):
        return True
    counting = [cell for cell in first if cell.isdecimal()]
    in_order = any(counting == [str(i + n) for i in range(len(counting))] for n in (0, 1))
    labelled = any(first[i] not in counting and first[i] == r[i] for r in rest for i in (0, -1))
    expected = schema.header and set(counting) <= set(known) if schema else reading.labelled
    enough = len(counting) >= max(len(first) - 1, 3)
    if in_order and expected and enough and not (labelled or first in rest):
        return True  # the names that pandas gives an array's columns

    words, numbers, recurs = 0, 0, False
    for top, *cells in zip(*rows, strict=True):
        filled = [cell for cell in cells if cell not in MISSING][:30]
        if filled and 2 * sum(map(is_number, filled)) > len(filled):
            numbers += is_number(top)
            words += not is_number(top) and top not in MISSING
        else:
            recurs |= bool(top) and top in cells
    if not words:
        return bool(rest) and not (numbers or recurs or known)
    if recurs or words >= numbers:
        return not (numbers and recurs)
    raise InputError(f"{where} could be a header or an example; give --header or --no-header")


def decimal_mark(where: object, rows: Rows, delimiter: str) -> str:
    marked = [c for row in rows for c in row[:200] if ("," in c or "." in c) and is_number(c)]
    commas = 2 * sum("," in cell for cell in marked) - len(marked) + (delimiter == ";") > 0
    if commas == (delimiter == ";"):  # as is usual with this delimiter
        return "." if not commas else "," if marked else ",."
    if all(GROUPED.fullmatch(cell) for cell in marked if ".,"[commas] in cell):
        cell = next(cell for cell in marked if ".,"[commas] in cell)
        raise InputError(
            f"in {where}, {cell} could be {cell.replace(',', '.')} (--decimal {'.,'[commas]}) or "
            f"{cell.replace('.,'[commas], '')} (--decimal {',.'[commas]}); give one of those flags"
        )
    return ".,"[commas]
