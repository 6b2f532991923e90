"""A pass over a table that decides which column is the label, and what each input is."""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.dataset import listed
from ccgjax.data.notes import WARNING, look_alikes
from ccgjax.data.preprocess.column_types import (
    NAMED,
    SPACED,
    TIME,
    ColumnType,
    Sample,
    column_types,
)
from ccgjax.data.preprocess.text_columns import holds_sentences, text_column
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import (
    LABEL_NAMES,
    Sheet,
    distinct,
    is_nested,
    label_column,
    word,
)
from ccgjax.data.schema import Schema

_TEXT_LABEL_NAMES = (*LABEL_NAMES, "intent", "sentiment", "topic")
_SAMPLE_CELLS, _SAMPLE_ROWS = 2**20, 20_000


def infer_schema(
    sheet: Sheet,
    reading: ReadOptions,
    notes: list[str],
    most_categories: float = limits.CATEGORIES,
    classes: Any = None,
    *,
    only_text: bool = False,
) -> tuple[Schema, int, int]:
    """The schema, the number of rows, and the direction of time.

    A table that has no column of labels may be given its rows' `classes`.
    """
    if reading.labelled and len(sheet.names) < 2:
        raise InputError(f"{sheet.path} has one column; name what separates them with --delimiter")
    label: Any = label_column(sheet, reading) if reading.labelled else None
    flags = reading.ignore, reading.categorical, reading.keep
    ignored, asked, kept = ({*map(sheet.find, names)} for names in flags)
    ignored |= set() if reading.task_column is None else {sheet.find(reading.task_column)}
    if both := ignored & kept:
        raise InputError(f"{sheet.title(min(both))} is in --keep, but it is also left out")
    chosen = None if reading.text_column is None else sheet.find(reading.text_column)

    sample = sample_of(sheet, {label, *asked} - {None}, label)
    if reading.labelled and reading.label is None and not sheet.declared[1]:
        label, last = _label_beside_text(sheet, sample, chosen, ignored), label
        sample = sample if label == last else sample_of(sheet, {label, *asked}, label)
    notes += [f"The label is {sheet.title(label)}."] if reading.labelled else []
    if classes is not None:
        sample = sample._replace(labels=pd.factorize(classes)[0][sample.rows.index])
    kinds = column_types(sheet, sample, label, asked, kept)
    offered = {i: kind for i, kind in kinds.items() if i not in ignored}
    if chosen is None and (reading.labelled or only_text):
        # --keep asks for a column as it is, which is no wish to have sentences as categories.
        wanted = asked | {i for i in kept if i in kinds and not holds_sentences(sample, i)}
        chosen = text_column(sheet, sample, offered, wanted, notes, must=only_text)
    if chosen is not None:
        schema = _text_schema(sheet, reading, chosen, label, offered, notes)
        return schema, sample.length, time_direction(kinds)
    inputs = _trusted(sheet, offered, notes)
    text = [i for i in inputs if kinds[i].rule is None]
    found = categories_in(sheet, text, {label, *text} - {None}, most_categories)
    for i in text:
        if len(found[i]) > most_categories:
            raise InputError(
                f"{sheet.path}, {sheet.title(i)}: there are over {limits.CATEGORIES:,} different "
                "texts, too many for categories; leave it out with --ignore"
            )
        pairs = look_alikes(sorted(found[i]))
        notes += [f"{WARNING}in {sheet.title(i)}, {p} count as two categories." for p in pairs]
    notes += [f"Read as categories: {', '.join(map(sheet.title, text))}."] * bool(text)
    notes += rule_notes(sheet, {i: kinds[i] for i in inputs})

    name = sheet.names[label] if reading.labelled else None
    if name is not None and reading.label is None and name.lower() not in LABEL_NAMES:
        named = [i for i in inputs if sheet.names[i].lower() in LABEL_NAMES]
        for i in (named or [0] * (text == [0] and not sheet.header))[:1]:
            notes.append(f"{WARNING}{sheet.title(i)} looks like the label; --label chooses it.")
    columns = {sheet.names[i]: sorted(found[i]) if i in found else None for i in inputs}
    rules = {sheet.names[i]: rule for i in inputs if (rule := kinds[i].rule)}
    schema = Schema(sheet.names, sheet.header, name, columns, rules=rules)
    return schema, sample.length, time_direction(kinds)


def sample_of(sheet: Sheet, texts: Collection[int], label: int | None) -> Sample:
    """The same rows however the table is cut into blocks, with the first cell of each column."""
    most = min(max(_SAMPLE_CELLS // len(sheet.names), 256), _SAMPLE_ROWS)
    rows: Any = None
    chances, length, share = np.zeros(0), 0, 1.0
    seen = np.zeros(len(sheet.names), bool)
    for block in sheet.blocks(texts):
        # By the golden ratio, which spreads evenly, and follows no cycle that the rows may have.
        draws = np.arange(length, length := length + len(block)) * 0.6180339887498949 % 1
        filled = block.iloc[:, np.flatnonzero(~seen)].notna().to_numpy(bool)
        draws[filled.argmax(0)[filled.any(0)]] = 0
        seen[~seen] = filled.any(0)
        share /= 2 ** max(np.ceil(np.log2(share * length / most)), 0)
        rows, chances = (
            pd.concat([rows, block[draws < share]]),
            np.r_[chances, draws[draws < share]],
        )
        rows, chances = rows[chances < share], chances[chances < share]
    if rows is None:
        raise InputError(f"{sheet.path} has no rows below its header")
    if label is not None and is_nested(rows.iat[0, label]):
        raise InputError(f"{sheet.path}, {sheet.title(label)} holds no labels; name the --label")
    return Sample(rows, length, None if label is None else distinct(rows, label)[0])


def categories_in(
    sheet: Sheet, columns: Sequence[int], texts: Collection[int], most: float, literal: bool = False
) -> dict[int, collections.Counter[str]]:
    """Each column's, in the order that they come, until it has over `most`."""
    found = {i: collections.Counter[str]() for i in columns}
    for block in sheet.blocks(texts) if columns else ():
        for i in (i for i in columns if len(found[i]) <= most):
            codes, cells = distinct(block, i)
            for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
                found[i][word(cell, literal)] += count
            found[i].pop("", None)
    return found


def time_direction(kinds: Mapping[int, ColumnType]) -> int:
    return next((kind.direction for kind in kinds.values() if kind.direction), 0)


def rule_notes(sheet: Sheet, kinds: Mapping[int, ColumnType]) -> Iterable[str]:
    for i, rule in ((i, kind.rule) for i, kind in kinds.items() if kind.rule):
        if missing := rule.get("missing"):
            way_out = " --keep takes codes as they are." * isinstance(missing[-1], float)
            yield f"In {sheet.title(i)}, these count as missing: {listed(missing)}.{way_out}"
        if "offset" in rule:
            yield f"{rule['offset']!r} is subtracted from {sheet.title(i)}, to keep its precision."


def _label_beside_text(
    sheet: Sheet, sample: Sample, text: int | None, ignored: Collection[int]
) -> int:
    """The last column, unless that has the sentences and another is plainly the label."""
    last = len(sheet.names) - 1
    if text != last and (
        sheet.names[last].lower() in LABEL_NAMES or not holds_sentences(sample, last)
    ):
        return last
    kinds = column_types(sheet, sample._replace(labels=None), last, (), ())
    others = [i for i, kind in kinds.items() if not (kind.drop_reason or i in ignored or i == text)]
    named = [i for i in others if sheet.names[i].lower() in _TEXT_LABEL_NAMES]
    repeating = [i for i in others if sample.rows.iloc[:, i].astype(str).duplicated().any()]
    return found[0] if len(found := named or repeating) == 1 else last


def _text_schema(
    sheet: Sheet,
    reading: ReadOptions,
    text: int,
    label: int | None,
    offered: Collection[int],
    notes: list[str],
) -> Schema:
    if text not in offered:
        why = "the label; name another with --label" if text == label else "left out"
        raise InputError(f"{sheet.title(text)} is the --text-column, but it is also {why}")
    if both := {*map(sheet.find, [*reading.keep, *reading.categorical])} & {*offered} - {text}:
        raise InputError(f"{sheet.title(min(both))} cannot be an input beside sentences")
    others = [i for i in offered if i != text]
    if label is not None:
        notes.append(f"Read as sentences: {sheet.title(text)}.")
    if label is not None and others:
        way_out = " --text-column chooses another." * (reading.text_column is None)
        titles = ", ".join(map(sheet.title, others))
        notes.append(f"Left out, as sentences are learnt alone: {titles}.{way_out}")
        if reading.label is None and sheet.names[label].lower() not in _TEXT_LABEL_NAMES:
            for i in [i for i in others if sheet.names[i].lower() in _TEXT_LABEL_NAMES][:1]:
                notes.append(f"{WARNING}{sheet.title(i)} looks like the label; --label chooses it.")
    name, target = sheet.names[text], None if label is None else sheet.names[label]
    rules: Any = {name: {"sentences": True}}
    return Schema(sheet.names, sheet.header, target, {name: None}, rules=rules)


def _trusted(sheet: Sheet, kinds: Mapping[int, ColumnType], notes: list[str]) -> list[int]:
    """The columns to learn from: those beyond doubt, or failing any, the least doubtful."""
    doubts = {kind.drop_reason for kind in kinds.values()}
    if (least := next((d for d in ("", SPACED, TIME, NAMED) if d in doubts), None)) is None:
        raise InputError(
            f"{sheet.path} has no column left to learn from. Name one in --keep, or as the "
            "--text-column"
        )
    inputs = [i for i, kind in kinds.items() if kind.drop_reason == least]
    for i in sorted(kinds.keys() - inputs):
        notes.append(f"Left out as {kinds[i].drop_reason}: {sheet.title(i)}. --keep keeps it.")
    for i in inputs:
        if kinds[i].problem:
            where = f"{sheet.path}, {sheet.title(i)}"
            raise InputError(f"{where}: {kinds[i].problem}. Correct it, or --ignore the column")
        if least:
            notes.append(
                f"For want of other inputs, {sheet.title(i)} stays. It looks like {least}."
            )
    return inputs
