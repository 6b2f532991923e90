"""What `ccgjax inspect` prints: how some data was read."""

import numpy as np
from tabulate import tabulate

from ccgjax.common.files import printable
from ccgjax.data import Dataset
from ccgjax.data.dataset import listed
from ccgjax.data.lazy import mapped
from ccgjax.data.notes import WARNING
from ccgjax.data.records import columns_of
from ccgjax.data.schema import Schema
from ccgjax.model.encoding import fitted_scaler, wild_note

_MOST_LINES = 60


def describe_data(data: Dataset) -> str:
    splits = {"training": data.train, data.test_kind: data.test}
    sizes = " and ".join(f"{len(split.y):,} {name}" for name, split in splits.items())
    counts = [np.bincount(split.y, minlength=len(data.classes)) for split in splits.values()]
    sections = [
        f"{sizes} examples of {data.form}, in {len(data.classes):,} classes.",
        _table(["class", *splits], list(zip(data.classes, *counts, strict=True))),
    ]
    notes = list(data.notes)
    for name, count in zip(splits, counts, strict=True):
        if (
            absent := [c for c, n in zip(data.classes, count, strict=True) if not n]
            if count.any()
            else []
        ):
            notes.append(f"{WARNING}the classes {listed(absent)} have no {name} examples.")
    if data.form.columns:
        sections.append(_columns(data, notes))
    return "\n\n".join([*sections, "\n".join(notes)]).rstrip()


def _columns(data: Dataset, notes: list[str]) -> str:
    low, high = np.full((2, data.form.columns), np.nan)
    train, missing = data.train, 0
    if data.form.is_text:
        train = train._replace(source=mapped(columns_of, train.source))
    for x in (piece.inputs() for piece in train.pieces()):
        low, high = np.fmin(low, np.fmin.reduce(x)), np.fmax(high, np.fmax.reduce(x))
        missing += np.isnan(x).sum(0)
    names = data.form.input_names()
    schema = data.schema or Schema(names, False, None, dict.fromkeys(names))
    rows, constant, start = [], [], 0
    for name, width in zip(schema.inputs, schema.widths(), strict=True):
        own, rule = slice(start, start := start + width), schema.rules.get(name, {})
        if rule.get("sentences"):
            rows.append((name, "text", "", ""))
            continue
        if schema.inputs[name] is not None:
            kinds = schema.categories(name)
            rows.append((name, f"{len(kinds):,} categories", listed(kinds)[:60], ""))
            continue
        least, most = np.fmin.reduce(low[own]), np.fmax.reduce(high[own])
        kind = "seconds" if "day_first" in rule else "vector" if "length" in rule else "number"
        values = f"{least:g} to {most:g}" + (
            f", plus {rule['offset']!r}" if "offset" in rule else ""
        )
        rows.append((name, kind, values, f"{np.ravel(missing)[own].max():,}"))
        constant += [name] * (not least < most)
    if constant:
        notes.append(f"{WARNING}the columns {listed(constant)} never vary in training.")
    notes += wild_note(data.form, fitted_scaler(data.form, train, "robust"))
    return _table(["column", "kind", "values", "missing"], rows)


def _table(headers: list[str], rows: list[tuple[object, ...]]) -> str:
    more = len(rows) - _MOST_LINES
    shown = [list(map(printable, row)) for row in rows[:_MOST_LINES]]
    return tabulate(shown, headers, disable_numparse=True) + f"\nand {more:,} more" * (more > 0)
