"""The command line's work, as Python functions."""

import os
from pathlib import Path
from typing import Any

from ccgjax.data import Dataset
from ccgjax.reports.report import write_report
from ccgjax.runs import runner as runs
from ccgjax.runs.finished import FinishedRun
from ccgjax.runs.importing import name_of
from ccgjax.runs.machine import Execution
from ccgjax.runs.settings import Settings

StrPath = str | os.PathLike[str]


def run(data: StrPath | Dataset, out: StrPath, **options: Any) -> dict[str, Any]:
    """Does what `ccgjax run` does, resuming included, and returns the contents of results.json.

    Args:
        data: a name, a path or a Dataset.
        out: the run folder.
        options: the flags, with underscores for hyphens. `method` may be a function that returns
            a Learner.
    """
    if callable(function := options.get("method")):
        options["method"] = name_of(function)
    execution = Execution.taken_from(options)
    own = data if isinstance(data, Dataset) else None
    # Named like a path, so that the defaults are those for a user's own data.
    name = "arrays/" if own else data if isinstance(data, str) else _as_path(data)
    settings = Settings.parse(options | {"data": name})
    return runs.run(settings, Path(out), execution, own)


def load_run(folder: StrPath, *, seed: int | None = None) -> FinishedRun:
    """Opens one seed of a finished run, by default the first, to predict with."""
    return FinishedRun(Path(folder), seed)


def report(*folders: StrPath, out: StrPath | None = None, baseline: str | None = None) -> str:
    """Does what `ccgjax report` does, and returns the tables as Markdown."""
    return write_report([*map(Path, folders)], Path(out) if out else None, baseline)["markdown"]


def _as_path(path: Any) -> str:
    """Text that still means a path, as Path("digits") does."""
    return os.path.join(".", path)  # noqa: PTH118 (Path would drop the dot)
