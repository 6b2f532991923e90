"""From a table's cells to inputs and labels, in two passes: one to survey it, one to encode it."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ccgjax.checks import InputError, explained
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.forms import InputForm, Part, Reading, Schema
from ccgjax.data.readers import cell_values
from ccgjax.data.readers.cell_values import Block, Sheet


def read_table(files: Sequence[Path], reading: Reading, opener: Callable[[], Sheet]) -> Part:
    """Numbers become float32 with NaN where empty, and text becomes one-hot."""

    def decode() -> Decoding:
        sheet, notes = opener(), {"notes": []}
        if repeats := [n for n, count in collections.Counter(sheet.names).items() if count > 1]:
            raise InputError(f"{sheet.path} has two columns called {repeats[0]!r}")
        if reading.like is None:
            schema, length = _survey(sheet, reading, notes["notes"])
        else:
            schema = reading.like.schema or _plain_schema(sheet, reading)
            length = sum(len(block.lines) for block in sheet.blocks())
        if not length:
            raise InputError(f"{sheet.path} has no rows below its header")
        limits.require_few_columns(sheet.path, schema.width())
        blocks = _encode(sheet, schema, reading, notes)
        return Decoding((schema.width(),), np.float32, length, blocks, notes)

    x, found = cached(files[0].name, (files[0].resolve(), reading), files, decode)
    y, schema = np.array(found["y"], np.int32), Schema(**found["schema"])
    return Part(x, found["classes"], y, schema, found["notes"], found["tasks"] or None)


def encode_frame(frame: Any, like: InputForm) -> tuple[np.ndarray, list[str]]:
    """A DataFrame's inputs, matched by name as those of a file are; and any notes."""
    assert like.schema is not None
    with explained("cannot read the DataFrame", pa.ArrowException, ValueError):
        table = pa.Table.from_pandas(frame, preserve_index=False)
    block = Block(range(1, len(table) + 1), [column.combine_chunks() for column in table.columns])
    sheet = Sheet(
        Path("the DataFrame"), table.column_names, True, lambda: iter([block]), ".", "row"
    )
    found: Any = {"notes": []}
    (x,) = _encode(sheet, like.schema, Reading(like=like, labelled=False), found)
    return x.astype(np.float32), found["notes"]


@dataclasses.dataclass
class _Tally:
    """What one column has held so far."""

    numeric: int = 0  # numbers, and what is nearly one
    other: int = 0
    first_odd: tuple[int, str] | None = None

    def add(self, lines: Sequence[int], column: Any, decimal: str) -> None:
        values, odd = cell_values.numbers(column, decimal)
        nearly = int((odd & cell_values.nearly_numbers(column)).sum()) if odd.any() else 0
        self.numeric += int((~np.isnan(values)).sum()) + nearly
        self.other += int(odd.sum()) - nearly
        if odd.any() and self.first_odd is None:
            row = int(odd.argmax())
            self.first_odd = lines[row], str(column[row])


def _survey(sheet: Sheet, reading: Reading, notes: list[str]) -> tuple[Schema, int]:
    if len(sheet.names) < 2:
        raise InputError(f"{sheet.path} has one column; separate them with , or ; or tabs")
    label = sheet.find(-1 if reading.label is None else reading.label)
    ignored, text = ({*map(sheet.find, names)} for names in (reading.ignore, reading.categorical))
    ignored |= set() if reading.task_column is None else {sheet.find(reading.task_column)}
    notes.append(f"The label is {sheet.title(label)}.")
    if sheet.names[0] in ("", "Unnamed: 0") and label:
        ignored.add(0)
        notes.append("The first column has no name, so it was left out as an index.")
    inputs = [i for i in range(len(sheet.names)) if i != label and i not in ignored]
    if not inputs:
        raise InputError(f"{sheet.path} has no column left to learn from")

    tallies, length = {i: _Tally() for i in inputs if i not in text}, 0
    for lines, columns in sheet.blocks():
        length += len(lines)
        for i, tally in tallies.items():
            tally.add(lines, columns[i], sheet.decimal)
    for i, tally in tallies.items():
        if tally.first_odd and tally.numeric >= tally.other:
            raise _not_a_number(sheet, i, *tally.first_odd, ", or name the column in --categorical")
    text |= {i for i, tally in tallies.items() if tally.first_odd}
    kinds = _categories(sheet, [i for i in inputs if i in text])
    if kinds:
        notes.append(f"Read as categories: {', '.join(map(sheet.title, kinds))}.")
    by_name = {sheet.names[i]: kinds.get(i) for i in inputs}
    return Schema(sheet.names, sheet.header, sheet.names[label], by_name), length


def _categories(sheet: Sheet, text: list[int]) -> dict[int, list[str]]:
    found: dict[int, set[str]] = {i: set() for i in text}
    for block in sheet.blocks() if text else ():
        for i, seen in found.items():
            seen.update(filter(None, cell_values.words(block.columns[i])))
            if len(seen) > limits.CATEGORIES:
                raise InputError(
                    f"{sheet.path}, {sheet.title(i)}: there are over {limits.CATEGORIES:,} "
                    "different texts, too many for categories; leave it out with --ignore"
                )
    return {i: sorted(seen) for i, seen in found.items()}


def _plain_schema(sheet: Sheet, reading: Reading) -> Schema:
    """For a table that follows an array: its numbers in order, and then perhaps a label."""
    assert reading.like is not None
    if len(reading.like.shape) != 1:
        raise InputError(f"{sheet.path} is a table, but the inputs must be {reading.like}")
    names = [str(i) for i in range(reading.like.shape[0] + 1)]
    label = names[0 if reading.label is not None and sheet.find(reading.label) == 0 else -1]
    return Schema(names, False, label, {name: None for name in names if name != label})


def _locate(sheet: Sheet, schema: Schema, reading: Reading) -> tuple[list[int], int | None]:
    """Where this sheet has the schema's inputs, and its label if that is to be read."""
    if sheet.header and schema.header:
        own = reading.label is not None and sheet.named(str(schema.label)) is None
        wanted = [*schema.inputs, *([str(schema.label)] * (reading.labelled and not own))]
        found = {name: sheet.named(name) for name in wanted}
        if lacking := [name for name, place in found.items() if place is None]:
            raise InputError(f"{sheet.path} lacks the training data's column {lacking[0]!r}")
        label = sheet.find(reading.label or 0) if own else found.get(str(schema.label))
        return [found[name] or 0 for name in schema.inputs], label if reading.labelled else None

    unlabelled = [name for name in schema.names if name != schema.label]
    orders = [schema.names] + [unlabelled, list(schema.inputs)] * (not reading.labelled)
    if not (order := next((o for o in orders if len(o) == len(sheet.names)), None)):
        raise InputError(
            f"{sheet.path} has {len(sheet.names)} columns, but the training data has "
            f"{len(schema.names)} with its label"
        )
    places = {name: i for i, name in enumerate(order)}
    label = places[str(schema.label)] if reading.labelled else None
    return [places[name] for name in schema.inputs], label


def _encode(sheet: Sheet, schema: Schema, reading: Reading, notes: Any) -> Iterator[np.ndarray]:
    places, label = _locate(sheet, schema, reading)
    unknown_categories: dict[int, str] = {}
    classes: dict[str, int] = {}
    y: list[int] = []
    tasks: list[str] = []
    for block in sheet.blocks():
        column = functools.partial(_column, sheet, block, unknown_categories)
        yield np.hstack(list(map(column, places, schema.inputs.values())))
        if reading.task_column is not None:
            tasks += cell_values.words(block.columns[sheet.find(reading.task_column)])
        if label is not None:
            labels = cell_values.words(block.columns[label])
            if "" in labels:
                where = sheet.where(block.lines[labels.index("")], label)
                raise InputError(f"{where}: there is no label")
            y += [classes.setdefault(word, len(classes)) for word in labels]
            limits.require_few_classes(f"{sheet.path}, {sheet.title(label)}", len(classes))
    if label is not None:
        _check_labels(sheet, label, list(classes), y, reading)
    notes["notes"] += unknown_categories.values()
    notes |= {"schema": schema._asdict(), "classes": list(classes), "y": y, "tasks": tasks}


def _column(
    sheet: Sheet,
    block: Block,
    unknown_categories: dict[int, str],
    place: int,
    kinds: list[str] | None,
) -> np.ndarray:
    column = block.columns[place]
    if kinds is not None:
        index, words = {kind: i for i, kind in enumerate(kinds)}, cell_values.words(column)
        if new := [(row, w) for row, w in enumerate(words) if w and w not in index]:
            where = sheet.where(block.lines[new[0][0]], place)
            note = f"{where}: {new[0][1]!r} is not in the training data, so it counts as empty."
            unknown_categories.setdefault(place, note)
        return np.array([index.get(word, -1) for word in words])[:, None] == np.arange(len(kinds))
    values, odd = cell_values.numbers(column, sheet.decimal)
    if (odd := odd | (np.abs(values) > np.finfo(np.float32).max)).any():
        row = int(odd.argmax())
        raise _not_a_number(sheet, place, block.lines[row], str(column[row]))
    return values[:, None]


def _not_a_number(sheet: Sheet, column: int, line: int, cell: str, other: str = "") -> InputError:
    return InputError(
        f"{sheet.where(line, column)}: {cell!r} is not a plain finite number like "
        f"1234{sheet.decimal}5. Correct it, or --ignore the column in training{other}"
    )


def _check_labels(sheet: Sheet, label: int, classes: list[str], y: list[int], how: Reading) -> None:
    where, counts = f"{sheet.path}, {sheet.title(label)}", np.bincount(y)
    numeric = [name for name in classes if cell_values.is_number(name)]
    absent = [name for name in classes if name in cell_values.MISSING]
    if absent and numeric and len(absent) + len(numeric) == len(classes):
        row = y.index(classes.index(absent[0])) + 1
        raise InputError(f"{where}: example {row} has {absent[0]!r} in place of a label")
    if len(numeric) > 10 and (fractions := [n for n in numeric if "." in n or "," in n]):
        raise InputError(
            f"{where}: it holds measurements such as {fractions[0]}, not classes; name the label "
            "column with --label"
        )
    if len(classes) > 10 and np.median(counts) <= 2 and how.label is None and how.like is None:
        raise InputError(
            f"{where}: it has {len(classes):,} different values in {len(y):,} rows, which is "
            "unlike classes; name the label column with --label, even if it is this one"
        )
    only_in_first_row = (
        counts[0] == 1 and np.median(counts) > 5 and not cell_values.is_number(classes[0])
    )
    if only_in_first_row and not sheet.header and how.header is None and how.like is None:
        raise InputError(
            f"{where}: only the first row has the label {classes[0]!r}, so it could be a header; "
            "give --header or --no-header"
        )
