"""Reading the stored cells of a sweep file."""

from ccgjax.reports.collect import from_plan
from ccgjax.reports.layout import arrange
from ccgjax.reports.tables import accuracy_text, estimate_text, record
from ccgjax.sweeps.grid import read_sweep
from ccgjax.sweeps.plan import plan
from experiments.common import RESULTS


def stored(folder, name):
    sweep, out = read_sweep(RESULTS.parent / f"{name}.toml"), RESULTS / folder
    return arrange(list(from_plan(plan(sweep, out), out)))


def cell(layout, row, column, text=accuracy_text, baseline="er"):
    return text(record(layout, row, column, baseline)) if (row, column) in layout.cells else ""


def difference(record):
    return estimate_text(record, "difference", "paired_seeds", "+")
