"""Stored runs whose code, data or defaults have changed since they began."""

from pathlib import Path
from typing import Any, NamedTuple

from ccgjax.common.files import damaged
from ccgjax.runs.commands import older_defaults
from ccgjax.runs.manifest import read_manifest
from ccgjax.settings.resolve import Settings


class Staleness(NamedTuple):
    edited: list[str]
    defaults: dict[str, Any]
    other_data: bool


def staleness(settings: Settings, folder: Path, data: dict[str, Any] | None) -> Staleness:
    """`data` is what `identify` gives, or None if that cannot have changed."""
    method = read_manifest(folder)["settings"]["method"]
    changed = "method" not in settings.given and method != settings["method"]
    return Staleness(
        edited_sources(settings, folder),
        {"method": method} if changed else older_defaults(settings, folder),
        data is not None and not has_data(folder, data),
    )


def edited_sources(settings: Settings, folder: Path) -> list[str]:
    """The pieces of the user's code that are not as they were when the run began."""
    then = read_manifest(folder)["sources"]
    return [name for name, now in settings.sources().items() if then.get(name, now) != now]


def has_data(folder: Path, data: dict[str, Any]) -> bool:
    with damaged(folder / "run.json"):
        stored = read_manifest(folder)["data"]
        renamed = "classes" in data and not set(stored["classes"]) <= set(data["classes"])
        return stored["fingerprint"] == data["fingerprint"] and not renamed


def edit_warning(what: object, edited: list[str]) -> str:
    return bool(edited) * (
        f"the source of {' and '.join(edited)} has changed since {what} began. --rerun-stale runs "
        "it afresh, and keeps the old result"
    )
