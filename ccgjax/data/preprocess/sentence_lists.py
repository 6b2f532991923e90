"""Files of sentences alone, in which a comma or a space separates nothing."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

from ccgjax.checks import InputError, explained
from ccgjax.data.preprocess.text_columns import is_text_name
from ccgjax.data.readers.documents import is_fasttext
from ccgjax.data.readers.formats.delimited import text_of
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import plain_name
from ccgjax.data.readers.tables.dialects import usual_width
from ccgjax.data.schema import Schema

_DELIMITERS = "\t;,|"
_UNUSED = "\x1f"  # as a delimiter, it leaves each row in one cell
_HEAD_LINES, _MOST_TITLES = 200, 5


def read_sentence_list(
    path: Path, reading: ReadOptions, schema: Schema | None
) -> tuple[dict[int, str], list[str]] | None:
    """The sentences by their numbers, and any notes. None if the file has several columns."""
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if reading.delimiter or not suffixes & {".txt", ".csv", ".tsv"}:
        return None
    if ".txt" in suffixes and is_fasttext(path, reading):
        return None
    text, notes = text_of(path, reading)
    with text() as file, explained(f"cannot read {path}", csv.Error):
        found = (_cells if suffixes & {".csv", ".tsv"} else _lines)(file, schema)
    if found == {}:
        raise InputError(f"{path} has no sentences")
    return (found, notes) if found else None


def _lines(file: Iterator[str], schema: Schema | None) -> dict[int, str] | None:
    """Reads a .txt by line, unless it is a table like the one that was learnt."""
    found = {number: line for number, line in enumerate(file, 1) if line.strip()}
    cuts = (next(iter(found.values()), "").split(delimiter) for delimiter in _DELIMITERS)
    if any(len(cells) > 1 and any(_is_name(cell, schema) for cell in cells) for cells in cuts):
        return None
    widths = {line.count("\t") + 1 for line in found.values()}
    return None if schema and widths == {len(schema.names)} != {1} else found


def _cells(file: Iterator[str], schema: Schema | None) -> dict[int, str] | None:
    """Reads a CSV of one column. An empty cell is written as "", and is no blank line."""
    head = list(itertools.islice(file, _HEAD_LINES))
    whole = (
        _UNUSED.join(r) for r in csv.reader(itertools.chain(head, file), delimiter=_UNUSED) if r
    )
    cells = (cell for cell in whole if not cell.isspace())
    top = list(itertools.islice(cells, _MOST_TITLES + 1))
    headers = [i for i, cell in enumerate(top) if _is_name(cell, schema)]
    headers += [0 for cell in top[:1] if cell.strip().isidentifier() and is_text_name(cell)]
    widths = [usual_width([*filter(None, csv.reader(head, delimiter=d))]) for d in _DELIMITERS]
    if 0 not in headers and max(widths) > 1:
        return None
    return dict(enumerate([*top[min(headers, default=-1) + 1 :], *cells], 1))


def _is_name(cell: str, schema: Schema | None) -> bool:
    """Whether it is that of a column of text which the model learnt from."""
    own = schema.text_columns() if schema and schema.header else []
    return plain_name(cell.strip().strip('"')).casefold() in map(str.casefold, own)
