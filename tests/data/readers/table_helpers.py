"""Writing a table in each format, and reading it without a split."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from ccgjax.data.forms import Expected
from ccgjax.data.paths import read_file
from ccgjax.data.readers.options import ReadOptions

FORMATS = ["csv", "tsv", "xlsx", "arff", "jsonl", "parquet"]


def written(frame, form="csv", stem="t"):
    frame, path = pd.DataFrame(frame), Path(f"{stem}.{form}")
    if form in ("csv", "tsv"):
        frame.to_csv(path, sep=",\t"[form == "tsv"], index=False)
    elif form == "xlsx":
        frame.to_excel(path, index=False)
    elif form == "parquet":
        frame.to_parquet(path)
    else:
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        lines = [json.dumps(row, default=str) for row in rows]
        path.write_text("\n".join(lines if form == "jsonl" else _arff(frame, rows)), "utf-8")
    return path


def _arff(frame, rows):
    def token(cell):
        return "?" if cell is None else repr(cell if isinstance(cell, int | float) else str(cell))

    yield "@relation t"
    for name, column in frame.items():
        levels = "{" + ",".join(map(token, column.dropna().unique().tolist())) + "}"
        kinds = {"M": "date 'yyyy-MM-dd HH:mm:ss'", "i": "numeric", "f": "real"}
        yield f"@attribute {name!r} {kinds.get(column.dtype.kind, levels)}"
    yield "@data"
    yield from (",".join(map(token, row.values())) for row in rows)


def read(path, like=None, growing=False, **options):
    """The part, with its inputs in memory."""
    part = read_file(Path(path), ReadOptions(**options), Expected(like, growing))
    return part._replace(x=part.x[np.arange(len(part.x))])


def labels_of(part):
    return [part.classes[y] for y in part.y]


def assert_same(got, want):
    np.testing.assert_array_equal(got, np.asarray(want, np.float32), strict=True)
