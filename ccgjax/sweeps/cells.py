"""A cell is one seed of one combination. All that is known of it is in its run folder."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ccgjax.checkpoint import FORMAT
from ccgjax.checks import InputError
from ccgjax.common.files import read_json, write_json
from ccgjax.runs import folder
from ccgjax.runs.commands import folder_of
from ccgjax.runs.results import read_results
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.resolve import Settings
from ccgjax.sweeps.grid import Candidate, Row

Status = Literal["finished", "diverged", "failed", "running", "started", "not run"]


class Cell(NamedTuple):
    settings: Settings  # without its seed
    seed: int
    folder: Path
    varied: tuple[str, ...] = ()  # the options in which others of its family differ

    def __str__(self) -> str:
        return f"{self.settings.describe()}, seed {self.seed}"

    def options(self) -> dict[str, Any]:
        return {key: self.settings[key] for key in self.varied}

    def family(self) -> str:
        """The same for cells that differ only in seeds and continuous options.

        Zero is apart, as it turns an option off, which may change the form of the state.
        """
        values = self.settings.values | dict.fromkeys(_continuous(self.settings), float)
        return repr((values, sorted(self.settings.given)))

    def status(self) -> Status:
        if self.is_finished():
            return "finished"
        if folder.is_claimed(self.folder):
            return "running"
        if failure := self.failure():
            return "diverged" if failure["diverged"] else "failed"
        return "started" if (self.folder / "run.json").exists() else "not run"

    def is_finished(self) -> bool:
        return (self.folder / "results.json").exists()

    def is_open(self) -> bool:
        """Whether a worker should take it."""
        return self.status() in ("started", "not run")

    def accuracy(self) -> float:
        if (accuracy := read_results(self.folder / "results.json")["accuracy"]) is None:
            raise InputError(f"{self} has too few examples to score")
        return accuracy

    def failure(self) -> dict[str, Any] | None:
        path = self.folder / "failure.json"
        return read_json(path, "error", "diverged") if path.exists() else None

    def fail(self, error: str, *, diverged: bool = False, traceback: str = "") -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        failure = {"error": error, "diverged": diverged, "traceback": traceback}
        write_json(self.folder / "failure.json", {"format": FORMAT, **failure})

    def retry(self) -> None:
        (self.folder / "failure.json").unlink(missing_ok=True)


def in_families(cells: Sequence[Cell]) -> list[Cell]:
    """The same cells, each with the options that vary in its family."""
    values: dict[str, dict[str, set[float]]] = {}
    members = [(cell, cell.family()) for cell in cells]
    for cell, family in members:
        own = values.setdefault(family, {})
        for key in _continuous(cell.settings):
            own.setdefault(key, set()).add(cell.settings[key])
    varied = {f: tuple(k for k, own in each.items() if len(own) > 1) for f, each in values.items()}
    return [cell._replace(varied=varied[family]) for cell, family in members]


def _continuous(settings: Settings) -> list[str]:
    own = (item for item in settings.values.items() if item[0] not in Experiment.options())
    return [key for key, value in own if isinstance(value, float) and value]


def cells_of(settings: Settings, out: Path) -> list[Cell]:
    """Their folder depends on the settings alone, so sweeps with one `out` share cells."""
    parent = folder_of(common := settings.with_seeds([0]), out / "cells")
    return [Cell(common, seed, parent / f"seed-{seed}") for seed in settings["seeds"]]


def tuning_cells(row: Row, out: Path) -> list[Cell]:
    return [cell for candidate in row.candidates for cell in cells_of(candidate.trial, out)]


def choice(row: Row, out: Path) -> Candidate | None:
    """The one with the best validation accuracy, once every candidate has ended."""
    if not row.candidates:
        return Candidate({}, row.settings, row.settings)
    scored = []
    for candidate in row.candidates:
        cells = cells_of(candidate.trial, out)
        statuses = {cell.status() for cell in cells}
        if not statuses <= {"finished", "diverged"}:
            return None
        if statuses == {"finished"}:
            scored.append((statistics.fmean(cell.accuracy() for cell in cells), candidate))
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def final_cells(row: Row, out: Path) -> list[Cell]:
    """The cells that a report shows. A tuned row has none until its options are chosen."""
    chosen = choice(row, out)
    return cells_of(chosen.final.with_seeds(row.settings["seeds"]), out) if chosen else []
