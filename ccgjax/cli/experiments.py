"""The commands that run experiments, and report on them."""

import json
from pathlib import Path
from typing import Any

import jax

from ccgjax.cli.output import say
from ccgjax.reports.collect import from_plan
from ccgjax.reports.formats import markdown
from ccgjax.reports.layout import arrange
from ccgjax.reports.report import write_report
from ccgjax.reports.tables import default_baseline, tables
from ccgjax.runs import machine, runner
from ccgjax.runs.commands import method_in, planned
from ccgjax.runs.machine import Execution
from ccgjax.runs.results import as_text
from ccgjax.sweeps.grid import read_sweep
from ccgjax.sweeps.plan import plan
from ccgjax.sweeps.sweep import listing, run_sweep, select


def run(given: dict[str, Any]) -> int:
    out, as_json = given.pop("out"), given.pop("json")
    own = method_in(given, given.get("trust", False)).own_options
    machine.configure(execution := Execution.taken_from(given, but=own))
    settings, out = planned(given, out, execution)
    results = runner.run(settings, out, execution)
    if execution.distributed and jax.process_index():
        return 0
    if as_json:
        print(json.dumps(results))
    else:
        print(f"{as_text(results)}\nResults: {out / 'results.json'}\nPlot: {out / 'accuracy.png'}")
    return 0


def sweep(given: dict[str, Any]) -> int:
    execution, out = Execution.taken_from(given), given["out"] or Path("runs") / given["file"].stem
    rows = select((sweep := read_sweep(given["file"], execution.trust)).rows, given["only"])
    if given["dry_run"]:
        print("\n".join(listing(rows, out)))
        return 0
    failures = run_sweep(sweep, rows, out, execution, given["workers"], given["slurm"])
    layout = arrange(list(from_plan(plan(sweep, out), out)))
    print(markdown(tables(layout, default_baseline(layout, None))[:1]))
    print(f"For all tables and plots, run: ccgjax report {out}")
    for failure in failures:
        say(failure)
    return 1 if failures else 0


def report(given: dict[str, Any]) -> int:
    written = write_report(
        given["folders"], given["out"], given["baseline"], given["rows"], given["columns"]
    )
    print(written[given["format"]], end="")
    say(f"wrote report.md, report.tex, report.csv and the plots to {written['folder']}")
    return 0
