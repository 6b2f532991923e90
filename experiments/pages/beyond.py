"""The tables of what goes past the paper."""

import json
from functools import partial

from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import accuracy_text
from experiments.common import RESULTS
from experiments.pages.cells import cell, difference, stored


def number(key, form):
    return lambda record: "" if record[key] is None else form.format(record[key])


def methods(name, setting, baseline=None):
    layout, column = stored("beyond", name), f"cifar100, {setting}"
    columns = {
        "accuracy": accuracy_text,
        **({f"less {baseline}": difference} if baseline else {}),
        "log loss": number("log_loss", "{:.2f}"),
        "calibration error": number("calibration_error", "{:.1%}"),
        "training": number("seconds", "{:.0f} s"),
        "tuned": lambda record: record["tuned"],
    }
    rows = [
        [row, *(cell(layout, row, column, text, baseline) for text in columns.values())]
        for row in layout.rows
        if (row, column) in layout.cells
    ]
    return markdown_table(["method", *columns], rows)


def hardships():
    layout, ours = stored("beyond", "hardships"), "deepccg"
    rivals = {"deepccg-reservoir": "one reservoir", "balanced.py:by_class": "a reservoir a class"}
    header, rows = ["stream", "selection"], []
    for name in rivals.values():
        header += [name, "selection less that"]
    for column in layout.columns:
        row = [column.partition("(")[2].rstrip(")") or "clean", cell(layout, ours, column)]
        for rival in rivals:
            row += [cell(layout, rival, column), cell(layout, ours, column, difference, rival)]
        rows.append(row)
    return markdown_table(header, rows)


def ablation():
    results = json.loads((RESULTS / "ablation.json").read_text("utf-8"))["results"]
    rows = [
        [change if head == "posterior" else f"predicting from the {head} alone"]
        + [f"{100 * accuracy:.1f}" for accuracy in scores.values()]
        for change, heads in results.items()
        for head, scores in heads.items()
    ]
    return markdown_table(["", "with task labels", "without"], rows)


TABLES = {
    "disjoint": partial(methods, "plus", "disjoint", "er"),
    "class_incremental": partial(methods, "plus", "class-incremental", "er"),
    "frozen": partial(methods, "frozen", "class-incremental"),
    "hardships": hardships,
    "ablation": ablation,
}
