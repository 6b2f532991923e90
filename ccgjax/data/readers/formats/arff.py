"""ARFF, cut into tokens as Weka's reader cuts it. SciPy's takes no strings, and reads it whole."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data.readers.formats.delimited import text_of
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, TableFormat, block_rows

# Commas and spaces alike separate tokens, and % begins a remark anywhere but in quotes.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}'"]|[^\s,{}%'"]+""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def open_arff(path: Path, reading: ReadOptions) -> Sheet:
    text, notes = text_of(path, reading)

    def lines(start: int) -> Iterator[tuple[int, list[str]]]:
        with text() as file:
            for number, line in itertools.islice(enumerate(file, 1), start, None):
                if tokens := [token for token in _TOKEN.findall(line) if token[0] != "%"]:
                    yield number, tokens

    head = list(itertools.takewhile(lambda line: line[1][0].lower() != "@data", lines(0)))
    attributes = [t[1:] for _, t in head if t[0].lower() == "@attribute" and len(t) > 2]
    if not attributes or not (data := next(lines(head[-1][0]), None)):
        raise InputError(f"{path} needs @attribute lines, and then @data")
    nominal = [i for i, tokens in enumerate(attributes) if tokens[1] == "{"]
    zeros = [tokens[2] if tokens[1] == "{" and tokens[2:] else "0" for tokens in attributes]
    absent = None if reading.literal_cells else "?"

    def row(number: int, tokens: list[str]) -> list[str | None]:
        if tokens[-3::2] == ["{", "}"]:  # its weight
            tokens = tokens[:-3]
        places = tokens[1:-1:2]
        if tokens[:1] == ["{"] and all(p.isdecimal() and int(p) < len(zeros) for p in places):
            given = dict(zip(map(int, places), tokens[2:-1:2], strict=False))
            tokens = [given.get(i, zero) for i, zero in enumerate(zeros)]
        if len(tokens) != len(zeros) or not {"'", '"', "{"}.isdisjoint(tokens):
            raise InputError(
                f"{path}, line {number}: it needs {len(zeros)} values, with quotes around any that "
                "holds a space, a quote or a brace"
            )
        return [None if token == absent else _unquoted(token) for token in tokens]

    def blocks(texts: Collection[int]) -> Iterator[Any]:
        rest = lines(data[0])
        while some := dict(itertools.islice(rest, block_rows(4 * len(zeros)))):
            block = pd.DataFrame(itertools.starmap(row, some.items()), list(some), dtype=object)
            for i in set(block.columns) - {*texts, *nominal}:
                with contextlib.suppress(ValueError):
                    block[i] = pd.to_numeric(block[i])  # far faster than a cell at a time
            yield block

    names = [_unquoted(tokens[0]) for tokens in attributes]
    return Sheet(path, names, True, blocks, ".", "line {}".format, False, (nominal, ()), notes)


def _unquoted(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])


FORMAT = TableFormat("ARFF", [".arff"], open_arff, ["header", *TEXT_OPTIONS])
