"""The tables of what goes past the paper."""

from functools import partial

import numpy as np

from ccgjax.metrics import standard_error
from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import accuracy_text
from experiments.pages.cells import cell, difference, measured, stored


def number(key, form):
    return lambda record: "" if record[key] is None else form.format(record[key])


def methods(name, setting, baseline=None):
    layout, column = stored(name), f"cifar100, {setting}"
    columns = {
        "accuracy": accuracy_text,
        **({"difference from ER": difference} if baseline else {}),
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


def harder_streams():
    layout, ours = stored("harder-streams"), "deepccg"
    rivals = {
        "deepccg-reservoir": "one reservoir",
        "balanced.py:by_class": "a reservoir for each class",
    }
    header, rows = ["stream", "selection"], []
    for name in rivals.values():
        header += [name, "selection minus reservoir"]
    for column in layout.columns:
        row = [column.partition("(")[2].rstrip(")") or "clean", cell(layout, ours, column)]
        for rival in rivals:
            row += [cell(layout, rival, column), cell(layout, ours, column, difference, rival)]
        rows.append(row)
    return markdown_table(header, rows)


def ablation():
    results = measured("ablation")["results"]
    rows = [
        [change if head == "posterior" else f"predicting from the {head} alone"]
        + [f"{100 * accuracy:.1f}" for accuracy in scores.values()]
        for change, heads in results.items()
        for head, scores in heads.items()
    ]
    return markdown_table(["", "task-incremental", "class-incremental"], rows)


def gigaflops(row):
    count = measured("operations")["results"].get(row)
    return f"{count / 1e9:.1f}" if count else ""


def with_costs(name, *more_rows):
    layout = stored(name)
    columns = {
        "accuracy": accuracy_text,
        "calibration error": number("calibration_error", "{:.1%}"),
        "training": number("seconds", "{:.0f} s"),
        "tuned": lambda record: record["tuned"],
    }
    rows = [
        [
            row.partition(" (")[0],
            gigaflops(f"{name}: {row}"),
            *(cell(layout, row, column, text, None) for text in columns.values()),
        ]
        for row, column in layout.cells
    ]
    return markdown_table(["method", "GFLOP a step", *columns], [*rows, *more_rows])


def large():
    published = "mkd as published"
    return with_costs("large", [published, gigaflops(published), "45.2", "", "", ""])


def posterior():
    rows = [[name, f"{100 * a:.1f}"] for name, a in measured("posterior")["results"].items()]
    return markdown_table(["predicting from", "accuracy"], rows)


def fine_tuning():
    layout, (column,) = stored("fine-tuning"), stored("fine-tuning").columns
    settings = {row: layout.label(row, column).settings for row in layout.rows}
    found = {(s["backbone"], s.get("backbone_pace")): row for row, s in settings.items()}
    paces = {"slow": "er, slow pace", "same": "er, same pace", None: "frozen, with lda"}
    rows = [
        [backbone, *(cell(layout, found[backbone, pace], column, baseline=None) for pace in paces)]
        for backbone in dict.fromkeys(backbone for backbone, _ in found)
    ]
    return markdown_table(["backbone", *paces.values()], rows)


def fashion():
    def side(result):
        each, seconds = 100 * np.array(result["accuracy"]), np.median(result["seconds"])
        return f"{each.mean():.1f} ± {standard_error(each.tolist()):.1f} in {seconds:.1f} s"

    results = measured("fashion")["results"]
    rows = [
        [*pair.split(), *(side(results[f"{pair} {name}"]) for name in ("ccgjax", "avalanche"))]
        for pair in dict.fromkeys(label.rpartition(" ")[0] for label in results)
    ]
    return markdown_table(["setting", "method", "ccgjax", "Avalanche 0.6.0"], rows)


TABLES = {
    "fashion": fashion,
    "disjoint": partial(methods, "plus", "disjoint", "er"),
    "class_incremental": partial(methods, "plus", "class-incremental", "er"),
    "frozen": partial(methods, "frozen", "class-incremental"),
    "vit": partial(methods, "vit", "class-incremental"),
    "harder_streams": harder_streams,
    "ablation": ablation,
    "large": large,
    "replay": partial(with_costs, "replay"),
    "posterior": posterior,
    "fine_tuning": fine_tuning,
}
