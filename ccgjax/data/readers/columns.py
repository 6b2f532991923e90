"""From a table's columns to inputs. Files and DataFrames, runs and estimators all come here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.data.forms import Schema
from ccgjax.data.readers.cell_values import Sheet, distinct, word
from ccgjax.data.readers.survey import not_a_number

_BOOLEANS = {"true": ("true", "True", "TRUE", "1"), "false": ("false", "False", "FALSE", "0")}


def encode_block(
    sheet: Sheet, block: Any, schema: Schema, places: Sequence[int], unknown: dict[int, str]
) -> np.ndarray:
    """Numbers become float32 with NaN where empty, and categories become one-hot.

    Args:
        sheet: the table.
        block: some of its rows, as a DataFrame.
        schema: what each input is.
        places: where the table has each of them.
        unknown: gains a note for each column that has a category which the schema lacks.
    """
    kinds, starts = list(schema.inputs.values()), np.cumsum([0, *schema.widths()])
    plain = [i for i, categories in enumerate(kinds) if categories is None]
    values = sheet.numbers(block, [places[i] for i in plain])
    if (odd := np.abs(values) > np.finfo(np.float32).max).any():
        row, i = np.argwhere(odd)[0]
        place = places[plain[i]]
        raise not_a_number(sheet, place, block.index[row], str(block.iat[row, place]).strip())
    x = np.zeros((len(block), starts[-1]), np.float32, order="F")
    x[:, starts[plain]] = values

    for i, categories in enumerate(kinds):
        if categories is None:
            continue
        codes, cells = distinct(block, places[i])
        index = _numbered(categories)
        numbers = [index.get(word(cell)) for cell in cells]
        points = _points(numbers, starts[i + 1] - starts[i], schema.blank_is_missing)
        x[:, starts[i] : starts[i + 1]] = points[codes]
        strange = np.array([n is None and bool(c) for n, c in zip(numbers, cells, strict=True)])
        if i not in unknown and strange[codes[row := strange[codes].argmax()]]:
            where = f"{sheet.where(block.index[row], places[i])}: {cells[codes[row]]!r}"
            unknown[i] = f"{where} is not in the training data, so it counts as empty."
    return x


def with_new_categories(sheet: Sheet, schema: Schema) -> Schema:
    """The schema after learning a table that has its columns. Its width stays as it is."""
    inputs = dict(schema.inputs)
    coded = {sheet.find(name): name for name, known in inputs.items() if known is not None}
    for block in sheet.blocks(coded):
        for place, name in coded.items():
            known, found = (
                _numbered(old := inputs[name] or []),
                map(word, distinct(block, place)[1]),
            )
            inputs[name] = [*old, *dict.fromkeys(new for new in found if new and new not in known)]
    widths = dict(zip(inputs, schema.widths(), strict=True))
    return schema._replace(inputs=inputs, room={name: widths[name] for name in coded.values()})


def _numbered(categories: list[str]) -> dict[str, int]:
    """Each source spells a boolean in its own way."""
    index = {category: number for number, category in enumerate(categories)}
    if not all(category.lower() in _BOOLEANS for category in categories):
        return index
    return {other: n for c, n in index.items() for other in _BOOLEANS[c.lower()]} | index


def _points(numbers: list[int | None], width: int, blank_is_missing: bool) -> np.ndarray:
    """A model cannot grow wider, so categories past its width are hashed."""
    points = np.zeros((len(numbers), width), np.float32)
    for point, number in zip(points, numbers, strict=True):
        if number is None:
            point[:] = np.nan if blank_is_missing else 0
        elif number < width:
            point[number] = 1
        else:
            point[:] = np.random.default_rng(number).random(width)
    return points
