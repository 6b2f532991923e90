"""Time and peak memory of `ccgjax run` on a file, and on one ten times as long.

python -m experiments.speed.scale
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from experiments.common import save_result


def write_images(path, rows):
    """An .npz of 64×64 images, written in blocks so that this process stays small."""
    rng, shape = np.random.default_rng(0), (64, 64, 3)
    header = {"descr": "|u1", "fortran_order": False, "shape": (rows, *shape)}
    np.savez(path, y=np.arange(rows) % 10)
    with zipfile.ZipFile(path, "a") as archive, archive.open("x.npy", "w", force_zip64=True) as x:
        np.lib.format.write_array_header_1_0(x, header)
        for _ in range(rows // 1000):
            x.write(rng.integers(0, 256, (1000, *shape), np.uint8).data)


def write_table(path, rows):
    """All rows differ, so that the search for near-copies has the most to do."""
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(30)]
    with path.open("wb") as file:
        for start in range(0, rows, 10_000):
            x = rng.normal(size=(30, 10_000)).round(4)
            block = pa.table([*x, [f"kind{i}" for i in x[:10].argmax(0)]], [*names, "label"])
            csv.write_csv(block, file, csv.WriteOptions(include_header=not start))


def measure(name, write, method, rows):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name), rows)
        line = f"-m ccgjax run --data {name} --method {method} --eval-every 0 --out out --json"
        environment, began = os.environ | {"CCGJAX_CACHE_DIR": folder}, time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, *line.split()], cwd=folder, env=environment
        )
        seconds, peak = time.perf_counter() - began, json.loads(printed)["runs"][0]["peak_bytes"]
        return {"rows": rows, "file_bytes": path.stat().st_size, "seconds": seconds, "peak": peak}


if __name__ == "__main__":
    cases = [
        ("images.npz", write_images, "class-means", 30_000),
        ("table.csv", write_table, "class-means", 200_000),
        ("table.csv", write_table, "committee", 20_000),
    ]
    results = {
        f"{name}, {method}": [measure(name, write, method, n * rows) for n in (1, 10)]
        for name, write, method, rows in cases
    }
    print(json.dumps(results, indent=2))
    save_result("scale", results)
