"""Reading the stored cells of a sweep file."""

import functools
import json
import tempfile
from pathlib import Path

from ccgjax.reports.collect import from_plan
from ccgjax.reports.layout import arrange
from ccgjax.reports.tables import accuracy_text, estimate_text, record
from ccgjax.sweeps.grid import read_sweep
from ccgjax.sweeps.plan import plan
from experiments import sweep
from experiments.common import RESULTS


@functools.cache
def _restored():
    folder = tempfile.TemporaryDirectory()
    sweep.restore(Path(folder.name))
    return folder


@functools.cache
def stored(name):
    out = Path(_restored().name)
    return arrange(list(from_plan(plan(read_sweep(sweep.FILES / f"{name}.toml"), out), out)))


def measured(name):
    """The results of one of the scripts."""
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def cell(layout, row, column, text=accuracy_text, baseline="er"):
    return text(record(layout, row, column, baseline)) if (row, column) in layout.cells else ""


def difference(record):
    return estimate_text(record, "difference", "paired_seeds", "+")
