"""A run folder's files, by name and format."""

from pathlib import Path
from typing import Any

from ccgjax.checks import InputError
from ccgjax.common.files import read_json, require_format

FORMAT = 1


def checkpoint_path(folder: Path, seed: int) -> Path:
    return folder / f"checkpoint-{seed}.npz"


def read_manifest(folder: Path) -> dict[str, Any]:
    """The contents of run.json."""
    if not (path := folder / "run.json").is_file():
        problem = "has no run.json, so it is not a run folder" if folder.exists() else "is missing"
        raise InputError(f"{folder} {problem}")
    require_format(path, read_json(path, "format")["format"], FORMAT)
    return read_json(path, "settings", "data")
