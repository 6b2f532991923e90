"""The tables of adapters on pretrained transformers."""

from functools import partial

from ccgjax.reports.formats import markdown_table
from ccgjax.reports.tables import accuracy_text, estimate_text, record
from experiments.pages.cells import stored


def blurry(name):
    layout, rows = stored(name), []
    for place in layout.cells:
        found, settings = record(layout, *place, "lda"), layout.label(*place).settings
        about = settings["method"], settings.get("adapter") or "none", settings.get("memory") or 0
        scores = estimate_text(found, "a_auc", None), accuracy_text(found)
        rows.append([*map(str, about), *scores, found["tuned"]])
    return markdown_table(["method", "adapter", "stored", "A_AUC", "last accuracy", "tuned"], rows)


TABLES = {
    "adapters_small": partial(blurry, "adapters"),
    "adapters_full": partial(blurry, "adapters-full"),
}
