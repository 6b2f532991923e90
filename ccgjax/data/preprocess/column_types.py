"""What a column is, going by its name and a sample of its cells."""

import collections
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ccgjax.data.preprocess.sentinels import codes_in, could_have_codes
from ccgjax.data.readers.tables import numerals, times
from ccgjax.data.readers.tables.cells import Sheet, distinct, is_nested, is_numeric, vector
from ccgjax.data.readers.tables.numerals import ABSENT, AMOUNT, BOOLEANS, DURATION, GROUPED, MISSING
from ccgjax.data.schema import Rule

# Why a column is left out.
SPACED = "an identifier, as it holds evenly spaced whole numbers"
NAMED = "an identifier, by its name"
TIME = "a date or a time"
CODES = "codes among numbers"
TEXT = "free text or an identifier, as its cells differ"
_WORDS = re.compile(r"[A-Z]?[^\WA-Z\d_]+|[A-Z]+(?![a-z])|\d+")
# These are matched against a name's words, in lower case.
_IDENTIFIER = re.compile(
    r"(.* )?(id|g?u?uid)|id .*|index|idx|rownames?|unnamed 0|s ?no|s[lr] no"
    r"|(row|record|serial|sample|case|patient|subject|customer|user|order) ?"
    r"(id|idx|no|nr|num|number)|row index"
)
_TIMELY = re.compile(r".*(time|date|epoch|unix|created|updated).*|(.* )?(ts?|at|when)")
_DATED = re.compile(r"(.* )?(date|datetime|timestamp)( of .*)?")
_SIZED = re.compile(r".*(hz|freq|byte|size|revenue|sales|price|amount|population|count|value).*")
_MEASURED = re.compile(r"[.,\s]\d*\D+$|\d(k?g|[ckm]?m|lbs?)$")
_STAND_IN = re.compile(r"(?i)(?![-+]?inf)\D+")
_FEWEST_ROWS, _FEW_AMOUNTS, _FEW_LEVELS = 20, 12, 30
_EARLIEST_SERIAL = 20_000  # a day in 1954, as a spreadsheet numbers them


class Sample(NamedTuple):
    """Rows from all through a table, in their order.

    Attributes:
        length: that of the whole table.
        labels: a number for each row's class, if that is known.
    """

    rows: Any
    length: int
    labels: np.ndarray | None


class ColumnType(NamedTuple):
    """A verdict on a column.

    Attributes:
        rule: how it is read as numbers, or None if it holds categories.
        drop_reason: why it should be left out, if it should.
        direction: as `Part.time_direction`.
        problem: why it cannot be read.
    """

    rule: Rule | None
    drop_reason: str = ""
    direction: int = 0
    problem: str = ""


def column_types(
    sheet: Sheet, sample: Sample, label: int | None, asked: Collection[int], kept: Collection[int]
) -> dict[int, ColumnType]:
    """Judges every column but the label. Those `asked` for are categories, and the `kept` stay."""
    plain = _plain_columns(sample.rows)

    def kind(column: int) -> ColumnType:
        name = words_of(sheet.names[column])
        if column in asked:
            return ColumnType(None)
        if column == 0 and not sheet.names[0] and column not in kept:
            return ColumnType(None, TEXT)  # the index that pandas and R write
        if column in plain and not _IDENTIFIER.fullmatch(name):
            return ColumnType({})
        found = _kind(sheet, sample, column, name, kept=column in kept)
        return found._replace(drop_reason="") if column in kept else found

    return {column: kind(column) for column in range(len(sheet.names)) if column != label}


def words_of(name: str) -> str:
    """A column's name as words in lower case, with a space between them."""
    return " ".join(_WORDS.findall(name)).lower()


def _plain_columns(rows: Any) -> set[int]:
    """Finds the columns whose numbers need no closer look, all at once so that width is cheap."""
    numeric = np.flatnonzero([is_numeric(dtype) for dtype in rows.dtypes])
    x = np.sort(rows.iloc[:, numeric].to_numpy(float, na_value=np.nan), axis=0)
    low, high = x[0], np.fmax.reduce(x)
    counting = (x[1:] > x[:-1]).all(0) & (x == np.floor(x)).all(0)
    coded = np.array(list(map(could_have_codes, low.tolist(), high.tolist())), bool)
    modest = (high < _EARLIEST_SERIAL) & (high > low) & ~np.isclose(low, high, 1e-3, 0)
    return set(numeric[modest & ~counting & ~coded].tolist())


def _kind(sheet: Sheet, sample: Sample, column: int, name: str, *, kept: bool) -> ColumnType:
    cells, kind = sample.rows.iloc[:, column], ColumnType({})
    if not is_numeric(cells.dtype):
        kind = _of_text(sheet, sample.rows, column)
    if (rule := kind.rule) is None or kind.problem or "length" in rule:
        return kind._replace(
            drop_reason=kind.drop_reason or NAMED * bool(_IDENTIFIER.fullmatch(name))
        )

    if kind.drop_reason == TIME:
        codes, texts = distinct(sample.rows.iloc[:: 1 + len(cells) // 1000], column)
        values = times.seconds(texts, bool(rule.get("day_first")))[codes]
    else:
        # Whichever mark a number has, it is one. Encoding refuses those that are in doubt.
        lenient = sheet._replace(decimal=sheet.decimal + ".,", grouped=True)
        values = lenient.numbers(cells, rule.get("unit", ""))
        if not kept and (codes := codes_in(values, sample.labels)) is not None:
            rule["missing"] = [*rule.get("missing", []), *codes]
            values = np.where(np.isin(values, codes), np.nan, values)
    if not len(known := np.sort(values[np.isfinite(values)])):
        return (
            kind if kind.drop_reason or len(cells) < sample.length else ColumnType({"unseen": True})
        )
    doubt = kind.drop_reason or (
        "" if "unit" in rule else _drop_reason(name, values, known, sample.length)
    )
    tenth = len(known) // 10
    low, middle, high = known[[tenth, len(known) // 2, -1 - tenth]].tolist()
    if doubt == TIME or 0 < 2**14 * (high - low) < abs(middle):  # under 1,000 levels in float32
        rule["offset"] = middle
    return ColumnType(rule, doubt, times.direction(values) if doubt == TIME else 0)


def _drop_reason(name: str, values: np.ndarray, known: np.ndarray, length: int) -> str:
    """Says why to drop a column of numbers, if at all. Its `known` values are in order."""
    low, high, whole = known[0], known[-1], not (known % 1).any()
    many = len(known) >= _FEWEST_ROWS
    if whole and _IDENTIFIER.fullmatch(name):
        return NAMED
    if low > _EARLIEST_SERIAL and _DATED.fullmatch(name):  # or 20240131
        return TIME
    # Unix times from 1995 to 2039, in seconds or any of their usual fractions
    if any(0.8 * 10**e < low <= high < 2.2 * 10**e for e in (9, 12, 15, 18)):
        like_times = many and ((whole and high < 1.1 * low) or times.direction(values))
        if _TIMELY.fullmatch(name) or (like_times and not _SIZED.fullmatch(name)):
            return TIME
    if whole and many and len(known) == len(values) and high - low < 2**53:
        gaps = np.diff(known).astype(int)
        # Only a sample can fall short of the length, by the few rows that it lacks at the ends.
        if gaps.all() and 0.95 * length <= (high - low) / np.gcd.reduce(gaps) + 1 <= length:
            return SPACED
    return ""


def _of_text(sheet: Sheet, rows: Any, column: int) -> ColumnType:
    """Judges a column whose cells are not all plain numbers."""
    if is_nested(first := next(iter(rows.iloc[:, column].dropna()), None)):
        if (found := vector(first)) is not None:
            return ColumnType({"length": len(found)})
        return ColumnType({}, problem="it holds nested values that are not vectors of numbers")
    codes, texts = distinct(rows, column)
    counts = collections.Counter(np.array(texts, object)[codes].tolist())
    filled = {text: count for text, count in counts.items() if not ABSENT.fullmatch(text)}
    dates = sum(count for text, count in filled.items() if times.TIME.fullmatch(text))
    if dates > 0.9 * sum(filled.values()):
        return ColumnType({"day_first": times.day_first(texts)}, TIME)
    absent: Any = sorted(counts.keys() - filled.keys() - {*MISSING})
    rule: Rule = {"missing": absent} if absent else {}
    if all(text.lower() in BOOLEANS or DURATION.fullmatch(text) for text in filled):
        return ColumnType(rule)
    if column in sheet.declared[0]:
        return ColumnType(None)

    amounts = list(filter(None, map(AMOUNT.fullmatch, filled)))
    if len(units := _units(amounts, len(filled))) > 1:
        return ColumnType({}, problem=f"its amounts are in several units, such as {units[:2]}")
    if units:
        rule["unit"] = units[0]
    groups = filter(None, (GROUPED.fullmatch(amount["digits"]) for amount in amounts))
    if sheet.grouped and any(found[1] != sheet.decimal for found in groups):
        rule["decimal"] = sheet.decimal
    numbers = {a[0] for a in amounts if numerals.unit_of(a) in ("", *units)}
    return _among_words(filled, numbers, rule) or ColumnType(None, TEXT * is_free_text(filled))


def _units(amounts: list[re.Match[str]], texts: int) -> list[str]:
    """Finds the units of measurements. A few amounts may be categories, as "36 months" is."""
    units = sorted(set(filter(None, map(numerals.unit_of, amounts))))
    measured = [amount for amount in amounts if _MEASURED.search(amount[0])]
    fractions = len(amounts) == texts and len(units) == 1 and any("." in a[0] for a in amounts)
    if 2 * len(amounts) > texts and all(map(numerals.is_usual, units)):
        bare = units == ["%"] and any(re.fullmatch(r"[2-9]|[1-9]\d+", a[0]) for a in amounts)
        return units + ["no unit"] * bare
    return units if fractions or len(measured) > max(_FEW_AMOUNTS, texts / 2) else []


def _among_words(filled: Mapping[str, int], numbers: set[str], rule: Rule) -> ColumnType | None:
    """The kind of a column that has these numbers and perhaps some words, or None if it is text."""
    words = {text: count for text, count in filled.items() if text not in numbers}
    total, odd = sum(filled.values()), sum(words.values())
    whole = all(re.fullmatch(r"[<>≤≥= ]*-?\d+(\.0)?\+?", text) for text in numbers)
    bounded = whole and any(text[0] in "<>≤≥" or text[-1] == "+" for text in numbers)
    if len(filled) <= min(_FEW_LEVELS, max(total / 2, 6)) and (bounded or odd > 1):
        return None  # levels, such as 1 to 4 and 5+, or 2 to 10 and J
    coded = sum(bool(re.search(r"[A-Z].*\d{3}", text)) for text in words)
    if whole and 2 * len(numbers) > len(words) and 2 * coded > len(words):
        return ColumnType(None, CODES)
    stand_ins = [text for text, count in words.items() if count > 2 and _STAND_IN.fullmatch(text)]
    if 0 < len(stand_ins) == len(words) <= 3 and len(numbers) > _FEW_AMOUNTS:
        return ColumnType(rule | {"missing": [*rule.get("missing", []), *sorted(stand_ins)]})
    # A few words are slips, which encoding refuses by their line.
    return ColumnType(rule) if 2 * odd <= total else None


def is_free_text(counts: Mapping[str, int]) -> bool:
    """Nearly all its cells differ, or those that do are sentences."""
    once = [text for text, count in counts.items() if count == 1]
    sentences = sum(text.count(" ") >= 3 for text in once) >= max(10, len(counts) / 2)
    return sentences or len(counts) >= max(0.9 * sum(counts.values()), _FEWEST_ROWS)
