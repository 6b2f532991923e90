"""CSV and its kin, parsed by pandas."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.common.text import encoding_of, open_text
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions
from ccgjax.data.readers.tables import dialects
from ccgjax.data.readers.tables.cells import Sheet, TableFormat, block_rows, distinct
from ccgjax.data.readers.tables.numerals import MISSING

_OPEN_QUOTE = re.compile(r'(^|\t) *"(""|[^"])*+$')
csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # a cell may hold a whole document


def text_of(path: Path, reading: ReadOptions) -> tuple[Any, list[str]]:
    """What opens the file as text, and a note if its encoding is a guess."""
    encoding = reading.encoding or encoding_of(path)
    guessed = not reading.encoding and not encoding.lower().startswith("utf")
    note = f"{path} is not UTF-8, so it was read as {encoding}; --encoding names another."
    return functools.partial(open_text, path, encoding), [note] * guessed


def open_delimited(path: Path, reading: ReadOptions) -> Sheet:
    text, notes = text_of(path, reading)
    # In order of preference, as decimal commas can make a file look evenly split by commas too.
    delimiters, quoting = reading.delimiter or "\t;,| ", csv.QUOTE_MINIMAL
    if "\t" in delimiters and _is_unquoted_tsv(text):
        delimiters, quoting = "\t", csv.QUOTE_NONE
    samples = {d: _sample(text, d, quoting) for d in delimiters}
    delimiter = dialects.best_delimiter({d: list(rows.values()) for d, rows in samples.items()})
    top, header, kept, names, rows, more = dialects.layout(
        path, sample := samples[delimiter], reading
    )
    closed = all(row[kept[-1]].endswith(";") for row in rows)  # as in 1,2,a;
    sheet = Sheet(
        path, [name.rstrip(";" * closed) for name in names], header, iter, notes=notes + more
    )
    sheet = dialects.with_decimal_mark(sheet, reading, rows or [[]], ".,"[delimiter == ";"])
    start = next(_records(text, delimiter, quoting, top - 1, last=True))[0] if header else 0
    widest = max(map(len, sample.values()))
    return _with_rows(sheet, text, start, delimiter, quoting, kept, widest, closed)


def _is_unquoted_tsv(text: Any) -> bool:
    """Whether each line is a whole row, though a quote opens and would run on into the next."""
    tabs, opens = None, False
    with text() as file:
        for line in filter(str.strip, file):
            if not (count := line.count("\t")) or count != (tabs := tabs or count):
                return False
            opens = opens or ('"' in line and bool(_OPEN_QUOTE.search(line)))
    return opens


def _with_rows(
    sheet: Sheet,
    text: Any,
    start: int,
    delimiter: str,
    quoting: Any,
    kept: range,
    widest: int,
    closed: bool,
) -> Sheet:
    """Its rows follow `start` lines. pandas parses them, and `csv` settles the doubtful ones."""
    records = functools.partial(_records, text, delimiter, quoting, start)

    def place(index: int) -> str:
        return f"line {next(itertools.islice(records(), index, None))[0]}"

    def is_blank(line: int, cells: list[str]) -> bool:
        if not any(cells):
            return True
        if len(cells) < kept.stop or any(cells[: kept.start]) or any(cells[kept.stop :]):
            raise InputError(
                f"{sheet.path}, line {line}: it has {len(cells)} cells, but others have {kept.stop}"
            )
        return False

    def blocks(texts: Collection[int]) -> Iterator[Any]:
        words = {kept[i] for i in [*texts, *[-1] * closed]}
        exact, columns = enumerate(records()), range(widest + 1)
        with text() as file:
            for _ in range(start):
                file.readline()
            try:
                for block in pd.read_csv(
                    file,
                    sep=r"\s+" if delimiter == " " else delimiter,
                    quoting=quoting,
                    names=columns,
                    index_col=False,
                    # The space keeps a word like NA from counting as missing, and is trimmed later.
                    converters=dict.fromkeys(words, " ".__add__),
                    na_values=MISSING,
                    keep_default_na=False,
                    decimal=sheet.decimal[0],
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    low_memory=False,
                    chunksize=block_rows(widest),
                ):
                    block = block.copy()  # which joins its columns, so that width costs little
                    # pandas pads a short row, so it looks like one whose last cell is empty.
                    codes, cells = distinct(block, kept[-1])
                    outside = block.iloc[:, [*columns[: kept.start], *columns[kept.stop :]]]
                    doubtful = outside.notna().any(axis=1) | (np.array(cells) == "")[codes]
                    wanted = block.index[doubtful]
                    blank = [i for i in wanted if is_blank(*next(r for n, r in exact if n == i))]
                    block = (block.drop(blank) if blank else block).iloc[:, kept.start : kept.stop]
                    if len(block):
                        yield (
                            block.replace({kept[-1]: ";\\s*$"}, "", regex=True) if closed else block
                        )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                line = start
                with contextlib.suppress(csv.Error):
                    for line, cells in records():
                        is_blank(line, cells)
                raise InputError(
                    f"{sheet.path}, line {line}: {error}; is a quote left open?"
                ) from None

    return sheet._replace(blocks=blocks, place=place)


def _records(
    text: Any, delimiter: str, quoting: Any, start: int = 0, last: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row after `start` lines, trimmed, with the number of its first line or its `last`."""
    with text() as file:
        lines = itertools.islice(file, start, None)
        spaced = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
        reader = csv.reader(spaced, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        line = 1
        for cells in reader:
            yield start + (reader.line_num if last else line), [cell.strip() for cell in cells]
            line = reader.line_num + 1


def _sample(text: Any, delimiter: str, quoting: Any) -> dict[int, list[str]]:
    """The first rows that are not blank, by line."""
    sample, size = {}, 0
    with contextlib.suppress(csv.Error):  # as a wrong delimiter can give
        for line, cells in _records(text, delimiter, quoting):
            sample |= {line: cells} if any(cells) else {}
            # A wrong delimiter leaves a wide row in one long cell, which is as slow to read.
            size += max(len(cells), len("".join(cells[:1])) // 10, 100)
            if size > 100_000 and len(sample) > 20:
                break
    return sample


FORMAT = TableFormat("CSV, TSV", [".csv", ".tsv"], open_delimited, ["header", *TEXT_OPTIONS])
