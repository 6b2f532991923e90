"""JSON Lines: an object on each line, whose keys are the columns."""

import itertools
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data import limits
from ccgjax.data.readers.formats.delimited import text_of
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, TableFormat, block_rows


def open_json_lines(path: Path, reading: ReadOptions) -> Sheet:
    """pandas' reader would turn the text "01" into a number, and its errors name no line."""
    text, notes = text_of(path, reading)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with text() as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield number, _record(f"{path}, line {number}", line)

    keys, fullest = {}, {}
    for _, record in records():
        keys |= record
        fullest = max(fullest, record, key=len)
        limits.require_few_columns(path, len(keys))
    # A key that only some records have must not come last, where the label is expected.
    if not (names := [*(key for key in keys if key not in fullest), *fullest]):
        raise InputError(f"{path} is empty")
    cells = sum(len(cell) if isinstance(cell, list) else 1 for cell in keys.values())

    def blocks(texts: Collection[int]) -> Iterator[Any]:
        rest = records()
        while some := dict(itertools.islice(rest, block_rows(4 * cells + 1))):
            yield pd.DataFrame(list(some.values()), list(some), names)

    return Sheet(path, names, True, blocks, place="line {}".format, notes=notes)


def _record(where: str, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
        if "\\ud" in line.lower():  # an escape may be half of a character, which becomes "?"
            record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
        if isinstance(record, dict):
            return record
        problem = "it is no object"
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at character {error.colno}"
    raise InputError(f"{where}: {problem}. JSON Lines has one whole object on each line")


FORMAT = TableFormat("JSON Lines", [".jsonl", ".ndjson", ".json"], open_json_lines, TEXT_OPTIONS)
