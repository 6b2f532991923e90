"""The tables of adapters on pretrained transformers."""

from functools import partial

from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import accuracy_text, estimate_text, record
from experiments.pages.cells import stored


def blurry(name, *, a_auc):
    layout, rows = stored(name), []
    for place in layout.cells:
        found, settings = record(layout, *place, "lda"), layout.label(*place).settings
        about = settings["method"], settings.get("adapter") or "none", settings.get("memory") or 0
        scores = [estimate_text(found, "a_auc", None)] * a_auc + [accuracy_text(found)]
        rows.append([*map(str, about), *scores, found["tuned"]])
    header = ["method", "adapter", "stored", *["A_AUC"] * a_auc, "last accuracy", "tuned"]
    return markdown_table(header, rows)


TABLES = {
    "adapters_small": partial(blurry, "adapters", a_auc=False),
    "adapters_full": partial(blurry, "adapters-full", a_auc=True),
}
