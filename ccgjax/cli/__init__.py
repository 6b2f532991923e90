"""The `ccgjax` command."""

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from ccgjax.checks import InputError
from ccgjax.cli import models
from ccgjax.cli.parser import parse
from ccgjax.cli.predictions import predict
from ccgjax.common.files import cache_dir
from ccgjax.data.cache import keeping_nothing
from ccgjax.data.clearing import clear_cache
from ccgjax.data.sources import read
from ccgjax.model.model import Model
from ccgjax.model.storage import is_ours
from ccgjax.reports.collect import from_plan
from ccgjax.reports.formats import markdown
from ccgjax.reports.layout import arrange
from ccgjax.reports.report import write_report
from ccgjax.reports.tables import default_baseline, tables
from ccgjax.runs import machine
from ccgjax.runs.commands import method_in, planned
from ccgjax.runs.inspection import describe_data
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import has_begun
from ccgjax.runs.results import as_text
from ccgjax.runs.runner import run
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.options import flag
from ccgjax.sweeps.grid import read_sweep
from ccgjax.sweeps.plan import plan
from ccgjax.sweeps.sweep import listing, run_sweep, select
from ccgjax.training.loop import NonFiniteError


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a mistake in the input, 1 for a failure, 130 for Ctrl-C."""
    if (status := _main(argv)) and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)  # at a usual exit, JAX would wait for the other processes
    return status


def _main(argv: Sequence[str] | None) -> int:
    hook, sys.unraisablehook = sys.unraisablehook, machine.repeat_lost_interrupt
    name = ""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            given = parse(argv)
            commands = {"run": _run, "sweep": _sweep, "report": _report}
            commands |= {"inspect": _inspect, "clear-cache": _clear_cache}
            if (name := given.pop("command")) in commands:
                return commands[name](given)
            machine.configure(Execution())
            (predict if name == "predict" else getattr(models, name))(given)
            return 0
    except InputError as error:
        _say(f"error: {error}")
        return 2
    except NonFiniteError as error:
        _say(f"error: {error}; the last good checkpoint is kept. A lower --learning-rate may help")
        return 1
    except BrokenPipeError:  # as under `head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        _say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _say("interrupted" + "; the same command resumes" * (name in ("", "run", "sweep")))
        return 130
    finally:
        sys.unraisablehook = hook


def _run(given: dict[str, Any]) -> int:
    out, as_json = given.pop("out"), given.pop("json")
    own = method_in(given, given.get("trust", False)).own_options
    machine.configure(execution := Execution.taken_from(given, but=own))
    settings, out = planned(given, out, execution)
    results = run(settings, out, execution)
    if execution.distributed and jax.process_index():
        return 0
    if as_json:
        print(json.dumps(results))
    else:
        print(f"{as_text(results)}\nResults: {out / 'results.json'}\nPlot: {out / 'accuracy.png'}")
    return 0


def _inspect(given: dict[str, Any]) -> int:
    if is_ours(path := Path(given["data"]).expanduser()):
        for name in given.keys() - {"data"}:
            raise InputError(f"{flag(name)} is for reading data, but {path} is a model")
        machine.configure(Execution())
        print(Model.load(path).inspect())
        return 0
    if has_begun(path):
        raise InputError(f"{path} is a run's folder. For its results, run: ccgjax report {path}")
    experiment = Experiment.parse(given)
    with keeping_nothing() if path.exists() else contextlib.nullcontext():  # it may be private
        data = read(experiment.data, experiment.test, experiment.reading())
        print(describe_data(data))
    return 0


def _sweep(given: dict[str, Any]) -> int:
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
        _say(failure)
    return 1 if failures else 0


def _report(given: dict[str, Any]) -> int:
    written = write_report(
        given["folders"], given["out"], given["baseline"], given["rows"], given["columns"]
    )
    print(written[given["format"]], end="")
    _say(f"wrote report.md, report.tex, report.csv and the plots to {written['folder']}")
    return 0


def _clear_cache(_: dict[str, Any]) -> int:
    print(f"Freed {tqdm.format_sizeof(clear_cache(), 'B')} in {cache_dir()}")
    return 0


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    if not machine.discard_damaged_program(message):
        _say(f"warning: {message}")


def _say(message: str) -> None:
    print("ccgjax:", " ".join(message.split()), file=sys.stderr)
