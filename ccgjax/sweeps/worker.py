"""What one process of a sweep does: some seeds of one combination."""

import _thread
import contextlib
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from ccgjax.checks import InputError
from ccgjax.runs import machine
from ccgjax.runs.commands import resumed
from ccgjax.runs.folder import Claimed
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import has_begun
from ccgjax.runs.runner import Runner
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
        "folders": [[cell.seed, str(cell.folder.resolve())] for cell in cells],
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
    machine.configure(execution)
    importing.trust(code_in(job["settings"]))  # the sweep has vetted it
    settings = Settings.from_json(job)
    cells = [Cell(settings, seed, Path(folder)) for seed, folder in job["folders"]]
    try:
        # More seeds of a row go on as its first began.
        begun = next(
            filter(has_begun, sorted(cells[0].folder.parent.glob("seed-*"))), cells[0].folder
        )
        settings = resumed(
            settings.with_seeds([cell.seed for cell in cells]), begun, execution.trust
        )
        runner = Runner(settings, execution, begun)
    except Exception as error:
        for cell in filter(Cell.is_open, cells):
            _record(cell, error)
        return
    for first in range(0, len(cells), runner.at_once):
        _attempt(runner, cells[first : first + runner.at_once])


def _attempt(runner: Runner, cells: Sequence[Cell]) -> None:
    with contextlib.ExitStack() as claims:
        ours = []
        for cell in filter(Cell.is_open, cells):
            try:
                claims.enter_context(runner.claim(cell.folder, [cell.seed]))
                # Another worker may have ended it between the look and the claim.
                if not (cell.folder / "results.json").exists() and not cell.failure():
                    ours.append(cell)
            except Claimed:
                pass
            except InputError as error:
                _record(cell, error)
        _run(runner, ours)


def _run(runner: Runner, cells: Sequence[Cell]) -> None:
    try:
        runner.run({cell.folder: [cell.seed] for cell in cells})
    except Exception as error:
        if stopping.is_set():  # an interrupt inside a callback comes back as JAX's own error
            raise KeyboardInterrupt from error
        if len(cells) == 1:
            _record(cells[0], error)
        else:  # alone, so that only the seed at fault fails
            for cell in cells:
                _run(runner, [cell])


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
