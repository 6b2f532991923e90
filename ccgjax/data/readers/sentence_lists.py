"""Files of sentences alone, in which a comma or a space separates nothing."""

import csv
from pathlib import Path

from ccgjax.checks import InputError, explained
from ccgjax.data.forms import Reading
from ccgjax.data.readers.cell_values import plain_name
from ccgjax.data.readers.delimited import text_of
from ccgjax.data.readers.text_columns import is_text_name

_UNUSED = "\x1f"  # as a delimiter, it leaves each row in one cell


def read_sentence_list(path: Path, reading: Reading) -> tuple[dict[int, str], list[str]] | None:
    """The sentences by their numbers, and any notes. None if the file has several columns.

    A .txt has a sentence on each line, and a .csv or a .tsv one in each row below its header.
    """
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if reading.delimiter or not suffixes & {".txt", ".csv", ".tsv"}:
        return None
    schema, (text, notes) = reading.like and reading.like.schema, text_of(path, reading)
    own = schema.text_column() if schema and schema.header else None

    def is_own(name: str) -> bool:
        return plain_name(name.strip().strip('"')).casefold() == str(own).casefold()

    with text() as file, explained(f"cannot read {path}", csv.Error):
        if suffixes & {".csv", ".tsv"}:
            rows = (_UNUSED.join(row) for row in csv.reader(file, delimiter=_UNUSED) if row)
            name = next(rows, "")
            if not (is_own(name) or (name.strip().isidentifier() and is_text_name(name))):
                return None
            found = dict(enumerate(rows, 1))
        else:
            found = {number: line for number, line in enumerate(file, 1) if line.strip()}
            first, tabs = next(iter(found.values()), ""), {s.count("\t") for s in found.values()}
            cuts = (first.split(delimiter) for delimiter in "\t;,|")
            if own and any(len(cells) > 1 and any(map(is_own, cells)) for cells in cuts):
                return None
            if schema and len(schema.names) > 1 and tabs == {len(schema.names) - 1}:
                return None
    if not found:
        raise InputError(f"{path} has no sentences")
    return found, notes
