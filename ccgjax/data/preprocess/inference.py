"""A pass over a table that decides which column is the label, and what each input is."""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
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
from ccgjax.data.preprocess.columns import distinct_categories
from ccgjax.data.preprocess.text_columns import holds_sentences, text_columns, worded_columns
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import (
    LABEL_NAMES,
    Sheet,
    distinct,
    is_nested,
    label_column,
    word,
)
from ccgjax.data.readers.tables.numerals import is_number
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
    """Returns the table's schema, its number of rows, and the direction of time in it.

    A table that has no column of labels may be given its rows' `classes`. With `only_text`, the
    schema has one column of text and no other input.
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
    if is_default := reading.labelled and reading.label is None and not sheet.declared[1]:
        label, last = _label_beside_text(sheet, sample, chosen, ignored), label
        sample = sample if label == last else sample_of(sheet, {label, *asked}, label)
    notes += [f"The label is {sheet.title(label)}."] if reading.labelled else []
    if classes is not None:
        sample = sample._replace(labels=pd.factorize(classes)[0][sample.rows.index])
    kinds = column_types(sheet, sample, label, asked, kept)
    offered = {i: kind for i, kind in kinds.items() if i not in ignored}
    free = {i: kind for i, kind in offered.items() if i not in asked}
    if chosen is not None:
        texts = [_chosen_text(sheet, chosen, label, offered)]
    elif only_text:
        texts = [_only_text(sheet, sample, free)]
    else:
        texts = text_columns(sheet, sample, free, kept) if reading.labelled else []
    others = {i: kind for i, kind in offered.items() if i not in texts}
    if texts and label is not None:
        notes.append(f"Read as sentences: {', '.join(map(sheet.title, texts))}.")
    if chosen is not None or only_text:  # which is then learnt alone, but for what is asked for
        others = {i: kind for i, kind in others.items() if i in asked | kept}
    inputs = _usable(sheet, others, notes, beside_text=bool(texts))

    coded = [i for i in inputs if kinds[i].rule is None]
    found = categories_in(sheet, coded, {label, *coded} - {None}, most_categories)
    for i in coded:
        if len(found[i]) > most_categories:
            raise InputError(
                f"{sheet.path}, {sheet.title(i)}: there are over {limits.CATEGORIES:,} different "
                "texts, too many for categories; leave it out with --ignore"
            )
    categories = {i: distinct_categories(found[i]) for i in coded}
    for i in coded:
        for pair in look_alikes(categories[i]):
            notes.append(f"{WARNING}in {sheet.title(i)}, {pair} count as two categories.")
    if coded:
        notes.append(f"Read as categories: {', '.join(map(sheet.title, coded))}.")
    notes += rule_notes(sheet, {i: kinds[i] for i in inputs})

    name = None if label is None else sheet.names[label]
    if is_default and label is not None:
        _require_no_rival(sheet, sample, label, inputs, coded, beside_text=bool(texts))
    columns = {sheet.names[i]: categories.get(i) for i in sorted([*inputs, *texts])}
    rules: Any = {sheet.names[i]: kinds[i].rule for i in inputs if kinds[i].rule}
    rules |= {sheet.names[i]: {"sentences": True} for i in texts}
    schema = Schema(sheet.names, sheet.header, name, columns, rules=rules)
    return schema, sample.length, time_direction(kinds)


def sample_of(sheet: Sheet, texts: Collection[int], label: int | None) -> Sample:
    """Samples a table, in the same way however it is cut into blocks."""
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
    if (
        label is not None
        and rows.dtypes.iloc[label].kind == "O"
        and rows.iloc[:, label].map(is_nested).any()
    ):
        raise InputError(
            f"{sheet.path}, {sheet.title(label)} holds lists or other nested values, "
            "but an example "
            "takes one label. If the labels are in another column, name it with --label"
        )
    return Sample(rows, length, None if label is None else distinct(rows, label)[0])


def categories_in(
    sheet: Sheet, columns: Sequence[int], texts: Collection[int], most: float, literal: bool = False
) -> dict[int, collections.Counter[str]]:
    """Counts each column's categories, in the order that they come, until it has over `most`."""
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
    """Chooses the last column, unless that has sentences and another is plainly the label."""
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


def _require_no_rival(
    sheet: Sheet,
    sample: Sample,
    label: int,
    inputs: Sequence[int],
    coded: Sequence[int],
    *,
    beside_text: bool,
) -> None:
    """Refuses a label that was taken by default, if an input could as well be the one meant."""
    usual_names = _TEXT_LABEL_NAMES if beside_text else LABEL_NAMES
    if sheet.header:
        named = [i for i in (label, *inputs) if sheet.names[i].lower() in usual_names]
        rivals = [] if label in named else named
    else:  # as in files that start each row of numbers with its class
        has_numbers = all(is_number(cell) for cell in distinct(sample.rows, label)[1] if cell)
        rivals = coded if list(coded) == [0] and has_numbers else []
    if rivals:
        raise InputError(
            f"in {sheet.path}, the label could be {sheet.title(rivals[0])} or "
            f"{sheet.title(label)}; name the one that you mean with --label"
        )


def _chosen_text(sheet: Sheet, text: int, label: int | None, offered: Collection[int]) -> int:
    if text not in offered:
        why = "the label; name another with --label" if text == label else "left out"
        raise InputError(f"{sheet.title(text)} is the --text-column, but it is also {why}")
    return text


def _only_text(sheet: Sheet, sample: Sample, kinds: Mapping[int, ColumnType]) -> int:
    """Finds the text for a model that has learnt sentences alone, and knows no column's name."""
    found = text_columns(sheet, sample, kinds, ()) or worded_columns(sheet, kinds)
    if not found:
        raise InputError(f"the model reads text, but {sheet.path} has no column of sentences")
    if len(found) > 1:
        raise InputError(
            f"the model reads one text, but {sheet.path} has "
            f"{' and '.join(map(sheet.title, found))}"
            ". Choose one with --text-column, or give a file of that alone"
        )
    return found[0]


def _usable(
    sheet: Sheet, kinds: Mapping[int, ColumnType], notes: list[str], *, beside_text: bool
) -> list[int]:
    """Returns the columns that there is no reason to drop, or failing any, the least doubtful."""
    if beside_text:  # an empty column would only keep the model from taking plain sentences
        empty = ColumnType(None, "empty")
        kinds = {i: empty if kind.rule == {"unseen": True} else kind for i, kind in kinds.items()}
    reasons = {""} if beside_text else {kind.drop_reason for kind in kinds.values()}
    if (least := next((d for d in ("", SPACED, TIME, NAMED) if d in reasons), None)) is None:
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
