"""Several epochs of Fashion-MNIST, beside Avalanche on the same tasks.

python -m experiments.fashion FOLDER_OF_IDX_FILES path/to/avalanches/python
"""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import ccgjax
from experiments.common import resumable
from experiments.fashion.tasks import save_tasks

SEEDS, RATE = [0, 1, 2], 0.05
COMMON = {"per_class": 500, "epochs": 3, "batch_size": 32, "net": "mlp", "eval_every": 0}
# Avalanche takes one mean over new and replayed examples, where ours adds two.
REPLAY = {"memory": 500, "replay": 32, "learning_rate": RATE / 2}
METHODS = {
    "sgd": {"learning_rate": RATE},
    "er": REPLAY,
    "er-ace": REPLAY | {"logits": "linear", "unseen_classes": "masked"},  # as Avalanche's is
}
SETTINGS = {"class-incremental": 5, "permuted": 3}


def ours(folder, setting, method):
    options = COMMON | METHODS[method] | {"setting": setting, "tasks": SETTINGS[setting]}
    with tempfile.TemporaryDirectory() as out:
        runs = ccgjax.run(folder, out, method=method, seeds=SEEDS, max_gradient_norm=0, **options)
    return {key: [run[key] for run in runs["runs"]] for key in ("accuracy", "seconds")}


def theirs(folder, setting, method, python):
    with tempfile.TemporaryDirectory() as out:
        paths = [Path(out, f"{seed}.npz") for seed in SEEDS]
        for seed, path in zip(SEEDS, paths, strict=True):
            save_tasks(folder, setting, SETTINGS[setting], seed, path, COMMON["per_class"])
        options = json.dumps(COMMON | REPLAY | {"method": method, "learning_rates": [RATE]})
        script = [python, "-m", "experiments.fashion.with_avalanche", options, *paths]
        runs = [*map(json.loads, subprocess.check_output(script).splitlines()[-len(SEEDS) :])]
    return {key: [run[key] for run in runs] for key in ("accuracy", "seconds")}


if __name__ == "__main__":
    folder, python = Path(sys.argv[1]), sys.argv[2]
    sides = {"ccgjax": ours, "avalanche": functools.partial(theirs, python=python)}
    jobs = {
        f"{setting} {method} {side}": functools.partial(job, folder, setting, method)
        for setting in SETTINGS
        for method in METHODS
        for side, job in sides.items()
    }
    resumable("fashion", jobs)
