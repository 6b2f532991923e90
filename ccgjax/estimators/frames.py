"""A DataFrame's text and categorical columns, through the encoder that reads files too."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.preprocess import growth
from ccgjax.data.preprocess.column_types import column_types
from ccgjax.data.preprocess.columns import encode_block
from ccgjax.data.preprocess.inference import infer_schema, sample_of
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, frame_sheet
from ccgjax.data.readers.tables.dialects import with_decimal_mark
from ccgjax.data.schema import Schema

_FEW_ROWS, _LEAST_ROOM, _HASHED_ROOM = 100, 8, 64


def schema_of(
    table: Any, labels: Any = None, keep: Sequence[str] = (), *, more_to_come: bool
) -> Schema | None:
    """None if it is all plain numbers. With `more_to_come`, categories get room for new ones."""
    if not isinstance(table, pd.DataFrame) or not table.size:
        return None
    names = list(map(str, table.columns if table.columns.is_unique else range(table.shape[1])))
    declared = {
        name: len(kind.categories)
        for name, kind in zip(names, table.dtypes, strict=True)
        if isinstance(kind, pd.CategoricalDtype)
    }
    reading, notes = ReadOptions(categorical=list(declared), keep=keep, labelled=False), []
    classes = np.ravel(labels) if np.size(labels) == len(table) else None
    with _in_a_frames_terms():
        schema, _, _ = infer_schema(_sheet(table, names), reading, notes, math.inf, classes)
    for note in notes:
        if note.startswith("Left out") or "as missing" in note:
            warnings.warn(note.replace("--keep", "The parameter keep"), stacklevel=4)
    as_they_are = list(schema.inputs) == names and not any(
        r.get("missing") or "offset" in r for r in schema.rules.values()
    )
    if as_they_are and all(kind.kind in "iuf" for kind in table.dtypes):
        return None

    def room(name: str, found: int) -> int:
        spare = declared.get(name, _LEAST_ROOM if len(table) < _FEW_ROWS else 2)
        wanted = max(found, min(spare, _HASHED_ROOM), 2) if more_to_come else max(found, 1)
        return wanted if found <= limits.CATEGORIES else _HASHED_ROOM

    coded = {name: kinds for name, kinds in schema.inputs.items() if kinds is not None}
    return schema._replace(room={name: room(name, len(kinds)) for name, kinds in coded.items()})


def encoded(table: Any, schema: Schema, *, learning: bool) -> tuple[np.ndarray, Schema]:
    """Its columns go by position. While `learning`, new categories join the schema and widen it."""
    position = {name: i for i, name in enumerate(schema.names)}
    places = [position[name] for name in schema.inputs]
    with _in_a_frames_terms():
        sheet = _sheet(table, schema.names)
        # A call may be one row, so only a column that has been empty is worth a survey.
        if learning and (unseen := [n for n, rule in schema.rules.items() if rule.get("unseen")]):
            kinds = column_types(sheet, sample_of(sheet, (), None), None, (), ())
            schema = growth.with_new_rules(schema, {name: kinds[position[name]] for name in unseen})
        schema = growth.with_new_categories(sheet, schema, places) if learning else schema
        (block,) = sheet.blocks(())
        return encode_block(sheet, block, schema, places, {}), schema


def _sheet(table: Any, names: list[str]) -> Sheet:
    return with_decimal_mark(
        frame_sheet(pd.DataFrame(table).set_axis(names, axis=1)), ReadOptions()
    )


@contextlib.contextmanager
def _in_a_frames_terms() -> Iterator[None]:
    """The reader's advice names flags."""
    try:
        yield
    except InputError as error:
        cause, flags, _ = re.sub(r"\. [A-Z][^.]*--", "--", str(error)).partition("--")
        advice = ". Correct it, drop the column, or give it the dtype 'category'"
        raise InputError(cause + advice * bool(flags)) from None
