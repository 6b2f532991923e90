"""Reading the stored cells of a sweep file."""

import functools
import json
import statistics
import tempfile
from pathlib import Path

from ccgjax.reports.collect import from_plan
from ccgjax.reports.layout import arrange
from ccgjax.reports.tables import accuracy_text, estimate_text, record
from ccgjax.runs.results import read_results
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


def oldest_and_newest(layout, row, column):
    """The final accuracy on the first task and on the last, over the seeds."""
    finals = [run["accuracy_matrix"][-1] for run in layout.runs(row, column).values()]
    return [
        f"{100 * statistics.fmean(f[t] for f in finals):.1f}" if finals else "" for t in (0, -1)
    ]


def extras(layout, row, column):
    """What a finished row's method was given, beyond its network and its optimiser."""
    folders = [entry.folder for entry in layout.cells[row, column].values() if entry.folder]
    settings = read_results(folders[0] / "results.json")["settings"] if folders else {}
    words = {"augment": settings.get("augment"), "average": "averaging", "mirror": "mirror"}
    return ", ".join(word for key, word in words.items() if settings.get(key))


def difference(record):
    return estimate_text(record, "difference", "paired_seeds", "+")
