"""Reading a table, with an empty cache, beside `pandas.read_csv`.

python -m experiments.speed.reading
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ccgjax
from experiments.common import save_result
from experiments.speed.steps import timed

SHAPES = [(250_000, 30), (500_000, 30), (200, 5000), (200, 10_000)]


def pandas_on_one_thread(path):
    """From 3.1, pandas splits a named file among the cores, but not an open one."""
    with path.open("rb") as file:
        return pd.read_csv(file)


READERS = {
    "ccgjax": ccgjax.data.load,
    "pandas": pd.read_csv,
    "pandas, one thread": pandas_on_one_thread,
}


def measure(rows, columns, folder):
    rng, path = np.random.default_rng(0), folder / "table.csv"
    frame = pd.DataFrame(rng.normal(size=(rows, columns)).round(4)).add_prefix("x")
    frame.assign(label=rng.choice(["cat", "dog"], rows)).to_csv(path, index=False)
    times = []
    for _ in range(3):
        os.environ["CCGJAX_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        times.append([timed(partial(read, path)) for read in READERS.values()])
    return dict(zip(READERS, np.min(times, 0).tolist(), strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        results = {f"{r:,} × {c:,}": measure(r, c, Path(folder)) for r, c in SHAPES}
    print(results)
    save_result("reading", {"results": results, "pandas": pd.__version__})
