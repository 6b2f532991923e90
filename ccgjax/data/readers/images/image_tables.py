"""Images that a table names and labels, as competitions and Hugging Face publish them."""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path

from ccgjax.checks import InputError, explained
from ccgjax.common.files import from_inert
from ccgjax.common.text import open_text
from ccgjax.data.readers.files import Listing, is_metadata
from ccgjax.data.readers.formats import format_of
from ccgjax.data.readers.images.image_names import ImageNames, ImagePaths
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.splits import SPLITS
from ccgjax.data.readers.tables.cells import LABEL_NAMES, Sheet, distinct, label

#: An image, its label or else "", and the split that a column gives it.
Row = tuple[Path, str, str | None]

_SPLIT_COLUMNS = ("split", "set", "subset", "data set", "dataset", "partition")


def read_rows(
    table: Path,
    names: ImageNames | ImagePaths,
    split: str,
    reading: ReadOptions,
    notes: list[str],
    may_lack_labels: bool = False,
) -> list[Row]:
    """Empty if the table names no images, or gives them no labels."""
    sheet, index, columns = _open(table, names, reading)
    lowered = [name.lower() for name in sheet.names]
    declared = [i for i, name in enumerate(lowered) if name in ("filename", "file_name")]
    hits = [sum(bool(names.matching(cell)) for cell in set(column)) for column in columns]
    if is_metadata(table) and not index:
        raise InputError(f"{table} has no rows")
    if not (index and columns and (declared or 2 * max(hits) > len(index))):
        return []
    named = declared[0] if declared else hits.index(max(hits))
    others = [i for i, name in enumerate(sheet.names) if i != named and name]
    splits: Sequence[str | None] = [None] * len(index)
    for i in others:
        if lowered[i] in _SPLIT_COLUMNS and all(cell.lower() in SPLITS for cell in columns[i]):
            splits, others = [SPLITS[c.lower()] for c in columns[i]], [k for k in others if k != i]
    if reading.label is None and _are_one_hot([columns[i] for i in others]):
        columns.append(_from_one_hot(sheet, index, {sheet.names[i]: columns[i] for i in others}))
        sheet, others = sheet._replace(names=[*sheet.names, "label"]), [len(sheet.names)]
        lowered.append("label")
    if (chosen := _label_column(sheet, others, split, reading)) is None:
        return []

    rows = []
    for row, name, cell, own in zip(index, columns[named], columns[chosen], splits, strict=True):
        try:
            rows.append((names.one(name, own or split), label(cell, literal=True), own))
            # Those of a test set may be withheld, and one metadata file may cover all splits.
            if (
                not (cell or may_lack_labels)
                and (own or split) != "test"
                and not is_metadata(table)
            ):
                raise InputError("there is no label")
        except InputError as error:
            raise InputError(f"{table}, {sheet.place(row)}: {error}") from None
    if reading.label is None and lowered[chosen] not in LABEL_NAMES and _are_no_classes(rows):
        raise InputError(
            f"{table}, {sheet.title(chosen)} looks like captions or measurements. Name it in "
            "--label if it has the classes, or give --class-level if the folders do"
        )
    notes.append(f"The labels are from {table.name}, {sheet.title(chosen)}.")
    return rows


def names_images(table: Path, reading: ReadOptions) -> bool:
    """Whether the first cell of a table's first row is the path of an image."""
    with contextlib.suppress(InputError):
        sheet = format_of(table).open(table, reading._replace(header=True))
        for block in sheet.blocks([0]):
            return bool(ImagePaths(table.parent).matching(str(block.iat[0, 0]).strip()))
    return False


def images_named(table: Path, reading: ReadOptions) -> list[Path]:
    """Returns the image of each row, if a table's first column has their paths."""
    if not names_images(table, reading):
        return []
    sheet, index, columns = _open(table, names := ImagePaths(table.parent), reading)
    for row, cell in zip(index, columns[0], strict=True):
        if not names.matching(cell):
            raise InputError(f"{table}, {sheet.place(row)}: there is no image {cell}")
    return [names.one(cell, "train") for cell in columns[0]]


def read_paths(table: Path, reading: ReadOptions, notes: list[str]) -> dict[str, Listing]:
    """Reads a table that is given by itself. A row with no label is left out, and counted."""
    if not (rows := read_rows(table, ImagePaths(table.parent), "train", reading, notes, True)):
        raise InputError(f"{table} is a table, but the inputs must be images, and it labels none")
    found: dict[str, Listing] = {}
    for file, name, split in (row for row in rows if row[1]):
        found.setdefault(split or "train", []).append((file, from_inert(name)))
    if not found:
        raise InputError(f"no row of {table} has a label")
    if blanks := len(rows) - sum(map(len, found.values())):
        notes.append(f"In {table}, {blanks:,} of the {len(rows):,} rows have no label: left out.")
    return found


def _are_one_hot(columns: Sequence[Sequence[str]]) -> bool:
    return len(columns) > 1 and all({*map(label, cells)} <= {"0", "1"} for cells in columns)


def _from_one_hot(sheet: Sheet, index: Sequence[int], columns: dict[str, list[str]]) -> list[str]:
    """Names each row's class, or gives "" if it has none."""
    found = []
    for row, *cells in zip(index, *columns.values(), strict=True):
        classes = [name for name, cell in zip(columns, cells, strict=True) if label(cell) == "1"]
        if len(classes) > 1:
            raise InputError(
                f"{sheet.path}, {sheet.place(row)}: it marks both {classes[0]!r} and "
                f"{classes[1]!r}, "
                "but an example takes one label"
            )
        found.append("".join(classes))
    return found


def _are_no_classes(rows: Sequence[Row]) -> bool:
    labels, folders = {cell for _, cell, _ in rows}, {file.parent for file, *_ in rows}
    unique = len(labels) == len(rows) > len(folders) > 1
    return unique or all(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in labels)


def _label_column(
    sheet: Sheet, others: Sequence[int], split: str, reading: ReadOptions
) -> int | None:
    if others and reading.label is not None:
        if split == "test" and sheet.named([str(reading.label)]) == [None]:
            return None
        return sheet.find(reading.label)
    others = [i for i in others if sheet.names[i].lower() in LABEL_NAMES] or others
    if len(others) > 1 and split != "test":
        raise InputError(
            f"{sheet.path} names the images; choose their --label from "
            f"{', '.join(map(sheet.title, others))}, or give --class-level if folders are classes"
        )
    return others[0] if len(others) == 1 else None


def _open(
    table: Path, names: ImageNames | ImagePaths, reading: ReadOptions
) -> tuple[Sheet, list[int], list[list[str]]]:
    """The table, the index of each row, and the cells of each column."""
    if table.suffix.lower() == ".jsonl":
        return _open_json_lines(table, reading)
    opener = format_of(table).open
    reading = reading._replace(header=True, known_columns=None, decimal=".")
    if any(map(names.matching, (sheet := opener(table, reading)).names)):
        sheet = opener(table, reading._replace(header=False))
    index, columns = [], [[] for _ in sheet.names]
    for block in sheet.blocks(range(len(columns))):
        index += block.index.tolist()
        for i, column in enumerate(columns):
            codes, cells = distinct(block, i)
            column += [cells[code] for code in codes]
    return sheet, index, columns


def _open_json_lines(table: Path, reading: ReadOptions) -> tuple[Sheet, list[int], list[list[str]]]:
    records = {}
    with open_text(table, reading.encoding) as file:
        for number, line in enumerate(file, 1):
            with explained(f"{table}, line {number} is no JSON object", TypeError, ValueError):
                records |= {number: {**json.loads(line)}} if line.strip() else {}
    names = list(dict.fromkeys(name for record in records.values() for name in record))

    def cell(number: int, name: str) -> str:
        value = records[number].get(name)
        if isinstance(value, list | dict) and name.lower() in (*LABEL_NAMES, reading.label):
            raise InputError(f"{table}, line {number}: {name} must be one label, not {value}")
        return "" if value is None or value != value else str(value).strip()

    columns = [[cell(number, name) for number in records] for name in names]
    return Sheet(table, names, True, iter, place="line {}".format), list(records), columns
