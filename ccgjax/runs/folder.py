"""A run folder: claiming it, and making sure that it holds the same run."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ccgjax.checks import InputError
from ccgjax.common.files import damaged, write_json
from ccgjax.runs import machine
from ccgjax.runs.manifest import FORMAT, read_manifest
from ccgjax.runs.options import as_stored, defaults, flag, shown
from ccgjax.runs.settings import Settings

_OURS = (
    "results.json",
    "failure.json",
    "accuracy.*",
    "checkpoint-*.npz",
    "steps-*.csv",
    "confusion-*.csv",
    "prequential-*.csv",
    "tensorboard",
    "run.json",
)


class Claimed(InputError):
    """Another process holds the folder."""


def is_claimed(folder: Path) -> bool:
    if not (folder / ".lock").exists():
        return False
    try:
        with FileLock(folder / ".lock", timeout=0):
            return False
    except Timeout:
        return True


@contextlib.contextmanager
def claim(
    folder: Path, settings: Settings, data: dict[str, Any], rerun_stale: bool
) -> Iterator[None]:
    """Holds the folder for this process alone, after starting it or checking it."""
    record = folder / "run.json"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a run folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not record.exists():
        logs = "steps-*.csv", "prequential-*.csv"
        for ours in ("results.json", "accuracy.png", "checkpoint-*.npz", *logs):
            if found := next(folder.glob(ours), None):
                raise InputError(f"{found} exists but {record} does not; choose another --out")
    try:
        # The system frees this lock when its process dies, so kill -9 leaves nothing stale.
        lock = FileLock(folder / ".lock").acquire(timeout=0.2)  # outlasts an `is_claimed`
    except Timeout:
        raise Claimed(f"another process is running in {folder}") from None
    with lock:
        edited = edited_sources(folder, sources := settings.sources())
        if edited and rerun_stale:
            set_aside(folder)
        if record.exists():
            _require_same(record, settings, data, stale_warning(folder, edited))
            if (folder / "results.json").exists():
                print(f"{folder} was already finished, so nothing is trained", file=sys.stderr)
        if edited and any(folder.glob("checkpoint-*.npz")):
            warnings.warn(stale_warning(folder, edited), stacklevel=1)
        elif edited or not record.exists():
            fields = {
                "format": FORMAT,
                "settings": settings.as_dict(),
                "data": data,
                "sources": sources,
            }
            write_json(record, fields | machine.describe())
        yield


def edited_sources(folder: Path, sources: dict[str, str]) -> list[str]:
    """The pieces of the user's code that are not as they were when the run began."""
    then = read_manifest(folder).get("sources", {}) if (folder / "run.json").exists() else {}
    return [name for name, checksum in sources.items() if then.get(name, checksum) != checksum]


def stale_warning(what: object, edited: list[str]) -> str:
    return bool(edited) * (
        f"the source of {' and '.join(edited)} has changed since {what} began. --rerun-stale runs "
        "it afresh, and keeps the old result"
    )


def set_aside(folder: Path) -> None:
    """Moves a run into earlier/N. Its record goes last, so an interrupted move can start again."""
    numbers = (folder / "earlier" / str(n) for n in itertools.count(1))
    (target := next(p for p in numbers if not (p / "run.json").exists())).mkdir(
        parents=True, exist_ok=True
    )
    for pattern in _OURS:
        for file in folder.glob(pattern):
            file.rename(target / file.name)


def _require_same(record: Path, settings: Settings, data: dict[str, Any], stale: str) -> None:
    with damaged(record):
        stored = read_manifest(record.parent)
        old = defaults(settings.experiment.options() | settings.method.options) | stored["settings"]
        same_data = all(stored["data"][key] == data[key] for key in ("classes", "fingerprint"))
        same_start = stored["data"].get("earlier", []) == data["earlier"]

    new = as_stored(settings.as_dict())
    if old["method"] != new["method"]:
        new = {"method": new["method"]}
    differences = [
        f"{flag(name)} was {shown(old[name])} and is now {shown(value)}"
        for name, value in new.items()
        if _plain(name, old[name]) != _plain(name, value)
    ]
    if not differences and not same_data:
        differences = [f"the contents of {settings.experiment.data} have changed"]
    if not differences and not same_start:
        differences = [f"{settings.experiment.continue_from} is not the run that it continued"]
    if differences:
        raise InputError(
            f"{record.parent} holds another run: {'; '.join(differences)}. Choose another --out"
            + f". Note that {stale}" * bool(stale)
        )


def _plain(name: str, value: Any) -> Any:
    """A path is the same with the slash that a shell's completion adds."""
    return Path(value) if value and name in ("data", "test", "continue_from") else value
