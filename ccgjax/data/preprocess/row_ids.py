"""What tells a table's rows apart: their ids, and the columns that are no inputs."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.readers.tables.cells import Sheet, distinct, plain_name
from ccgjax.data.sentences import sentence_hashes

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.\d+)?")


def id_of(parts: Sequence[Any]) -> str:
    """Writes an id as text. Several parts become a line of CSV, so that no two ids run together."""
    cells = [_plain(str(part).strip()) for part in parts]
    if len(cells) == 1:
        return cells[0]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(cells)
    return line.getvalue()


def ids_in(sheet: Sheet, block: Any, columns: Sequence[int]) -> list[str]:
    """Returns the id of each row in a block, and refuses a blank one."""
    each = []
    for column in columns:
        codes, cells = distinct(block, column)
        each.append(own := np.array(cells, object)[codes])
        if (own == "").any():
            where = sheet.where(block.index[(own == "").argmax()], column)
            raise InputError(f"{where}: there is no id")
    return [id_of(parts) for parts in zip(*each, strict=True)]


def hashes_in(sheet: Sheet, block: Any, columns: Sequence[int]) -> list[int]:
    """Hashes each row's cells in these columns, whatever their order. Blank cells count as 0."""
    total = np.zeros(len(block), np.uint64)
    for column in columns:
        codes, cells = distinct(block, column)
        name = plain_name(sheet.names[column]).casefold()
        hashes = sentence_hashes(f"{name}\n{_plain(cell)}" for cell in cells)
        total += np.where(np.array(cells, object) == "", np.uint64(0), hashes)[codes]
    return total.tolist()


def _plain(cell: str) -> str:
    """Drops the zeros that a file's format adds to a whole number, a date or a time."""
    if (whole := cell.removesuffix(".0")).lstrip("-").isdecimal():
        return whole
    if ":" in cell and (found := _TIME.fullmatch(cell)):
        return f"{found[1]} {found[2]}{(found[3] or '').rstrip('.0')}".removesuffix(" 00:00:00")
    return cell
