"""Finding results on disk."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ccgjax.checkpoint import FORMAT
from ccgjax.checks import InputError
from ccgjax.common.files import damaged, read_json, require_format
from ccgjax.migrations.runs import converted_results
from ccgjax.runs.manifest import read_manifest
from ccgjax.runs.results import read_results
from ccgjax.settings.options import unqualified


class Entry(NamedTuple):
    """One seed of one combination of options.

    Attributes:
        tuned: the options that are chosen on validation data, with None until they are.
        run: its object in results.json's `runs`, or None if it has not finished.
        command: what finishes it, if that is known.
        fingerprint: a checksum of its data.
        folder: where a finished one is.
    """

    settings: Mapping[str, Any]
    seed: int
    run: Mapping[str, Any] | None
    scored_on: str | None = None
    name: str | None = None
    tuned: Mapping[str, Any] = {}
    failed: bool = False
    command: str | None = None
    fingerprint: str | None = None
    folder: Path | None = None

    def finished(self, results: Mapping[str, Any], run: Mapping[str, Any], folder: Path) -> Self:
        known = {"scored_on": results["scored_on"], "fingerprint": results.get("fingerprint")}
        return self._replace(run=run, folder=folder, **known)


def collect(paths: Sequence[Path]) -> list[Entry]:
    """Each path is a sweep's folder, a run's folder, or a folder that holds such folders."""
    if not paths:
        raise InputError("a report needs at least one folder")
    entries = []
    for path in paths:
        if not path.exists():
            raise InputError(f"there is no folder {path}")
        found = list(_from_file(path) if path.is_file() else _from_folder(path))
        if not found:
            raise InputError(f"{path} holds no run and no sweep")
        entries += [entry for entry in found if not entry.run or entry.run["accuracy"] is not None]
    if not entries:
        raise InputError("these runs had too few examples to score, so there is nothing to report")
    return entries


def from_plan(plan: Mapping[str, Any], out: Path) -> Iterator[Entry]:
    for row in (converted_results(row | {"format": plan["format"]}) for row in plan["rows"]):
        for seed, cell in zip(row["settings"]["seeds"], row["folders"], strict=True):
            entry = Entry(row["settings"], seed, None, None, row["name"], row["tuned"])
            if cell and (path := out / cell / "results.json").exists():
                results = read_results(path)
                yield entry.finished(results, results["runs"][0], path.parent)
            else:
                failed = bool(cell) and (out / cell / "failure.json").exists()
                yield entry._replace(failed=failed, command=plan["command"])


def _from_folder(folder: Path) -> Iterator[Entry]:
    if plans := sorted(folder.glob("plans/*.json")):
        for path in plans:
            yield from _from_file(path)
    elif (folder / "results.json").exists():
        yield from _from_file(folder / "results.json")
    elif (record := folder / "run.json").exists():
        with damaged(record):
            settings = unqualified(read_manifest(folder)["settings"])
            yield from (Entry(settings, seed, None) for seed in settings["seeds"])
    else:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.is_symlink():
                yield from _from_folder(inner)


def _from_file(path: Path) -> Iterator[Entry]:
    with damaged(path):
        if path.parent.name == "plans":
            plan = read_json(path, "format")
            require_format(path, plan["format"], FORMAT)
            yield from from_plan(plan, path.parent.parent)
        else:
            results = read_results(path)
            for run in results["runs"]:
                yield Entry(results["settings"], run["seed"], None).finished(
                    results, run, path.parent
                )
