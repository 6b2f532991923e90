"""What one process of a sweep does: some cells of one family, which share their programs."""

import _thread
import contextlib
import dataclasses
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from ccgjax.checks import InputError
from ccgjax.runs import machine, split
from ccgjax.runs.commands import resumed
from ccgjax.runs.folder import Claimed
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import has_begun, read_manifest
from ccgjax.runs.runner import Part, Runner
from ccgjax.settings import importing
from ccgjax.settings.resolve import Settings, code_in
from ccgjax.sweeps.cells import Cell
from ccgjax.training.loop import NonFiniteError

#: Set once this process has been asked to stop.
stopping = threading.Event()


def job_for(cells: Sequence[Cell], directory: Path, execution: Execution) -> dict[str, Any]:
    """Instructions for `work`, as plain JSON values."""
    return {
        **cells[0].settings.as_json(),
        "cells": [[cell.seed, str(cell.folder.resolve()), cell.options()] for cell in cells],
        "directory": str(directory.resolve()),
        "modules": str(Path.cwd()),
        "execution": execution.values(),
    }


def work(job: dict[str, Any]) -> None:
    """Runs those of the job's cells that are open. A cell's error goes into its folder."""
    for name in (
        "CCGJAX_CACHE_DIR",
        "CIFAR10_PATH",
        "CIFAR100_PATH",
        "MINIIMAGENET_DIR",
        "TFDS_DATA_DIR",
    ):
        if os.environ.get(name):  # these start from where the command was typed
            os.environ[name] = str(Path(os.environ[name]).expanduser().resolve())
    os.chdir(job["directory"])
    sys.path.append(job["modules"])
    execution = Execution.parse(job["execution"])
    machine.configure(execution, len(job["cells"]) if job["cells"][0][2] else 2)
    importing.trust(code_in(job["settings"]))  # the sweep has vetted it
    first, alike = Settings.from_json(job), {}
    for seed, folder, options in job["cells"]:
        settings = dataclasses.replace(first, values=first.values | options)
        cell = Cell(settings, seed, Path(folder), tuple(options))
        with _recording([cell]):
            cell = cell._replace(settings=resumed(settings, _begun(cell), execution.trust))
            alike.setdefault(_beginning(cell), []).append(cell)
    for cells in alike.values():
        while cells := sorted(filter(Cell.is_open, cells), key=lambda cell: cell.seed):
            # A mistake may lie in the first cell's own numbers, so only its row gets the blame.
            row = [cell for cell in cells if cell.options() == cells[0].options()]
            with _recording(row):
                _run_all(cells, execution)
            cells = [cell for cell in cells if cell not in row]


def _begun(cell: Cell) -> Path:
    """More seeds of a row go on as its first began."""
    return next(filter(has_begun, sorted(cell.folder.parent.glob("seed-*"))), cell.folder)


def _beginning(cell: Cell) -> object:
    """The same for cells that one Runner can take: it has one split, and one encoding."""
    fixed = {key: value for key, value in cell.settings.values.items() if key not in cell.varied}
    if not has_begun(begun := _begun(cell)):
        return repr(fixed)
    stored = [read_manifest(begun).get(key) for key in ("encoding", "split", "learns_held_out")]
    return repr((fixed, stored)), *(file.read_bytes() for file in begun.glob(split.FILE))


def _run_all(cells: Sequence[Cell], execution: Execution) -> None:
    settings = cells[0].settings.with_seeds([*dict.fromkeys(cell.seed for cell in cells)])
    runner = Runner(settings, execution, _begun(cells[0]), None, cells[0].varied, len(cells))
    for first in range(0, len(cells), runner.at_once):
        with contextlib.ExitStack() as claims:
            ours = []
            for cell in filter(Cell.is_open, cells[first : first + runner.at_once]):
                with _recording([cell]), contextlib.suppress(Claimed):
                    part = Part(cell.folder, [cell.seed], runner.variant(cell.options()))
                    claims.enter_context(runner.claim(part))
                    # Another worker may have ended it between the look and the claim.
                    if not cell.is_finished() and not cell.failure():
                        ours.append((cell, part))
            _run(runner, ours)


def _run(runner: Runner, ours: Sequence[tuple[Cell, Part]]) -> None:
    try:
        outcomes = runner.run([part for _, part in ours])
    except Exception as error:
        _stop_if_asked(error)
        if len(ours) == 1 and not ours[0][0].varied:
            _record(ours[0][0], error)
            return
        for cell, part in ours:  # alone and with plain numbers, so that only a cell at fault fails
            try:
                alone = part._replace(variant=runner.variant(cell.options(), shared=False))
            except Exception as own:
                _record(cell, own)
            else:
                _run(runner, [(cell._replace(varied=()), alone)])
        return
    for (cell, _), outcome in zip(ours, outcomes, strict=True):
        if isinstance(outcome, NonFiniteError):
            _record(cell, outcome)


@contextlib.contextmanager
def _recording(cells: Sequence[Cell]) -> Iterator[None]:
    """An error goes into the folders of those that are still open."""
    try:
        yield
    except Exception as error:
        _stop_if_asked(error)
        for cell in filter(Cell.is_open, cells):
            _record(cell, error)


def _stop_if_asked(error: Exception) -> None:
    if stopping.is_set():  # an interrupt inside a callback comes back as JAX's own error
        raise KeyboardInterrupt from error


def _record(cell: Cell, error: Exception) -> None:
    if isinstance(error, InputError | NonFiniteError):
        cell.fail(str(error), diverged=isinstance(error, NonFiniteError))
    else:
        trace = "".join(traceback.format_exception(error))
        cell.fail(f"{type(error).__name__}: {error}", traceback=trace)


def _stop_with_parent(lock: str) -> None:
    """It polls a lock, as on Windows a thread that blocks on a pipe can deadlock an import."""
    with FileLock(lock).acquire(poll_interval=0.1):
        pass
    stopping.set()
    _thread.interrupt_main()


def main() -> int:
    job = json.loads(sys.stdin.buffer.read())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.unraisablehook = machine.repeat_lost_interrupt
    if job["cores"] and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, job["cores"])
    try:
        threading.Thread(target=_stop_with_parent, args=[job["running"]], daemon=True).start()
        work(job)
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
