"""A DataFrame's text and categorical columns, through the encoder that reads files too."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.forms import Reading, Schema
from ccgjax.data.readers.cell_values import Sheet
from ccgjax.data.readers.columns import encode_block, with_new_categories
from ccgjax.data.readers.parquet import frame_sheet
from ccgjax.data.readers.survey import survey

_FEW_ROWS, _LEAST_ROOM, _MOST_ROOM = 100, 8, 64


def schema_of(table: Any, *, more_to_come: bool) -> Schema | None:
    """None if it is all numbers. With `more_to_come`, categories get room as a stream needs it."""
    if not isinstance(table, pd.DataFrame) or all(t.kind in "iuf" for t in table.dtypes):
        return None
    names = list(map(str, table.columns if table.columns.is_unique else range(table.shape[1])))
    declared = {
        name: len(kind.categories)
        for name, kind in zip(names, table.dtypes, strict=True)
        if isinstance(kind, pd.CategoricalDtype)
    }
    reading, notes = Reading(categorical=list(declared), labelled=False), []
    with _in_a_frames_terms():
        schema, _ = survey(_sheet(table, names), reading, notes, most_categories=math.inf)
    for note in notes:
        if "left out" in note.lower():
            warnings.warn(note, stacklevel=4)

    def room(name: str, found: int) -> int:
        if not more_to_come:
            return max(found, 1) if found <= limits.CATEGORIES else _MOST_ROOM
        spare = declared.get(name, _LEAST_ROOM if len(table) < _FEW_ROWS else 2)
        return min(max(found, spare, 2), _MOST_ROOM)

    coded = {name: kinds for name, kinds in schema.inputs.items() if kinds is not None}
    return schema._replace(room={name: room(name, len(kinds)) for name, kinds in coded.items()})


def encoded(table: Any, schema: Schema, *, learning: bool) -> tuple[np.ndarray, Schema]:
    """Its columns go by position. While `learning`, new categories join the schema."""
    numbers = [name for name, kinds in schema.inputs.items() if kinds is None]
    with _in_a_frames_terms():
        sheet = _sheet(pd.DataFrame(table), schema.names, numbers)
        schema = with_new_categories(sheet, schema) if learning else schema
        places = {name: schema.names.index(name) for name in schema.inputs}
        (block,) = sheet.blocks({places[name] for name in places if name not in numbers})
        return encode_block(sheet, block, schema, list(places.values()), {}), schema


def _sheet(table: pd.DataFrame, names: list[str], numbers: Any = ()) -> Sheet:
    table = table.set_axis(names, axis=1)
    # Arrow would refuse some, such as a column of mixed types.
    kinds = {name: "string" for name in names if table[name].dtype.kind not in "biuf"}
    kinds |= {name: "Float64" for name in numbers if table[name].dtype.kind == "b"}
    return frame_sheet(table.astype(kinds))


@contextlib.contextmanager
def _in_a_frames_terms() -> Iterator[None]:
    """The reader's advice names flags."""
    try:
        yield
    except InputError as error:
        cause, flags, _ = re.sub(r"\. [A-Z][^.]*--", "--", str(error)).partition("--")
        advice = ". Correct it, drop the column, or give it the dtype 'category'"
        raise InputError(cause + advice * bool(flags)) from None
