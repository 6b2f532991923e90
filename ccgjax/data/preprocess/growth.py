"""A schema after a later table that is about to be learnt. Every earlier input keeps its place."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.dataset import listed
from ccgjax.data.preprocess.column_types import ColumnType, is_free_text
from ccgjax.data.preprocess.columns import distinct_categories, numbered, speller
from ccgjax.data.preprocess.inference import categories_in
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet
from ccgjax.data.schema import Schema

_FEW_CATEGORIES = 20


def flagged(sheet: Sheet, schema: Schema, names: Sequence[str | int]) -> set[int]:
    """The columns that a flag names. One that the first table had may be gone by now."""
    places = zip(schema.names, sheet.named(schema.names), strict=True)
    gone = {name.casefold() for name, place in places if place is None and sheet.header}
    return {sheet.find(name) for name in names if str(name).casefold() not in gone}


def require_same_columns(
    sheet: Sheet,
    schema: Schema,
    reading: ReadOptions,
    places: Sequence[int],
    kinds: Mapping[int, ColumnType],
) -> None:
    """Refuses a flag that would do nothing, and a column that would be dropped in silence."""
    flags = reading.ignore, reading.categorical, reading.keep
    ignored, asked, kept = (flagged(sheet, schema, names) for names in flags)
    ignored |= set() if reading.task_column is None else {sheet.find(reading.task_column)}
    inputs = dict(zip(places, schema.inputs, strict=True))
    known = set(sheet.named(schema.names) if sheet.header and schema.header else kinds)

    def problem(i: int) -> str | None:
        if i not in inputs:
            if i in kept or i in asked - ignored:
                return f"is in {'--keep' if i in kept else '--categorical'}, but is no input"
            useful = not kinds[i].drop_reason and kinds[i].rule != {"unseen": True}
            return (
                "is new, so it is no input; --ignore it"
                if useful and i not in known | ignored
                else None
            )
        rule = schema.rules.get(inputs[i], {})
        if i in ignored:
            return "is to be left out, but the model has learnt from it"
        if i in asked and schema.inputs[inputs[i]] is None and not rule.get("unseen"):
            return "is in --categorical, but the model has learnt it as numbers"
        if i in kept and any(isinstance(code, float) for code in rule.get("missing", ())):
            return "is in --keep, but the model has learnt its codes as missing"
        return None

    for i in kinds:
        if found := problem(i):
            raise InputError(
                f"{sheet.path}, {sheet.title(i)} {found}. Only starting afresh can change that"
            )


def with_new_rules(schema: Schema, kinds: Mapping[str, ColumnType]) -> Schema:
    """Adds a table's new codes, and the type of any column that has been empty until now."""
    inputs, rules, room = dict(schema.inputs), dict(schema.rules), dict(schema.room)
    for name, kind in kinds.items():
        if kind.drop_reason or inputs[name] is not None or schema.literal_cells:
            continue
        if (rule := rules.get(name, {})).get("sentences"):
            continue
        if rule.get("unseen") and kind.rule is None:
            inputs[name], room[name], rules[name] = [], 1, {}
        elif rule.get("unseen") and kind.rule is not None and "length" not in kind.rule:
            rules[name] = kind.rule
        elif kind.rule and "missing" in kind.rule and rule.get("missing") != []:
            rules[name] = rule.copy()
            missing = [*rule.get("missing", []), *kind.rule["missing"]]
            rules[name]["missing"] = list(dict.fromkeys(missing))
    return schema._replace(inputs=inputs, room=room, rules={n: r for n, r in rules.items() if r})


def with_new_categories(
    sheet: Sheet, schema: Schema, places: Sequence[int], texts: Collection[int] = ()
) -> Schema:
    """Adds new categories. They fill a column's room, then get inputs, and at last are hashed."""
    inputs, room, later = dict(schema.inputs), dict(schema.room), list(schema.later)
    coded = {i: name for name, i in zip(inputs, places, strict=True) if inputs[name] is not None}
    found = categories_in(sheet, list(coded), {*texts, *coded}, math.inf, schema.literal_cells)
    for place, name in coded.items():
        own, known = inputs[name] or [], schema.categories(name)
        spellings = numbered(own).keys() | known
        spelled, kept = speller(known), set(distinct_categories(found[place]))
        new = [each for each in found[place] if each in kept and spelled(each) not in spellings]
        # A first table of a few rows could not show that the column is free text.
        if len(known) < _FEW_CATEGORIES <= len(new) and is_free_text(found[place]):
            continue
        free = max((width := room.get(name, len(own))) - len(own), 0)
        limit = max(limits.CATEGORIES - len(known), free)
        later += [[name, category] for category in new[free:limit]]
        inputs[name] = own + new[:free] + new[limit:]
        room |= {name: width} if new[limit:] else {}
    return schema._replace(inputs=inputs, room=room, later=later)


def changes(before: Schema, after: Schema) -> Iterator[str]:
    """Yields a note for each column that has gained something."""
    for name in after.inputs:
        known = set(before.categories(name))
        if new := [category for category in after.categories(name) if category not in known]:
            yield f"Column {name!r} has the new categories {listed(new)}."
        codes = after.rules.get(name, {}).get("missing")
        if codes and codes != before.rules.get(name, {}).get("missing"):
            yield f"In column {name!r}, these count as missing: {listed(codes)}."
