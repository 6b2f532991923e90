"""A pass over a table that decides which column is the label, and what each input is."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.forms import WARNING, Reading, Schema, look_alikes
from ccgjax.data.readers.cell_values import GROUPED, Sheet, distinct, word

LABEL_NAMES = ("label", "labels", "class", "target", "category")
_DATE = r"[0-9]+[-/.][0-9]+[-/.][0-9]+.*|[0-9]+:[0-9]+.*"
# Amounts with signs or separators, dates, times and infinities: nobody means them as categories.
_NEARLY = re.compile(
    r"[-+−(]?[$€£¥]?\s?[-+−]?[0-9][0-9.,'’\s]*[%$€£¥)-]?|[-+]?[0-9.]+[eE][-+]?[0-9]+"
    rf"|{_DATE}|[-+]?(?i:inf|infinity)"
)
# A few of these may be categories, as "36 months" is, but many are measurements.
_MEASURED = re.compile(
    r"[-+]?\d+([.,]\d+\s?|\s)[^\d\s]\D{0,7}\d?|\d+(k?g|[ckm]?m|lbs?)"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}.*"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4}.*"
)


def survey(
    sheet: Sheet, reading: Reading, notes: list[str], most_categories: float = limits.CATEGORIES
) -> tuple[Schema, int]:
    """The schema, and the number of rows."""
    if reading.labelled and len(sheet.names) < 2:
        raise InputError(f"{sheet.path} has one column; name what separates them with --delimiter")
    label: Any = label_column(sheet, reading) if reading.labelled else None
    ignored, text = ({*map(sheet.find, names)} for names in (reading.ignore, reading.categorical))
    ignored |= set() if reading.task_column is None else {sheet.find(reading.task_column)}
    notes += [f"The label is {sheet.title(label)}."] if reading.labelled else []
    if sheet.names[0] in ("", "Unnamed: 0") and label != 0:
        ignored.add(0)
        notes.append("The first column has no name, so it was left out as an index.")
    inputs = [i for i in range(len(sheet.names)) if i != label and i not in ignored]
    asked, text = set(text), text | {*sheet.declared[0]}
    others, length = [i for i in inputs if i not in text], 0

    lead, first_odd = np.zeros(len(others), int), {}  # of numbers, and near ones, over words
    for block in sheet.blocks({label, *text}):
        length, values = length + len(block), sheet.numbers(block, others)
        lead += (~np.isnan(values)).sum(0)
        for i in np.flatnonzero((odd := np.isinf(values)).any(0)):
            codes, cells = distinct(block, others[i])
            lead[i] -= (
                2 * np.array([not _NEARLY.fullmatch(c) for c in cells])[codes[odd[:, i]]].sum()
            )
            row = odd[:, i].argmax()
            first_odd.setdefault(i, (block.index[row], cells[codes[row]]))
    for i, (row, cell) in first_odd.items():
        if lead[i] >= 0:
            raise not_a_number(sheet, others[i], row, cell, ", or name it in --categorical")
    text |= {others[i] for i in first_odd}

    kinds = _categories(
        sheet, [i for i in inputs if i in text], label, asked, notes, most_categories
    )
    if not (inputs := [i for i in inputs if i in kinds or i not in text]):
        raise InputError(f"{sheet.path} has no column left to learn from")
    name = sheet.names[label] if reading.labelled else None
    if name is not None and reading.label is None and name.lower() not in LABEL_NAMES:
        named = [i for i in inputs if sheet.names[i].lower() in LABEL_NAMES]
        for i in (named or [0] * (list(kinds) == [0] and not sheet.header))[:1]:
            notes.append(f"{WARNING}{sheet.title(i)} looks like the label; --label chooses it.")
    by_name = {sheet.names[i]: kinds.get(i) for i in inputs}
    return Schema(sheet.names, sheet.header, name, by_name), length


def label_column(sheet: Sheet, reading: Reading) -> int:
    declared: Sequence[Any] = (
        sheet.declared[1] if reading.label is None else [sheet.find(reading.label)]
    )
    if len(declared) > 1:
        options = " and ".join(map(sheet.title, declared))
        raise InputError(f"in {sheet.path}, {options} are all labels; choose one with --label")
    return declared[0] if declared else len(sheet.names) - 1


def not_a_number(sheet: Sheet, column: int, index: int, cell: str, other: str = "") -> InputError:
    if re.fullmatch(_DATE, cell) and not GROUPED.fullmatch(cell):
        return InputError(
            f"{sheet.where(index, column)}: {cell!r} looks like a date or a time. Make it a plain "
            f"number, or --ignore the column{other}"
        )
    return InputError(
        f"{sheet.where(index, column)}: {cell!r} is not a plain finite number like "
        f"1234{sheet.decimal[0]}5. Correct it, give --decimal, or --ignore the column{other}"
    )


def _categories(
    sheet: Sheet, text: list[int], label: int, asked: set[int], notes: list[str], most: float
) -> dict[int, list[str]]:
    found, rows = {i: set[str]() for i in text}, dict.fromkeys(text, 0)
    for block in sheet.blocks({label, *text}) if text else ():
        for i in (i for i in text if len(found[i]) <= most):
            found[i].update(filter(None, map(word, distinct(block, i)[1])))
            rows[i] += len(block)
    for i in text:
        where, count = f"{sheet.path}, {sheet.title(i)}", len(seen := found[i])
        measured = sorted(filter(_MEASURED.fullmatch, seen)) if i not in asked else []
        if len(measured) > max(12, count / 2):
            raise InputError(
                f"{where}: it holds amounts or dates such as {measured[0]!r}. Make them plain "
                "numbers, or name the column in --ignore or --categorical"
            )
        if count >= max(0.9 * rows[i], 20) and i not in asked:
            notes.append(f"Left out as an identifier, as its cells differ: {sheet.title(i)}.")
            del found[i]
        elif count > most:
            raise InputError(
                f"{where}: there are over {limits.CATEGORIES:,} different texts, too many for "
                "categories; leave it out with --ignore"
            )
        else:
            notes += [
                f"{WARNING}in {sheet.title(i)}, {p} count as two categories."
                for p in look_alikes(sorted(seen))
            ]
    if found:
        notes.append(f"Read as categories: {', '.join(map(sheet.title, found))}.")
    return {i: sorted(seen) for i, seen in found.items()}
