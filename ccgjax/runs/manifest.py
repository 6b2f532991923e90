"""A run folder's files, by name and format."""

import contextlib
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError
from ccgjax.common.files import damaged, read_json, require_format
from ccgjax.runs.changes import completed, lacked

FORMAT = 1


def checkpoint_path(folder: Path, seed: int) -> Path:
    return folder / f"checkpoint-{seed}.npz"


def read_manifest(folder: Path) -> dict[str, Any]:
    """The contents of run.json, with the old value of any default that has changed since."""
    if not (path := folder / "run.json").is_file():
        problem = "has no run.json, so it is not a run folder" if folder.exists() else "is missing"
        raise InputError(f"{folder} {problem}")
    require_format(path, read_json(path, "format")["format"], FORMAT)
    manifest = read_json(path, "settings", "data")
    with damaged(path):
        return manifest | {"settings": completed(manifest["settings"])}


def lacked_options(folder: Path) -> set[str]:
    """The changed defaults that a stored run is older than. None if there is no such run."""
    for path in (folder / "run.json", folder / "results.json"):
        if path.is_file():
            with contextlib.suppress(InputError), damaged(path):  # opening the run reports that
                return lacked(read_json(path, "settings")["settings"])
    return set()
