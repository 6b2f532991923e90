"""Text tables, parsed by pandas: CSV and its kin, ARFF, and Excel's sheets by way of CSV."""

import contextlib
import csv
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ccgjax.checks import InputError, explained
from ccgjax.common.text import encoding_of, open_text
from ccgjax.data import limits
from ccgjax.data.forms import Reading
from ccgjax.data.readers import dialects
from ccgjax.data.readers.cell_values import MISSING, Sheet, distinct

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\{)?""", re.IGNORECASE)


def open_delimited(path: Path, reading: Reading) -> Sheet:
    excel, notes = path.suffix.lower() == ".xlsx", []
    encoding = reading.encoding or ("utf_8" if excel else encoding_of(path))
    if encoding == "cp1252" and not reading.encoding:
        notes.append(f"{path} is not UTF-8, so it was read as Windows-1252; see --encoding.")
    text = functools.partial(open_text, path, encoding)
    if ".arff" in map(str.lower, path.suffixes):
        return _open_arff(path, text)._replace(notes=notes)
    if excel:
        with explained(f"cannot read {path}"):
            book = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False)
        if len(filled := [name for name, cells in book.items() if cells.size]) > 1:
            raise InputError(f"{path} has the sheets {filled}; save the one to read by itself")
        only = book[(filled or list(book))[0]]
        text = functools.partial(io.StringIO, only.to_csv(header=False, index=False))
        reading = reading._replace(delimiter=",", decimal=reading.decimal or ".")

    # In order of preference, as decimal commas can make a file look evenly split by commas too.
    samples = {d: _sample(text, d) for d in reading.delimiter or "\t;,| "}
    delimiter = dialects.best_delimiter({d: list(rows.values()) for d, rows in samples.items()})
    if not (sample := samples[delimiter]):
        raise InputError(f"{path} is empty")
    limits.require_few_columns(path, width := dialects.usual_width(list(sample.values())))
    top = next((n for n, row in sample.items() if not dialects.is_title(row, width)), min(sample))
    even = [row for n, row in sample.items() if n >= top and len(row) == width]
    header, above = reading.header, sample.get(top - 1, [])
    row_names = len({row[0] for row in even}) == len(even) > 1  # as R writes them
    if header is not False and len(above) == width - 1 > 1 and all(above) and row_names:
        header, top, even = True, top - 1, [["", *above], *even]
    if header is None:
        header = dialects.has_header(f"{path}, line {top}", even, reading)
    # Spreadsheets leave blank columns around a table. Without a header they could be inputs.
    used = [i for i, column in enumerate(zip(*even, strict=True)) if any(column)]
    known = len(reading.like.schema.names) if reading.like and reading.like.schema else 0
    whole = not header and known - 1 <= width <= known
    kept = range(width) if whole else range(used[0] if header else 0, used[-1] + 1)
    closed = all(row[kept[-1]].endswith(";") for row in even[header:])  # as in 1,2,a;
    names = [even[0][i].rstrip(";" * closed) if header else str(i) for i in kept]
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
    decimal = reading.decimal or dialects.decimal_mark(path, even[header:], delimiter)
    sheet = Sheet(path, names, header, iter, decimal, grouped=bool(reading.decimal), notes=notes)
    start = next(line for line, _ in _records(text, delimiter, top - 1, last=True)) if header else 0
    return _with_rows(sheet, text, start, delimiter, kept, max(map(len, sample.values())), closed)


def _open_arff(path: Path, text: Callable[[], Any]) -> Sheet:
    with text() as file:
        head = list(itertools.takewhile(lambda line: line.strip().lower() != "@data", file))
        body = "".join(line for line in itertools.islice(file, 1000) if line[0] != "%")
    found = [match for line in head if (match := _ATTRIBUTE.match(line.strip()))]
    if not found or not body.strip() or body.lstrip()[0] == "{":
        raise InputError(f"{path} needs @attribute lines, and dense rows after @data")
    nominal = [i for i, match in enumerate(found) if match[2]]
    sheet = Sheet(
        path, [match[1].strip("'\"") for match in found], True, iter, declared=(nominal, ())
    )
    quoting = {"quotechar": next(iter(re.findall("['\"]", body)), "'"), "escapechar": "\\"}
    return _with_rows(
        sheet, text, len(head) + 1, ",", range(len(found)), len(found), False, **quoting
    )


def _with_rows(
    sheet: Sheet,
    text: Any,
    start: int,
    delimiter: str,
    kept: range,
    widest: int,
    closed: bool,
    **quoting: Any,
) -> Sheet:
    """Its rows follow `start` lines. pandas parses them, and `csv` settles the doubtful ones."""
    records = functools.partial(_records, text, delimiter, start, **quoting)

    def place(index: int) -> str:
        return f"line {next(itertools.islice(records(), index, None))[0]}"

    def is_blank(line: int, cells: list[str]) -> bool:
        if not any(cells) or (quoting and cells[0].startswith("%")):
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
                    chunksize=max(2**20 // widest, 256),
                    **quoting,
                ):
                    block = block.copy()  # which joins its columns, so that width costs little
                    # pandas pads a short row, so it looks like one whose last cell is empty.
                    codes, cells = distinct(block, kept[-1])
                    outside = block.iloc[:, [*columns[: kept.start], *columns[kept.stop :]]]
                    doubtful = outside.notna().any(axis=1) | (np.array(cells) == "")[codes]
                    if quoting:
                        doubtful |= block[0].astype(str).str.match(" ?%")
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
    text: Any, delimiter: str, start: int = 0, last: bool = False, **quoting: Any
) -> Iterator[tuple[int, list[str]]]:
    """Each row after `start` lines, trimmed, with the number of its first line or its `last`."""
    with text() as file:
        lines = itertools.islice(file, start, None)
        spaced = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
        reader, line = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True, **quoting), 1
        for cells in reader:
            yield start + (reader.line_num if last else line), [cell.strip() for cell in cells]
            line = reader.line_num + 1


def _sample(text: Any, delimiter: str) -> dict[int, list[str]]:
    """The first rows that are not blank, by line."""
    sample, size = {}, 0
    with contextlib.suppress(csv.Error):  # as a wrong delimiter can give
        for line, cells in _records(text, delimiter):
            sample |= {line: cells} if any(cells) else {}
            # A wrong delimiter leaves a wide row in one long cell, which is as slow to read.
            size += max(len(cells), len("".join(cells[:1])) // 10, 100)
            if size > 100_000 and len(sample) > 20:
                break
    return sample
