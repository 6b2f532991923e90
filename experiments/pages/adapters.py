"""The tables of adapters on pretrained transformers."""

import statistics
from functools import partial
from pathlib import Path

from ccgjax.metrics import standard_error
from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import accuracy_text, estimate_text, record
from experiments.pages.cells import measured, stored

TITLES = {"a_auc": "A_AUC", "last": "last accuracy"}


def over_seeds(table, row, measure):
    results = measured(f"pretrained-{table}")["results"]
    found = [run[measure] for label, run in results.items() if label.partition("/")[0] == row]
    error = standard_error(found)
    return f"{statistics.fmean(found):.1f}" + ("" if error is None else f" ± {error:.1f}")


def rows_of(table):
    labels = measured(f"pretrained-{table}")["results"]
    return dict.fromkeys(label.partition("/")[0] for label in labels)


def small(table, *measures):
    lines = [[row, *(over_seeds(table, row, name) for name in measures)] for row in rows_of(table)]
    return markdown_table(["method", *(TITLES[name] for name in measures)], lines)


def epochs():
    lines = [
        [row, *(over_seeds(table, row, "last") for table in ("epochs", "pairs"))]
        for row in rows_of("epochs")
    ]
    return markdown_table(["method", "two tasks", "five tasks"], lines)


def released():
    lines = []
    for method in ("cosine-lda", "single-prompt", "adaptive-lda"):
        results = measured(f"si-blurry-0.3.0/{method}")
        shares = results["a_auc"], results["accuracy"], results["runs"][0]["calibration_error"]
        stored_examples = str(results["settings"].get("memory") or 0)
        lines.append([method, stored_examples, *(f"{100 * share:.2f}" for share in shares)])
    header = ["method, as in 0.3.0", "stored", *TITLES.values(), "calibration error"]
    return markdown_table(header, lines)


def full(name, measure, title):
    layout, lines = stored(name), []
    for place in layout.cells:
        found, settings = record(layout, *place, "lda"), layout.label(*place).settings
        if Path(settings["data"]).name == "cifar100":
            scores = estimate_text(found, measure, None), accuracy_text(found)
            lines.append([settings["method"], str(settings.get("memory") or 0), *scores])
    return markdown_table(["method", "stored", title, "last accuracy"], lines)


TABLES = {
    "adapters_blurry": partial(small, "blurry", "a_auc", "last"),
    "adapters_prompts": partial(small, "prompts", "last"),
    "adapters_epochs": epochs,
    "adapters_released": released,
    "adapters_full": partial(full, "adapters-full", "a_auc", "A_AUC"),
    "adapters_many": partial(
        full, "many-epochs", "average_incremental_accuracy", "average incremental accuracy"
    ),
}
