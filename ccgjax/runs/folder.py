"""A run folder: claiming it, and making sure that it holds the same run."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ccgjax._fast import processes
from ccgjax.checkpoint import FORMAT
from ccgjax.checks import InputError
from ccgjax.common.files import damaged, write_json
from ccgjax.runs import learnt, machine, split
from ccgjax.runs.data import RunData
from ccgjax.runs.manifest import has_begun, read_manifest
from ccgjax.runs.staleness import edit_warning, edited_sources, has_data
from ccgjax.runs.stored import checksum
from ccgjax.settings.options import as_stored, defaults, flag, shown
from ccgjax.settings.resolve import Settings

_OURS = (
    "results.json",
    "failure.json",
    "accuracy.*",
    "checkpoint-*.npz",
    "steps-*.csv",
    "confusion-*.csv",
    "prequential-*.csv",
    "tensorboard",
    split.FILE,
    learnt.FILE,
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
def claim(folder: Path, settings: Settings, data: RunData) -> Iterator[None]:
    """Holds the folder for this process alone, after starting it or checking it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a run folder")
    folder.mkdir(parents=True, exist_ok=True)
    record, outputs = folder / "run.json", ("results.json", "accuracy.png", "checkpoint-*.npz")
    for ours in () if has_begun(folder) else (*outputs, "steps-*.csv", "prequential-*.csv"):
        if found := next(folder.glob(ours), None):
            raise InputError(f"{found} exists but {record} does not; choose another --out")
    source = settings["continue_from"]
    earlier = [checksum(Path(source), seed) for seed in settings["seeds"]] if source else []
    about = data.identity | {"earlier": earlier}
    with _locked(folder):
        edited = edited_sources(settings, folder) if has_begun(folder) else []
        if has_begun(folder):
            _require_same(folder, settings, about, edit_warning(folder, edited))
            if (folder / "results.json").exists() and processes.index() == 0:
                print(f"{folder} was already finished, so nothing is trained", file=sys.stderr)
        if edited and any(folder.glob("checkpoint-*.npz")):
            warnings.warn(edit_warning(folder, edited), stacklevel=1)
        elif edited or not has_begun(folder):
            split.write_rows(folder / split.FILE, data.held_out)
            split.write_rows(folder / learnt.FILE, data.learnt)
            fields: dict[str, Any] = {"data": about, "encoding": data.encoding.as_json()}
            fields["learns_held_out"] = bool(data.held_out_streams)
            fields |= {"sources": settings.sources(), **machine.describe()}
            write_json(record, {"format": FORMAT, **settings.as_json(), **fields})
        yield


def set_aside(folder: Path) -> None:
    """Moves a run into earlier/N. Its record goes last, so an interrupted move can start again."""
    with _locked(folder):
        numbers = (folder / "earlier" / str(n) for n in itertools.count(1))
        target = next(path for path in numbers if not has_begun(path))
        target.mkdir(parents=True, exist_ok=True)
        for file in files_in(folder):
            file.rename(target / file.name)


def files_in(folder: Path) -> list[Path]:
    """Those that a run has written, with its record last."""
    return [file for pattern in _OURS for file in folder.glob(pattern)]


def _locked(folder: Path) -> Any:
    try:
        # The system frees this lock when its process dies, so kill -9 leaves nothing stale.
        return FileLock(folder / ".lock").acquire(timeout=0.2)  # outlasts an `is_claimed`
    except Timeout:
        raise Claimed(f"another process is running in {folder}") from None


def _require_same(folder: Path, settings: Settings, data: dict[str, Any], edited: str) -> None:
    stored, new = read_manifest(folder), as_stored(settings.values)
    with damaged(folder / "run.json"):
        old = defaults(settings.method.settings) | stored["settings"]
        same_start = stored["data"]["earlier"] == data["earlier"]
    if old["method"] != new["method"]:
        new = {"method": new["method"]}
    differences = [
        f"{flag(name)} was {shown(old[name])} and is now {shown(value)}"
        for name, value in new.items()
        if _plain(name, old[name]) != _plain(name, value)
    ]
    if not differences and not has_data(folder, data):
        differences = [f"the contents of {settings['data']} have changed"]
    if not differences and not same_start:
        differences = [f"{settings['continue_from']} is not the run that it continued"]
    if differences:
        raise InputError(
            f"{folder} holds another run: {'; '.join(differences)}. Choose another --out"
            + f". Note that {edited}" * bool(edited)
        )


def _plain(name: str, value: Any) -> Any:
    """A path is the same with the slash that a shell's completion adds."""
    return Path(value) if value and name in ("data", "test", "continue_from") else value
