"""From a table's columns to inputs. Files and DataFrames, runs and estimators all come here."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data.readers.tables import numerals, times
from ccgjax.data.readers.tables.cells import Sheet, distinct, is_numeric, vector, word
from ccgjax.data.schema import Rule, Schema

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
    starts, dtypes = np.cumsum([0, *schema.widths()]), list(block.dtypes)
    x, plain = np.zeros((len(block), schema.width()), np.float32, order="F"), []
    for i, ((name, categories), place) in enumerate(
        zip(schema.inputs.items(), places, strict=True)
    ):
        own, rule = slice(starts[i], starts[i + 1]), schema.rules.get(name, {})
        if rule.get("sentences"):
            continue
        if categories is None and not rule and is_numeric(dtypes[place]):
            plain.append(i)
        elif categories is None:
            values = _numbers(sheet, block, place, rule).reshape(len(block), -1)
            x[:, own] = _checked(sheet, block, [place] * values.shape[1], values, rule)
        else:
            codes, cells = distinct(block, place)
            index, spelled = numbered(categories), speller(schema.categories(name))
            words = [spelled(word(cell, schema.literal_cells)) for cell in cells]
            later = {new: starts[-1] + n for n, (c, new) in enumerate(schema.later) if c == name}
            numbers, blank = [index.get(w) for w in words], schema.blank_is_missing
            points = _points(numbers, own.stop - own.start, np.nan if blank else 0)
            slots = np.array([later.get(w, -1) for w in words])
            points[slots >= 0] = 0
            x[:, own] = points[codes]
            x[rows := np.flatnonzero(slots[codes] >= 0), slots[codes[rows]]] = 1
            strange = np.array([w not in index and w not in later and w != "" for w in words])
            if i not in unknown and strange[codes[row := strange[codes].argmax()]]:
                where = f"{sheet.where(block.index[row], place)}: {cells[codes[row]]!r}"
                unknown[i] = f"{where} is not in the training data, so it counts as empty."
    wanted = [places[i] for i in plain]  # all at once, so that width costs little
    values = block.iloc[:, wanted].to_numpy(float, na_value=np.nan)
    x[:, starts[plain]] = _checked(sheet, block, wanted, values, {})
    return x


def category_points(schema: Schema, name: str) -> np.ndarray:
    """The inputs for each of a column's categories and then for none: its own, then the later."""
    cells = pd.DataFrame({name: [*schema.categories(name), None]}, dtype=object)
    sheet = Sheet(Path(), [name], True, lambda _: iter([cells]))
    return encode_block(sheet, cells, schema._replace(inputs={name: schema.inputs[name]}), [0], {})


def distinct_categories(found: Iterable[str]) -> list[str]:
    """Sorts categories. Of those that differ only in letter case, it keeps the first."""
    return sorted(
        {_folded(category): category for category in sorted(found, reverse=True)}.values()
    )


def speller(categories: Sequence[str]) -> Callable[[str], str]:
    """Returns a function that spells a cell as the known category is, whatever its letter case."""
    exact, folded = set(categories), {_folded(each): each for each in reversed(categories)}
    return lambda cell: cell if cell in exact else folded.get(_folded(cell), cell)


def spellings_of(categories: list[str]) -> dict[str, int]:
    """Returns each category's index under every spelling that is read as it, and in folded case."""
    folded = {_folded(each): index for index, each in reversed(list(enumerate(categories)))}
    return folded | numbered(categories)


def _folded(category: str) -> str:
    return category.casefold() if len(category) > 1 else category  # a and A may well be two codes


def numbered(categories: list[str]) -> dict[str, int]:
    """Each source spells a boolean in its own way."""
    index = {category: number for number, category in enumerate(categories)}
    if not all(category.lower() in _BOOLEANS for category in categories):
        return index
    return {other: n for c, n in index.items() for other in _BOOLEANS[c.lower()]} | index


def _numbers(sheet: Sheet, block: Any, place: int, rule: Rule) -> np.ndarray:
    """Reads a column by its rule, and gives infinity for a cell that does not follow it."""
    column, missing = block.iloc[:, place], rule.get("missing", [])
    if rule.get("unseen"):
        return np.full(len(block), np.nan)
    if length := rule.get("length"):
        values = np.full((len(block), length), np.nan)
        for row, cell in zip(np.flatnonzero(column.notna()), column.dropna(), strict=True):
            found = vector(cell)
            values[row] = found if found is not None and len(found) == length else np.inf
        return values
    if "day_first" in rule:
        codes, cells = distinct(block, place)
        shown = times.day_first(cells)
        found = times.seconds(cells, rule["day_first"] if shown is None else shown)
        found[np.isnan(found) & [not numerals.ABSENT.fullmatch(cell) for cell in cells]] = np.inf
        return found[codes] - rule.get("offset", 0)
    sheet = sheet._replace(grouped=sheet.grouped or rule.get("decimal") == sheet.decimal[0])
    values = sheet.numbers(column, rule.get("unit", ""), missing)
    # As float32, since a file may hold 999.9 in either precision.
    with np.errstate(over="ignore"):
        codes = np.array([code for code in missing if not isinstance(code, str)], np.float32)
        coded = np.isin(values.astype(np.float32), codes)
    return np.where(coded, np.nan, values - rule.get("offset", 0))


def _checked(sheet: Sheet, block: Any, places: list[int], values: np.ndarray, rule: Rule) -> Any:
    if not (odd := np.abs(values) > np.finfo(np.float32).max).any():
        return values
    row, i = np.argwhere(odd)[0]
    cell = str(block.iat[row, places[i]]).strip()
    amount, mend = numerals.AMOUNT.fullmatch(cell), "Correct it, or --ignore the column"
    if "length" in rule:
        problem = f"is not a vector of {rule.get('length')} finite numbers. {mend}"
    elif "day_first" in rule:
        problem = (
            "is not a date that has one reading. Write it as 2024-01-31, or --ignore the column"
        )
    elif amount and numerals.AMBIGUOUS.fullmatch(digits := amount["digits"]) and not sheet.grouped:
        mark, other = (digits[-4], ".,".replace(digits[-4], ""))
        problem = (
            f"could be {digits.replace(',', '.')} or {digits.replace(mark, '')}. Give "
            f"--decimal {mark} for the first, or --decimal {other} for the second"
        )
    else:
        problem = (
            f"is not a plain finite number like 1234{sheet.decimal[0]}5{rule.get('unit', '')}. "
            "Correct it, give --decimal, or name the column in --ignore or --categorical"
        )
    raise InputError(f"{sheet.where(block.index[row], places[i])}: {cell[:60]!r} {problem}")


def _points(numbers: list[int | None], width: int, blank: float) -> np.ndarray:
    """Categories past a column's width are hashed."""
    points = np.zeros((len(numbers), width), np.float32)
    for point, number in zip(points, numbers, strict=True):
        if number is None:
            point[:] = blank
        elif number < width:
            point[number] = 1
        else:
            point[:] = np.random.default_rng(number).random(width)
    return points
