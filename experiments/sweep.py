"""Runs what one of this folder's sweeps lacks, and stores its results in one file.

    python -m experiments.sweep table1 [flags of `ccgjax sweep`]

Cells work in runs/experiments. To run a sweep afresh, give its file to `ccgjax sweep` itself.
"""

import json
import sys
from pathlib import Path

from filelock import FileLock

from ccgjax import cli
from ccgjax.common.files import write_json, write_text
from ccgjax.sweeps.cells import final_cells, tuning_cells
from ccgjax.sweeps.grid import read_sweep
from experiments.common import RESULTS

FILES, STORED = Path(__file__).parent / "sweeps", RESULTS / "sweeps"


def restore(out, stored=STORED):
    """Writes out every stored outcome, which is enough for a sweep to skip its cell."""
    with _turn(out):
        for file in stored.glob("*.jsonl"):
            for line in map(json.loads, file.read_text("utf-8").splitlines()):
                if not (path := out / line["path"]).exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_json(path, line["content"])


def store(out, stored=STORED):
    """A file for each sweep, with a line for each cell that has finished or diverged."""
    restore(out, stored)  # so that no outcome is dropped because `out` lacks it
    stored.mkdir(parents=True, exist_ok=True)
    with _turn(out):
        for file in FILES.glob("*.toml"):
            if outcomes := _outcomes(read_sweep(file).rows, out):
                write_text(stored / f"{file.stem}.jsonl", outcomes)


def _outcomes(rows, out):
    lines = {}
    for cell in (c for row in rows for c in tuning_cells(row, out) + final_cells(row, out)):
        if name := {"finished": "results.json", "diverged": "failure.json"}.get(cell.status()):
            content = json.loads((cell.folder / name).read_text("utf-8"))
            path = (cell.folder / name).relative_to(out).as_posix()
            lines[path] = json.dumps({"path": path, "content": content}) + "\n"
    return "".join(lines[path] for path in sorted(lines))


def _turn(out):
    """Sweeps that run side by side write the same files."""
    out.mkdir(parents=True, exist_ok=True)
    return FileLock(out / ".stored.lock")


def main(name, *flags, out=Path("runs/experiments"), stored=STORED):
    restore(out)
    try:
        return cli.main(["sweep", str(FILES / f"{name}.toml"), "--out", str(out), *flags])
    finally:
        store(out, stored)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
