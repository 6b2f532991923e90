"""The tables of what goes past the paper."""

from functools import partial

import numpy as np

from ccgjax.metrics import standard_error
from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import estimate_text
from experiments.pages.cells import cell, difference, extras, measured, oldest_and_newest, stored

ENDS = ["oldest task", "newest task"]


def number(key, form):
    return lambda record: "" if record[key] is None else form.format(record[key])


def methods(name, setting, baseline=None):
    layout, column = stored(name), f"cifar100, {setting}"
    columns = {
        **({"difference from ER": difference} if baseline else {}),
        "log loss": number("log_loss", "{:.2f}"),
        "calibration error": number("calibration_error", "{:.1%}"),
        "training": number("seconds", "{:.0f} s"),
        "tuned": lambda record: record["tuned"],
    }
    rows = [
        [
            row,
            cell(layout, row, column),
            *(oldest_and_newest(layout, row, column) if baseline else ()),
            *(cell(layout, row, column, text, baseline) for text in columns.values()),
        ]
        for row in layout.rows
        if (row, column) in layout.cells
    ]
    return markdown_table(["method", "accuracy", *(ENDS if baseline else ()), *columns], rows)


def er_ace():
    layout, authors = stored("er-ace"), {"er": "13.9", "er-ace --unseen-classes compete": "18.6"}
    rows = [
        [
            row,
            cell(layout, row, column),
            *oldest_and_newest(layout, row, column),
            cell(layout, row, column, difference),
            cell(layout, row, column, lambda record: record["tuned"]),
            authors.get(row, ""),
        ]
        for row, column in layout.cells
    ]
    header = ["method", "accuracy", *ENDS, "difference from ER", "tuned", "the authors'"]
    return markdown_table(header, rows)


def si_blurry():
    def a_auc(record):
        return estimate_text(record, "a_auc", "a_auc_seeds") or "not run"

    layout = stored("si-blurry")
    rows = [[at[0], cell(layout, *at, a_auc), cell(layout, *at)] for at in layout.cells]
    published = {"SinglePrompt": (85.58, 87.53), "MISA": (80.55, 80.98), "MVP": (68.10, 62.59)}
    rows += [[f"{m} as published", *(f"{a:.2f}" for a in both)] for m, both in published.items()]
    return markdown_table(["method", "A_AUC", "last accuracy"], rows)


def tiny_imagenet():
    layout = stored("tiny-imagenet")
    rows = [
        [
            f"deepccg-plus --preset large, {layout.label(*at).settings['tasks']} tasks",
            cell(layout, *at),
            *oldest_and_newest(layout, *at),
        ]
        for at in layout.cells
    ]
    return markdown_table(
        ["method", "accuracy", *ENDS],
        [*rows, ["OTC as published, probably in 100 tasks", "31.6", "", ""]],
    )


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
        "calibration error": number("calibration_error", "{:.1%}"),
        "training": number("seconds", "{:.0f} s"),
        "tuned": lambda record: record["tuned"],
    }
    rows = [
        [
            row.partition(" (")[0],
            extras(layout, row, column),
            gigaflops(f"{name}: {row}"),
            cell(layout, row, column),
            *oldest_and_newest(layout, row, column),
            *(cell(layout, row, column, text, None) for text in columns.values()),
        ]
        for row, column in layout.cells
    ]
    header = ["method", "with", "GFLOP a step", "accuracy", *ENDS, *columns]
    return markdown_table(header, [*rows, *more_rows])


def large():
    published = "mkd as published"
    return with_costs("large", [published, "", gigaflops(published), "45.2", *[""] * 5])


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
    "er_ace": er_ace,
    "si_blurry": si_blurry,
    "tiny_imagenet": tiny_imagenet,
    "posterior": posterior,
    "fine_tuning": fine_tuning,
}
