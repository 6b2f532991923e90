"""Several epochs of Fashion-MNIST, beside Avalanche on the same tasks.

python -m experiments.fashion FOLDER_OF_IDX_FILES path/to/avalanches/python
"""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ccgjax
from experiments.common import resumable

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


def save_tasks(folder, setting, seed, path):
    data = ccgjax.data.load(folder).limit(COMMON["per_class"], seed=seed)
    build = getattr(ccgjax.data, setting.replace("-", "_"))
    stream, arrays = build(data, tasks=SETTINGS[setting], seed=seed), {}
    for name, split in [("train", stream.data.train), ("test", stream.data.test)]:
        for task, allowed in enumerate(stream.allowed):
            own = split.select(split.task == task if stream.own_tests else allowed[split.y])
            arrays |= {f"x_{name}_{task}": own.inputs(), f"y_{name}_{task}": own.y}
    np.savez(path, **arrays)


def theirs(folder, setting, method, python):
    with tempfile.TemporaryDirectory() as out:
        paths = [Path(out, f"{seed}.npz") for seed in SEEDS]
        for seed, path in zip(SEEDS, paths, strict=True):
            save_tasks(folder, setting, seed, path)
        options = json.dumps(COMMON | REPLAY | {"method": method, "learning_rate": RATE})
        script = [python, "-m", "experiments.fashion.with_avalanche", options, *paths]
        return json.loads(subprocess.check_output(script).splitlines()[-1])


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
