"""A run folder's record of itself, run.json, and what it takes to act on that."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ccgjax.checkpoint import FORMAT
from ccgjax.checks import InputError
from ccgjax.common.files import damaged, read_json, require_format
from ccgjax.migrations.runs import converted_manifest
from ccgjax.settings import importing
from ccgjax.settings.registry import METHODS, find_method
from ccgjax.settings.resolve import code_in


def checkpoint_path(folder: Path, seed: int) -> Path:
    return folder / f"checkpoint-{seed}.npz"


def has_begun(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def read_manifest(folder: Path) -> dict[str, Any]:
    """The contents of run.json. Reading it runs no code that the user has not trusted."""
    if not has_begun(folder):
        problem = "has no run.json, so it is not a run folder" if folder.exists() else "is missing"
        raise InputError(f"{folder} {problem}")
    require_format(path := folder / "run.json", read_json(path, "format")["format"], FORMAT)
    with damaged(path):
        manifest = converted_manifest(read_json(path, "settings", "data"), _own_options)
        return manifest | {key: manifest[key] for key in ("given", "encoding", "sources")}


def trusted_manifest(folder: Path, trust: bool) -> dict[str, Any]:
    """For a run whose method and network are about to be built."""
    with damaged(folder / "run.json"):
        values = read_manifest(folder)["settings"]
        importing.require_trusted(folder, code_in(values | {"stream": None}), trust)
    return read_manifest(folder)


def _own_options(method: str) -> Collection[str]:
    known = method in METHODS or (":" in method and importing.is_trusted(method))
    return find_method(method).own_options if known else ()
