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

from experiments.common import save_result


def write_images(path, rows):
    """An .npz of 64×64 images, written in blocks so that this process stays small."""
    block = np.random.default_rng(0).integers(0, 256, (1000, 64, 64, 3), np.uint8)
    header = {"descr": "|u1", "fortran_order": False, "shape": (rows, *block.shape[1:])}
    np.savez(path, y=np.arange(rows) % 10)
    with zipfile.ZipFile(path, "a") as archive, archive.open("x.npy", "w", force_zip64=True) as x:
        np.lib.format.write_array_header_1_0(x, header)
        for _ in range(rows // 1000):
            x.write(block.data)


def write_table(path, rows):
    x = np.random.default_rng(0).normal(size=(1000, 30))
    lines = [",".join(f"{v:.4f}" for v in row) + f",kind{i % 10}\n" for i, row in enumerate(x)]
    with path.open("w") as file:
        for _ in range(rows // 1000):
            file.writelines(lines)


def measure(name, write, rows):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name), rows)
        line = f"-m ccgjax run --data {name} --method class-means --eval-every 0 --out out --json"
        environment, began = os.environ | {"CCGJAX_CACHE_DIR": folder}, time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, *line.split()], cwd=folder, env=environment
        )
        seconds, peak = time.perf_counter() - began, json.loads(printed)["runs"][0]["peak_bytes"]
        return {"rows": rows, "file_bytes": path.stat().st_size, "seconds": seconds, "peak": peak}


if __name__ == "__main__":
    cases = [("images.npz", write_images, 30_000), ("table.csv", write_table, 200_000)]
    results = {
        name: [measure(name, write, n * rows) for n in (1, 10)] for name, write, rows in cases
    }
    print(json.dumps(results, indent=2))
    save_result("scale", results)
