"""Whole `ccgjax sweep` commands from an empty cache: beside a sweep of one, and beside Avalanche.

python -m experiments.speed.sweeps FOLDER_OF_FASHION_IDX_FILES path/to/avalanches/python
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from ccgjax._fast.cores import cores
from experiments.common import save_result
from experiments.fashion.tasks import save_tasks

RATES, SEEDS = np.geomspace(0.002, 0.1, 16).round(4).tolist(), [0, 1, 2]
COMMON = {"method": "er", "batch_size": 10, "memory": 500, "replay": 10}
PATIENCE = 10  # Avalanche is stopped once it has taken this many times as long


def ours(**options):
    """The seconds, and each cell's accuracy by its rate and seed."""
    with tempfile.TemporaryDirectory() as folder:
        lines = (f"{key} = {json.dumps(value)}" for key, value in options.items())
        Path(folder, "grid.toml").write_text("\n".join(lines), "utf-8")
        command = [sys.executable, "-m", "ccgjax", "sweep", "grid.toml"]
        began, environment = time.perf_counter(), os.environ | {"CCGJAX_CACHE_DIR": folder}
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        cells = (json.loads(path.read_bytes()) for path in Path(folder).rglob("results.json"))
        return seconds, {
            (cell["settings"]["learning_rate"], cell["runs"][0]["seed"]): cell["accuracy"]
            for cell in cells
        }


def theirs(python, paths, online, limit):
    """One process of one thread on each core. Its one mean over all rows needs twice our rate."""
    middle_first = sorted(RATES, key=lambda rate: abs(np.log(rate / statistics.median(RATES))))
    began, processes = time.perf_counter(), []
    for core in range(len(cores())):
        rates = [2 * rate for rate in middle_first[core :: len(cores())]]
        options = json.dumps(COMMON | {"epochs": 1, "online": online, "learning_rates": rates})
        command = [python, "-m", "experiments.fashion.with_avalanche", options, *paths]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        processes += [subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes)]
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if process.wait(began + limit - time.perf_counter()):
                raise RuntimeError(f"Avalanche failed: {process.args}")
    seconds = time.perf_counter() - began
    for process in processes:
        process.kill()
    runs = [json.loads(line) for p in processes for line in p.stdout if line.startswith(b"{")]
    return seconds, {(run["learning_rate"] / 2, run["seed"]): run["accuracy"] for run in runs}


def main():
    data, python = str(Path(sys.argv[1]).resolve()), sys.argv[2]
    turns = [[ours(method="er", learning_rate=r)[0] for r in (0.1, RATES)] for _ in range(3)]
    result = {"digits": dict(zip(["one", "sixteen"], np.median(turns, 0).round(1), strict=True))}

    grid = {"learning_rate": RATES, "seeds": SEEDS, "max_gradient_norm": 0, "eval_every": 0}
    seconds, own = ours(data=data, net="mlp", **COMMON, **grid)
    result["fashion"] = {"ccgjax": summary(seconds, own, own)}
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{seed}.npz") for seed in SEEDS]
        for seed, path in zip(SEEDS, paths, strict=True):
            save_tasks(data, "class-incremental", 5, seed, path)
        for name, online in [("by task", False), ("online", True)]:
            found = theirs(python, paths, online, PATIENCE * seconds)
            result["fashion"][name] = summary(*found, own)
    print(result)
    save_result("sweep-speed", result)


def summary(seconds, accuracies, own):
    """With our accuracy on the cells that were finished."""
    means = (round(statistics.fmean(of[k] for k in accuracies), 4) for of in (accuracies, own))
    scores = dict(zip(["accuracy", "ours"], means, strict=True)) if accuracies else {}
    return {"seconds": round(seconds, 1), "cells": len(accuracies), **scores}


if __name__ == "__main__":
    main()
