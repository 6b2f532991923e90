"""Each row is predicted and then learnt, beside MOA and River. Needs an otherwise idle machine.

python -m experiments.forest.streams FOLDER path/to/capymoas/python
"""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from river.forest import ARFClassifier

from ccgjax.estimators import BayesianForestClassifier
from experiments.common import resumable
from experiments.forest import common

STREAMS = ("elec2", "weather", "outdoor", "letter")
# Chosen on elec2's first fifth, from 0.01, 0.03, 0.1 and 0.3.
DRIFT = common.EXACT | {"depth": 4, "forgetting": 0.03}


def scored(y, predict):
    labels, seconds = common.timed(predict)
    return {"accuracy": round(100 * np.mean(labels == y), 2), "seconds": round(seconds, 2)}


def ours(x, y, **options):
    def predict(rows):
        forest = BayesianForestClassifier(**options)
        return forest.partial_fit_predict(x[:rows], y[:rows], np.unique(y))

    _, compiling = common.timed(lambda: predict(2))
    return scored(y, lambda: predict(len(y))) | {"compile_seconds": round(compiling, 1)}


def river(x, y):
    model, rows = ARFClassifier(seed=0), common.as_dicts(x)

    def predict_and_learn(row, label):
        predicted = model.predict_one(row)
        model.learn_one(row, label)
        return predicted

    return scored(y, lambda: np.array(list(map(predict_and_learn, rows, y.tolist()))))


def moa(x, y, learner):
    header = ["@relation rows", *(f"@attribute x{i} numeric" for i in range(x.shape[1]))]
    header += [f"@attribute y {{{','.join(map(str, np.unique(y)))}}}", "@data"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.arff")
        np.savetxt(path, np.c_[x, y], "%.9g", ",", header="\n".join(header), comments="")
        script = [sys.argv[2], Path(__file__).with_name("with_moa.py"), learner, path]
        return json.loads(subprocess.check_output(script).splitlines()[-1])


SIDES = {
    "last label": lambda x, y: scored(y, lambda: np.append(-1, y[:-1])),
    "ccgjax": ours,
    "ARF": functools.partial(moa, learner="ARF"),
    "SRP": functools.partial(moa, learner="SRP"),
    "River": river,
}


def on_stream(name, side, **options):
    with np.load(common.folder() / f"{name}.npz") as arrays:
        return side(arrays["x_train"].astype(np.float32), arrays["y_train"], **options)


if __name__ == "__main__":
    jobs = {
        f"{name}, {label}": functools.partial(on_stream, name, side)
        for name in STREAMS
        for label, side in SIDES.items()
    }
    jobs["elec2, forgetting"] = functools.partial(on_stream, "elec2", ours, **DRIFT)
    resumable("forest-streams", jobs)
