"""From a table's cells to inputs and labels, in two passes: one to survey it, one to encode it."""

import collections
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached, replayed
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.notes import WARNING
from ccgjax.data.part import Part
from ccgjax.data.preprocess import growth, row_ids
from ccgjax.data.preprocess.column_types import column_types
from ccgjax.data.preprocess.columns import encode_block
from ccgjax.data.preprocess.inference import infer_schema, sample_of, time_direction
from ccgjax.data.preprocess.totals import without_totals
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables import numerals
from ccgjax.data.readers.tables.cells import Sheet, distinct, is_nested, word
from ccgjax.data.readers.tables.cells import label as label_of
from ccgjax.data.readers.tables.dialects import with_decimal_mark
from ccgjax.data.schema import Schema
from ccgjax.data.sentences import as_rows


def read_table(
    files: Sequence[Path], opener: Callable[[], Sheet], reading: ReadOptions, expected: Expected
) -> Part:
    """The table that is in these files, decoded once."""

    def decode() -> Decoding:
        sheet, notes = with_decimal_mark(opener(), reading), []
        if repeats := [n for n, count in collections.Counter(sheet.names).items() if count > 1]:
            raise InputError(f"{sheet.path} has two columns called {repeats[0]!r}")
        sheet = sheet if reading.literal_cells else without_totals(sheet, notes)
        sheet = sheet._replace(blocks=replayed(sheet.blocks))
        how = _leaving_out_ids(sheet, reading, expected)
        schema, length, direction = _schema_for(sheet, how, expected, notes)
        limits.require_few_columns(sheet.path, schema.width())
        found = {"notes": notes, "direction": direction}
        blocks = _encode(sheet, schema, reading, expected, found)
        width = schema.width() if schema.text_column() is None else 0  # sentences go in `found`
        return Decoding((width,), np.float32, length, blocks, found)

    x, found = cached(files[0].name, (files[0].resolve(), reading, expected), files, decode)
    y, schema = np.array(found["y"], np.int32), Schema(**found["schema"])
    part = Part(x, found["classes"], y, schema, found["notes"], found["tasks"] or None)
    part = part._replace(time_direction=found["direction"])
    if schema.text_column() is not None:
        part = part._replace(x=as_rows(found["sentences"]))
    if reading.id_columns is not None:
        ids = np.array(found["ids"], object) if reading.id_columns else None
        part = part._replace(
            ids=ids, id_columns=found["id_columns"], extras=np.array(found["extras"], np.uint64)
        )
        part = part.without_unlabelled(files[0])
    return part.without_blanks(files[0]) if part.form.is_text and reading.labelled else part


def _leaving_out_ids(sheet: Sheet, reading: ReadOptions, expected: Expected) -> ReadOptions:
    """An id's column is no input, unless --keep names it or the model has learnt from it."""
    inputs = expected.schema.inputs if expected.schema else ()
    kept = {*sheet.named([*inputs]), *(sheet.find(name) for name in reading.keep if not inputs)}
    ids = [name for name in reading.id_columns or () if sheet.find(name) not in kept]
    return reading._replace(ignore=[*reading.ignore, *ids])


def encode_sheet(sheet: Sheet, like: InputForm) -> tuple[np.ndarray, list[str]]:
    """The inputs of a table in memory, matched by name as those of a file are; and any notes."""
    found: Any = {"notes": []}
    reading = ReadOptions(labelled=False)
    sheet = with_decimal_mark(sheet, reading)
    schema = like.schema or _schema_for(sheet, reading, Expected(like), [])[0]
    (x,) = _encode(sheet, schema, reading, Expected(like), found)
    return as_rows(found["sentences"]) if like.is_text else x, found["notes"]


def _schema_for(
    sheet: Sheet, reading: ReadOptions, expected: Expected, notes: list[str]
) -> tuple[Schema, int, int]:
    """Returns the table's schema, its number of rows, and the direction of time in it."""
    like, growing = expected
    if like is None or (like.is_text and not like.schema):  # as sentences in a list leave it
        return infer_schema(sheet, reading, notes, only_text=like is not None)
    schema = like.schema or _plain_schema(sheet, reading, like)
    if reading.text_column is not None:
        schema = _with_text_column(sheet, schema, reading.text_column)
    places, label = _locate(sheet, schema, reading, growing)
    sample = sample_of(sheet, texts := _texts(schema, places, label), label)
    if not reading.labelled:
        return schema, sample.length, 0
    flags = (reading.categorical, reading.keep) if growing else ((), ())
    kinds = column_types(sheet, sample, label, *(growth.flagged(sheet, schema, f) for f in flags))
    if growing and like.schema and not like.is_text:
        growth.require_same_columns(sheet, schema, reading, places, kinds)
        own = {name: kinds[i] for name, i in zip(schema.inputs, places, strict=True) if i in kinds}
        schema = growth.with_new_categories(
            sheet, growth.with_new_rules(schema, own), places, texts
        )
        notes += growth.changes(like.schema, schema)
    return schema, sample.length, time_direction(kinds)


def _with_text_column(sheet: Sheet, schema: Schema, column: str | int) -> Schema:
    """A later table may have its sentences under another name."""
    if (own := schema.text_column()) is None:
        raise InputError("the model has not learnt from sentences, so it takes no --text-column")
    if not (sheet.header and schema.header):
        return schema
    name = sheet.names[sheet.find(column)]
    return schema._replace(inputs={name: None}, rules={name: schema.rules[own]})


def _texts(schema: Schema, places: Sequence[int], *others: int | None) -> set[int]:
    """The columns whose cells must stay as they are written."""
    others += tuple(places) * (schema.text_column() is not None)
    coded = [
        i for i, kinds in zip(places, schema.inputs.values(), strict=True) if kinds is not None
    ]
    return {i for i in (*coded, *others) if i is not None}


def _plain_schema(sheet: Sheet, reading: ReadOptions, like: InputForm) -> Schema:
    """For a table that follows an array: its numbers in order, and then perhaps a label."""
    if len(like.shape) != 1:
        wanted = "images" if like.is_image else like
        raise InputError(f"{sheet.path} is a table, but the inputs must be {wanted}")
    names = [str(i) for i in range(like.shape[0] + 1)]
    label = names[0 if reading.label is not None and sheet.find(reading.label) == 0 else -1]
    return Schema(names, False, label, {name: None for name in names if name != label})


def _locate(
    sheet: Sheet, schema: Schema, reading: ReadOptions, growing: bool
) -> tuple[list[int], int | None]:
    """Where this sheet has the schema's inputs, and its label if that is to be read."""
    if sheet.header and schema.header:
        renamed = growing and not str(reading.label).lstrip("-").isdecimal()
        own = reading.label is not None and (renamed or sheet.named([str(schema.label)]) == [None])
        wanted = [*schema.inputs, *([str(schema.label)] * (reading.labelled and not own))]
        found = dict(zip(wanted, sheet.named(wanted), strict=True))
        if lacking := [name for name, place in found.items() if place is None]:
            raise InputError(f"{sheet.path} lacks the training data's column {lacking[0]!r}")
        label = sheet.find(reading.label or 0) if own else found.get(str(schema.label))
        places = [found[name] or 0 for name in schema.inputs]
        if reading.labelled and label in places:
            raise InputError(f"{sheet.path}, {sheet.title(label or 0)} is an input, not the label")
        return places, label if reading.labelled else None

    unlabelled = [name for name in schema.names if name != schema.label]
    orders = [schema.names] + [unlabelled, list(schema.inputs)] * (not reading.labelled)
    if not (order := next((o for o in orders if len(o) == len(sheet.names)), None)):
        raise InputError(
            f"{sheet.path} has {len(sheet.names)} columns, but the training data has "
            f"{len(schema.names)} with its label"
        )
    position = {name: i for i, name in enumerate(order)}
    label = position[str(schema.label)] if reading.labelled else None
    return [position[name] for name in schema.inputs], label


def _encode(
    sheet: Sheet, schema: Schema, reading: ReadOptions, expected: Expected, notes: Any
) -> Iterator[np.ndarray]:
    places, label = _locate(sheet, schema, reading, expected.growing)
    task = None if reading.task_column is None else sheet.find(reading.task_column)
    unknown, spellings, classes, y, tasks = {}, {}, {}, [], []
    id_places = [sheet.find(name) for name in reading.id_columns or ()]
    notes["id_columns"] = [sheet.names[place] for place in id_places]
    others = sorted(set(range(len(sheet.names))) - {*places, label})
    for block in sheet.blocks(_texts(schema, places, label, task, *id_places)):
        if reading.id_columns is not None:
            notes.setdefault("ids", []).extend(row_ids.ids_in(sheet, block, id_places))
            notes.setdefault("extras", []).extend(row_ids.hashes_in(sheet, block, others))
        if schema.text_column() is None:
            yield encode_block(sheet, block, schema, places, unknown)
        else:
            notes.setdefault("sentences", []).extend(_sentences(sheet, block, *places))
            yield np.zeros((len(block), 0), np.float32)
        if task is not None:
            codes, cells = distinct(block, task)
            tasks += np.array([word(cell, literal=True) for cell in cells])[codes].tolist()
        if label is not None:
            codes, cells = distinct(block, label)
            if "" in cells and reading.id_columns is None:
                row = (np.array(cells)[codes] == "").argmax()
                raise InputError(f"{sheet.where(block.index[row], label)}: there is no label")
            spellings |= (names := {cell: label_of(cell, schema.literal_cells) for cell in cells})
            y += np.array([classes.setdefault(names[c], len(classes)) for c in cells])[
                codes
            ].tolist()
            limits.require_few_classes(f"{sheet.path}, {sheet.title(label)}", len(classes))
    if label is not None:
        _check_labels(sheet, label, list(classes), y, reading, expected.form is None)
    merged = [
        (c, n) for c, n in spellings.items() if c != n and n in spellings and numerals.is_number(c)
    ]
    notes["notes"] += [
        f"{WARNING}the labels {c!r} and {n!r} count as one class." for c, n in merged[:3]
    ]
    notes["notes"] += [
        f"{WARNING}the label {c!r} counts as a class."
        for c in classes
        if c in numerals.MISSING and c not in ("", "-")
    ]
    notes["notes"] += [*unknown.values(), *sheet.notes]
    notes |= {"schema": schema._asdict(), "classes": list(classes), "y": y, "tasks": tasks}


def _sentences(sheet: Sheet, block: Any, place: int) -> list[str]:
    if (nested := block.iloc[:, place].map(is_nested).to_numpy(object) == 1).any():
        where = sheet.where(block.index[nested.argmax()], place)
        raise InputError(f"{where}: it holds nested values, and not a sentence")
    codes, cells = distinct(block, place)
    return [cells[code] for code in codes]


def _check_labels(
    sheet: Sheet, label: int, classes: list[str], y: list[int], how: ReadOptions, is_first: bool
) -> None:
    where, counts = f"{sheet.path}, {sheet.title(label)}", np.bincount(y)
    numeric = [name for name in classes if numerals.is_number(name)]
    absent = [name for name in classes if name and name in numerals.MISSING]
    if absent and numeric and len(absent) + len(numeric) == len(set(classes) - {""}):
        row = y.index(classes.index(absent[0])) + 1
        raise InputError(f"{where}: example {row} has {absent[0]!r} in place of a label")
    if len(numeric) > 10 and (fractions := [n for n in numeric if "." in n or "," in n]):
        raise InputError(
            f"{where}: it holds measurements such as {fractions[0]}, not classes; name the label "
            "column with --label"
        )
    if len(classes) > 10 and np.median(counts) <= 2 and how.label is None and is_first:
        raise InputError(
            f"{where}: it has {len(classes):,} different values in {len(y):,} rows, which is "
            "unlike classes; name the label column with --label, even if it is this one"
        )
    only_in_first_row = (
        counts[0] == 1 and np.median(counts) > 5 and not numerals.is_number(classes[0] or "0")
    )
    if only_in_first_row and not sheet.header and how.header is None and is_first:
        raise InputError(
            f"{where}: only the first row has the label {classes[0]!r}, so it could be a header; "
            "give --header or --no-header"
        )
