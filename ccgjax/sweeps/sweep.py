"""A whole sweep: the validation cells, then the choice of options, then the final cells."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError, require_at_least, require_one_of
from ccgjax.data.sources import is_path
from ccgjax.runs import folder
from ccgjax.runs.commands import warn_of_older_defaults
from ccgjax.runs.data import identify
from ccgjax.runs.machine import Execution
from ccgjax.runs.manifest import has_begun
from ccgjax.runs.staleness import edit_warning, staleness
from ccgjax.settings.options import shown
from ccgjax.sweeps.cells import Cell, choice, final_cells, in_families, tuning_cells
from ccgjax.sweeps.grid import Row, Sweep
from ccgjax.sweeps.local import Processes
from ccgjax.sweeps.plan import write_plan
from ccgjax.sweeps.slurm import Slurm
from ccgjax.sweeps.worker import job_for


def run_sweep(
    sweep: Sweep, rows: Sequence[Row], out: Path, execution: Execution, workers: int, slurm: bool
) -> list[str]:
    """Returns when each cell of the given rows has ended, here or elsewhere. Lists the failures."""
    require_at_least(1, **{"--workers": workers})
    if slurm and workers > 1:
        raise InputError("--workers is for local processes; set array_parallelism under [slurm]")
    if execution.distributed:
        raise InputError("--distributed is for one run; --slurm spreads a sweep over machines")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, not a folder")
    directory = sweep.path.parent
    for data in {row.settings.experiment.data for row in rows}:
        if is_path(data) and not (directory / Path(data).expanduser()).exists():
            raise InputError(f"there is no {directory / data}: paths start from the sweep's folder")
    job = functools.partial(job_for, directory=directory, execution=execution)
    at_once = execution.seeds_at_once or 1
    engine = Slurm(out / "slurm", sweep.slurm, at_once, job) if slurm else Processes(workers, job)

    def current(cells_of: Callable[[Row, Path], list[Cell]]) -> list[Cell]:
        """Setting a cell aside may free its row from the folder that an earlier release named."""
        write_plan(sweep, out)
        _notice_changes(_distinct(rows, cells_of, out), directory, execution.rerun_stale)
        write_plan(sweep, out)
        return in_families(_distinct(rows, cells_of, out))

    # A candidate that diverges has lost, and is no failure of the sweep.
    trials = current(tuning_cells)
    _run_cells(engine, [cell for cell in trials if cell.status() != "diverged"])
    _run_cells(engine, finals := current(final_cells))

    failed = [c for c in trials if c.status() == "failed"] + [c for c in finals if c.failure()]
    undecided = [row.settings.describe() for row in rows if choice(row, out) is None]
    return [f"{cell}: {_outcome(cell)}" for cell in failed] + [
        f"{row}: not run, as its validation cells gave no choice" for row in undecided
    ]


def listing(rows: Sequence[Row], out: Path) -> list[str]:
    """What a dry run prints: each cell with its status."""
    lines = []
    for row in rows:
        cells = tuning_cells(row, out) + (finals := final_cells(row, out))
        lines += [f"{cell.status():9} {cell}" for cell in cells]
        if not finals:
            name = row.settings.with_seeds([0]).describe()
            lines += [f"{'to tune':9} {name}, seed {s}" for s in row.settings.experiment.seeds]
    return list(dict.fromkeys(lines))


def select(rows: Sequence[Row], only: Sequence[str]) -> list[Row]:
    """The rows and seeds that match every KEY=VALUE, where VALUE may be a list with commas."""
    known = {key for row in rows for key in row.settings.as_flags()} | {"name", "seed"}
    chosen = list(rows)
    for condition in only:
        key, equals, text = condition.partition("=")
        if not equals:
            raise InputError(f"--only takes KEY=VALUE, not {condition!r}")
        require_one_of("key of --only", key := key.replace("-", "_"), sorted(known))
        narrowed = (_narrow(row, key, {text, *text.split(",")}) for row in chosen)
        if not (chosen := [row for row in narrowed if row]):
            raise InputError(f"no cell matches --only {' '.join(only)}")
    return chosen


def _narrow(row: Row, key: str, wanted: set[str]) -> Row | None:
    if key in ("seed", "seeds"):
        seeds = [seed for seed in row.settings.experiment.seeds if str(seed) in wanted]
        return row._replace(settings=row.settings.with_seeds(seeds)) if seeds else None
    value = (row.settings.as_flags() | {"name": row.name}).get(key)
    spellings = {shown(value), f"{value:g}" if isinstance(value, float) else str(value).lower()}
    return row if wanted & spellings else None


def _notice_changes(cells: Sequence[Cell], directory: Path, rerun: bool) -> None:
    """Sets aside the cells whose data has changed, and with `rerun` all that are stale."""
    identities, edits, kept = {}, [], {}
    for cell in cells:
        if not has_begun(begun := cell.folder.resolve()) or cell.status() == "running":
            continue
        settings = cell.settings.with_seeds([cell.seed])
        with contextlib.chdir(directory):
            reading = repr((settings.experiment.source(), settings["backbone_size"]))
            if reading not in identities and settings.experiment.has_own_data():
                identities[reading] = identify(settings, begun)
            stale = staleness(settings, begun, identities.get(reading))
        if stale.other_data or (rerun and any(stale)):
            with contextlib.suppress(folder.Claimed):
                folder.set_aside(begun)
                _say(f"{cell} is out of date, so it runs afresh; {begun / 'earlier'} keeps it")
        else:
            edits += [stale.edited] * bool(stale.edited)
            kept[repr(stale.defaults)] = stale.defaults
    if edits:
        names = list(dict.fromkeys(name for edited in edits for name in edited))
        _say(f"warning: {edit_warning(f'{len(edits)} of the cells', names)}")
    for defaults in kept.values():
        warn_of_older_defaults("a row of this sweep", defaults)


def _distinct(
    rows: Sequence[Row], cells_of: Callable[[Row, Path], list[Cell]], out: Path
) -> list[Cell]:
    return list({cell.folder: cell for row in rows for cell in cells_of(row, out)}.values())


def _run_cells(engine: Processes | Slurm, cells: Sequence[Cell]) -> None:
    for cell in cells:
        cell.retry()
    left = {cell.folder: cell for cell in cells if cell.status() != "finished"}
    total, announced = len(left), False
    if total < len(cells):
        _say(f"{len(cells) - total} of {len(cells)} cells are already finished")

    def ended(cell: Cell) -> None:
        over = cell.folder in left and cell.status() in ("finished", "diverged", "failed")
        if over and left.pop(cell.folder, None):
            _say(f"[{total - len(left)}/{total}] {cell}: {_outcome(cell)}")

    while left:
        groups: dict[str, list[Cell]] = {}
        for cell in filter(Cell.is_open, left.values()):
            groups.setdefault(cell.family(), []).append(cell)
        if groups:
            engine.run(list(groups.values()), ended)
        else:
            if not announced:
                _say(f"waiting for {len(left)} cells that another process is running")
            announced = True
            time.sleep(1)
        for cell in list(left.values()):
            ended(cell)


def _outcome(cell: Cell) -> str:
    failure: Any = cell.failure()
    return f"failed: {failure['error']}" if failure else f"{cell.accuracy():.2%}"


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
