"""Stored rows of tables, encoded again as if no others had ever been read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data import limits
from ccgjax.data.copies import number_hashes
from ccgjax.data.forms import InputForm
from ccgjax.data.preprocess.columns import category_points, distinct_categories, speller
from ccgjax.data.schema import Schema

_OF_A_KIND = (
    "unit",
    "length",
    "unseen",
    "offset",
    "sentences",
)  # another offset would round otherwise


def recoded(tables: Sequence[tuple[InputForm, np.ndarray]]) -> tuple[InputForm, np.ndarray]:
    """Encodes all their rows in the first one's form, with only the categories that occur."""
    (form, _), *_ = tables
    for other, _ in tables:
        if _kinds(other) != _kinds(form):
            odd = sorted({name for name, *_ in _kinds(other) ^ _kinds(form)})
            raise InputError(f"the models do not read the same columns alike: {odd[0]} differs")
    if (schema := form.schema) is None:
        return form, np.concatenate([x for _, x in tables])

    decoded = [_columns(x, other.schema or schema) for other, x in tables]
    columns = {name: np.concatenate([each[name] for each in decoded]) for name in schema.inputs}
    coded = {name for name, categories in schema.inputs.items() if categories is not None}
    found = {name: distinct_categories(set(columns[name]) - {""}) for name in coded}
    room = {
        name: min(schema.room.get(name, limits.CATEGORIES), limits.CATEGORIES)
        for name in coded
        if len(found[name]) > limits.CATEGORIES
    }
    schema = schema._replace(inputs=schema.inputs | found, room=room, later=[])

    def encoded(name: str) -> np.ndarray:
        if name not in coded:
            return columns[name]
        index = {category: i for i, category in enumerate([*found[name], ""])}
        codes, cells = pd.factorize(columns[name])
        spelled = speller(found[name])
        return category_points(schema, name)[[index[spelled(cell)] for cell in cells]][codes]

    x = np.hstack([encoded(name) for name in schema.inputs], dtype=np.float32)
    return form.with_schema(schema), x


def _kinds(form: InputForm) -> set[tuple[Any, ...]]:
    if (schema := form.schema) is None:
        return {("their number", form.shape, form.texts)}
    rules = {name: schema.rules.get(name, {}) for name in schema.inputs}
    return {
        (repr(name), schema.inputs[name] is None, "day_first" in rule, *map(rule.get, _OF_A_KIND))
        for name, rule in rules.items()
    }


def _columns(x: np.ndarray, schema: Schema) -> dict[str, np.ndarray]:
    """Decodes each column's numbers, or the names of its categories, with "" for none."""
    *own, later = np.split(x, np.cumsum(schema.widths()), axis=1)
    found = {}
    for (name, categories), inputs in zip(schema.inputs.items(), own, strict=True):
        if categories is None:
            found[name] = inputs
            continue
        points = category_points(schema, name)
        rows = np.hstack([inputs, later * points[:, inputs.shape[1] :].any(0)])
        names = dict(
            zip(number_hashes(points).tolist(), [*schema.categories(name), ""], strict=True)
        )
        found[name] = np.array([names.get(key, "") for key in number_hashes(rows).tolist()], object)
    return found
