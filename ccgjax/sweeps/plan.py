"""The list of a sweep's final cells, kept beside them so that a report knows what is missing."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from ccgjax.checkpoint import FORMAT
from ccgjax.checks import InputError
from ccgjax.common.files import damaged, read_json, write_json
from ccgjax.data.sources import is_path
from ccgjax.runs.commands import older_defaults
from ccgjax.settings.options import as_stored
from ccgjax.sweeps.cells import choice, final_cells
from ccgjax.sweeps.grid import Row, Sweep


def plan(sweep: Sweep, out: Path) -> dict[str, Any]:
    def describe(row: Row) -> dict[str, Any]:
        cells = final_cells(row, out)
        folders = {cell.seed: cell.folder.relative_to(out).as_posix() for cell in cells}
        kept = {
            k: v for cell in cells for k, v in older_defaults(cell.settings, cell.folder).items()
        }
        chosen = choice(row, out)
        return {
            "name": row.name,
            "settings": row.settings.with_values(kept).as_flags(),
            "tuned": chosen.options if chosen else dict.fromkeys(row.candidates[0].options),
            "folders": [folders.get(seed) for seed in row.settings.experiment.seeds],
        }

    command = shlex.join(["ccgjax", "sweep", str(sweep.path), "--out", str(out)])
    rows = as_stored([describe(row) for row in sweep.rows])
    return {"format": FORMAT, "command": command, "directory": _directory(sweep, out), "rows": rows}


def write_plan(sweep: Sweep, out: Path) -> None:
    folder = out / "plans"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for path in folder.glob("*.json"):
            _require_same_files(sweep, out, path)
        write_json(folder / f"{sweep.path.stem}.json", plan(sweep, out))


def _directory(sweep: Sweep, out: Path) -> str:
    return Path(os.path.relpath(sweep.path.parent.resolve(), out.resolve())).as_posix()


def _require_same_files(sweep: Sweep, out: Path, path: Path) -> None:
    """Cells go by the names of data files and modules, which may mean others in another folder."""

    def local_names(rows: Sequence[Mapping[str, Any]]) -> set[str]:
        data = {row["data"] for row in rows}
        code = {str(row.get(key)) for row in rows for key in ("method", "net", "stream")}
        files = {name for name in data if is_path(name) and not name.startswith(("/", "~"))}
        return files | {name for name in code if ":" in name}

    with damaged(path):
        other = read_json(path)
        theirs = local_names([row["settings"] for row in other["rows"]])
        shared = theirs & local_names([row.settings.as_flags() for row in sweep.rows])
        if shared and other["directory"] != _directory(sweep, out):
            raise InputError(
                f"{out} holds a sweep from another folder, where {min(shared)} may be another "
                f"file. Choose another --out, or if the sweep has only moved, delete {path}"
            )
