"""From a table's cells to inputs and labels: one pass infers its schema, and one encodes it."""

import collections
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached, replayed
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.lazy import Source
from ccgjax.data.part import Part
from ccgjax.data.preprocess import growth, row_ids
from ccgjax.data.preprocess.column_types import column_types
from ccgjax.data.preprocess.columns import encode_block
from ccgjax.data.preprocess.inference import infer_schema, sample_of, time_direction
from ccgjax.data.preprocess.label_column import LabelColumn
from ccgjax.data.preprocess.spare_columns import without_spare_columns
from ccgjax.data.preprocess.totals import without_totals
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, distinct, is_nested, word
from ccgjax.data.readers.tables.dialects import with_decimal_mark
from ccgjax.data.records import as_records
from ccgjax.data.schema import Schema
from ccgjax.data.sentences import as_rows


def read_table(
    files: Sequence[Path], opener: Callable[[], Sheet], reading: ReadOptions, expected: Expected
) -> Part:
    """Encodes the table that is in these files, or takes it from the cache."""

    def decode() -> Decoding:
        sheet, notes = cleaned(opener(), reading, expected)
        sheet = sheet._replace(blocks=replayed(sheet.blocks))
        how = _leaving_out_ids(sheet, reading, expected)
        schema, length, direction = _schema_for(sheet, how, expected, notes)
        limits.require_few_columns(sheet.path, schema.width())
        found = {"notes": notes, "direction": direction}  # and all else but the numbers
        blocks = _encode(sheet, schema, reading, expected, found)
        return Decoding((schema.width(),), np.float32, length, blocks, found)

    x, found = cached(files[0].name, (files[0].resolve(), reading, expected), files, decode)
    y, schema = np.array(found["y"], np.int32), Schema(**found["schema"])
    part = Part(_with_texts(x, found["texts"]), found["classes"], y, schema, found["notes"])
    part = part._replace(tasks=found["tasks"] or None, time_direction=found["direction"])
    if reading.id_columns is not None:
        ids = np.array(found["ids"], object) if reading.id_columns else None
        part = part._replace(
            ids=ids, id_columns=found["id_columns"], extras=np.array(found["extras"], np.uint64)
        )
        part = part.without_unlabelled(files[0])
    return part.without_blanks(files[0]) if part.form.is_text and reading.labelled else part


def cleaned(sheet: Sheet, reading: ReadOptions, expected: Expected) -> tuple[Sheet, list[str]]:
    """Drops the rows and columns that are no part of the table. A pass over it adds the notes."""
    notes: list[str] = []
    sheet = without_spare_columns(with_decimal_mark(sheet, reading), reading, expected, notes)
    if repeats := [n for n, count in collections.Counter(sheet.names).items() if count > 1]:
        raise InputError(f"{sheet.path} has two columns called {repeats[0]!r}")
    return sheet if reading.literal_cells else without_totals(sheet, notes), notes


def encode_sheet(sheet: Sheet, like: InputForm) -> tuple[Any, list[str]]:
    """Encodes a table in memory, whose columns are found by name. Also returns any notes."""
    found: Any = {"notes": []}
    reading = ReadOptions(labelled=False)
    sheet = with_decimal_mark(sheet, reading)
    schema = like.schema or _schema_for(sheet, reading, Expected(like), [])[0]
    (x,) = _encode(sheet, schema, reading, Expected(like), found)
    return _with_texts(x, found["texts"]), found["notes"]


def _with_texts(x: Source, texts: Sequence[Sequence[str]]) -> Source:
    if not texts:
        return x
    return as_records(np.stack([as_rows(column) for column in texts], 1), x[np.arange(len(x))])


def _leaving_out_ids(sheet: Sheet, reading: ReadOptions, expected: Expected) -> ReadOptions:
    """An id's column is no input, unless --keep names it or the model has learnt from it."""
    inputs = expected.schema.inputs if expected.schema else ()
    kept = {*sheet.named([*inputs]), *(sheet.find(name) for name in reading.keep if not inputs)}
    ids = [name for name in reading.id_columns or () if sheet.find(name) not in kept]
    return reading._replace(ignore=[*reading.ignore, *ids])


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
    if growing and like.schema and (like.columns or not like.is_text):
        growth.require_same_columns(sheet, schema, reading, places, kinds)
        own = {name: kinds[i] for name, i in zip(schema.inputs, places, strict=True) if i in kinds}
        schema = growth.with_new_categories(
            sheet, growth.with_new_rules(schema, own), places, texts
        )
        notes += growth.changes(like.schema, schema)
    return schema, sample.length, time_direction(kinds)


def _with_text_column(sheet: Sheet, schema: Schema, column: str | int) -> Schema:
    """A later table may have its sentences under another name."""
    if len(own := schema.text_columns()) != 1:
        what = "several texts" if own else "no text"
        raise InputError(f"the model has learnt from {what}, so it takes no --text-column")
    if not (sheet.header and schema.header):
        return schema
    new = {own[0]: sheet.names[sheet.find(column)]}
    inputs = {new.get(name, name): categories for name, categories in schema.inputs.items()}
    rules = {new.get(name, name): rule for name, rule in schema.rules.items()}
    return schema._replace(inputs=inputs, rules=rules)


def _texts(schema: Schema, places: Sequence[int], *others: int | None) -> set[int]:
    """Returns the columns whose cells must stay as they are written."""
    texts, pairs = schema.text_columns(), zip(places, schema.inputs.items(), strict=True)
    worded = [i for i, (name, categories) in pairs if categories is not None or name in texts]
    return {i for i in (*worded, *others) if i is not None}


def _plain_schema(sheet: Sheet, reading: ReadOptions, like: InputForm) -> Schema:
    """Makes the schema of a table that follows an array: its numbers, and perhaps a label."""
    if len(like.shape) != 1:
        wanted = "images" if like.is_image else like
        raise InputError(f"{sheet.path} is a table, but the inputs must be {wanted}")
    names = [str(i) for i in range(like.shape[0] + 1)]
    label = names[0 if reading.label is not None and sheet.find(reading.label) == 0 else -1]
    return Schema(names, False, label, {name: None for name in names if name != label})


def _locate(
    sheet: Sheet, schema: Schema, reading: ReadOptions, growing: bool
) -> tuple[list[int], int | None]:
    """Finds the schema's inputs in this sheet, and its label if that is to be read."""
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
    sheet: Sheet, schema: Schema, reading: ReadOptions, expected: Expected, found: Any
) -> Iterator[np.ndarray]:
    """Yields the rows' numbers in blocks, and puts all else that it reads into `found`."""
    places, label = _locate(sheet, schema, reading, expected.growing)
    task = None if reading.task_column is None else sheet.find(reading.task_column)
    id_places = [sheet.find(name) for name in reading.id_columns or ()]
    others = sorted(set(range(len(sheet.names))) - {*places, label})
    place_of = dict(zip(schema.inputs, places, strict=True))
    texts: dict[int, list[str]] = {place_of[name]: [] for name in schema.text_columns()}
    labels, unknown = LabelColumn(sheet, label, reading, schema.literal_cells), {}
    found |= {"ids": [], "extras": [], "tasks": []}
    for block in sheet.blocks(_texts(schema, places, label, task, *id_places)):
        if reading.id_columns is not None:
            found["ids"] += row_ids.ids_in(sheet, block, id_places)
            found["extras"] += row_ids.hashes_in(sheet, block, others)
        for place, column in texts.items():
            column += _sentences(sheet, block, place)
        yield encode_block(sheet, block, schema, places, unknown)
        if task is not None:
            codes, cells = distinct(block, task)
            found["tasks"] += np.array([word(c, literal=True) for c in cells])[codes].tolist()
        labels.read(block)
    found["notes"] += [*labels.checked(expected.form is None), *unknown.values(), *sheet.notes]
    found |= {"schema": schema._asdict(), "classes": list(labels.classes), "y": labels.y}
    found |= {"texts": list(texts.values()), "id_columns": [sheet.names[i] for i in id_places]}


def _sentences(sheet: Sheet, block: Any, place: int) -> list[str]:
    if (nested := block.iloc[:, place].map(is_nested).to_numpy(object) == 1).any():
        where = sheet.where(block.index[nested.argmax()], place)
        raise InputError(f"{where}: it holds nested values, and not a sentence")
    codes, cells = distinct(block, place)
    return [cells[code] for code in codes]
