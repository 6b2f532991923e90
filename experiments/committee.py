"""The default for tables: on held-out rows, on streams beside MOA, and on published files.

python -m experiments.committee FOLDER path/to/capymoas/python

The streams are timed, so they need an otherwise idle machine.
"""

import tempfile
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import ccgjax
from ccgjax.estimators import CommitteeClassifier
from experiments.common import resumable
from experiments.forest import accuracy, common, streams

SEEDS = range(3)
STREAMS = ("outdoor", "elec2", "weather")
PUBLISHED = {
    "whitewines.csv": {"label": "quality"},
    "ai4i2020.csv": {
        "label": "Machine_failure",
        "ignore": ["UDI", "Product ID", "TWF", "HDF", "PWF", "OSF", "RNF"],
    },
    "bank-additional.csv": {"label": "y"},
}


def scored(probabilities, y):
    right = probabilities.argmax(1) == y
    error = ccgjax.metrics.calibration_error(probabilities.max(1), right)
    return {"accuracy": 100 * right.mean(), "calibration_error": 100 * error}


def mean_of(runs):
    return {name: round(float(np.mean([run[name] for run in runs])), 2) for name in runs[0]}


def one_pass(table, seed):
    model = CommitteeClassifier(shuffle=False, random_state=seed).fit(table.x, table.y)
    return scored(model.predict_proba(table.x_test), table.y_test)


def offline(table, seed):
    model = RandomForestClassifier(100, random_state=seed).fit(table.x, table.y)
    return scored(model.predict_proba(table.x_test), table.y_test)


def held_out(name, fit):
    return mean_of([fit(common.load(name, seed), seed) for seed in SEEDS])


def prequential(x, y):
    def predict(seed, rows=None):
        model = CommitteeClassifier(random_state=seed)
        return model.partial_fit_predict_proba(x[:rows], y[:rows], np.unique(y))

    _, compiling = common.timed(lambda: predict(0, 300))
    runs = [common.timed(partial(predict, seed)) for seed in SEEDS]
    found = mean_of([scored(p, y) | {"seconds": seconds} for p, seconds in runs])
    return found | {"compile_seconds": round(compiling, 1)}


def published(name):
    """A run with no options but the columns, and scikit-learn's forest on the same split."""
    path, columns = common.folder() / name, PUBLISHED[name]
    with tempfile.TemporaryDirectory() as out:
        runs = ccgjax.run(path, out, seeds=list(SEEDS), **columns)["runs"]
    data = ccgjax.data.load(path, **columns)
    table = common.Table(data.train.inputs(), data.train.y, data.test.inputs(), data.test.y)
    names = "share_right", "balanced_accuracy", "commonest_class_share", "calibration_error"
    ours = mean_of([{key: 100 * run[key] for key in names} for run in runs])
    return ours | {"offline": mean_of([offline(table, seed) for seed in SEEDS])["accuracy"]}


def main():
    jobs = {}
    for name in common.TABLES:
        jobs[f"{name}, committee"] = partial(held_out, name, one_pass)
        jobs[f"{name}, offline forest"] = partial(held_out, name, offline)
        jobs[f"{name}, in turn"] = partial(held_out, name, partial(accuracy.in_turn, one_pass))
    jobs |= {name: partial(published, name) for name in PUBLISHED}
    sides = {"committee": prequential} | {k: streams.SIDES[k] for k in ("ARF", "SRP", "last label")}
    for name in STREAMS:
        jobs |= {
            f"{name}, {k}": partial(streams.on_stream, name, side) for k, side in sides.items()
        }
    resumable("committee", jobs)


if __name__ == "__main__":
    main()
