"""Loading the tables, and training and scoring one classifier on one of them."""

import argparse
import functools
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import log_loss

import ccgjax
from ccgjax.estimators import BayesianForestClassifier

TABLES = ("dna", "satimage", "letter", "usps")
# The exact update, with nothing stored: the bare `ccgjax.bof`, and the estimator of 0.1.0.
EXACT = dict(ccgjax.bof.__kwdefaults__)


class Table(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


@functools.cache
def folder():
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "folder", type=Path, help="holds dna.npz and the rest: see docs/results/forest.md"
    )
    return parser.parse_known_args()[0].folder


def load(name, seed=0, validation=False):
    """The training rows come in the seed's order. dna-60 is the middle third of dna's columns."""
    data = ccgjax.data.load(folder() / f"{name.removesuffix('-60')}.npz")
    data = data.validation(0.2, seed=seed) if validation else data
    train = data.train.select(np.random.default_rng(seed).permutation(len(data.train.y)))
    columns = slice(60, 120) if name == "dna-60" else slice(None)
    return Table(train.inputs()[:, columns], train.y, data.test.inputs()[:, columns], data.test.y)


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def score(probabilities, y):
    labels = range(probabilities.shape[1])
    return {
        "accuracy": round(100 * float(np.mean(probabilities.argmax(1) == y)), 2),
        "log_loss": round(log_loss(y, probabilities, labels=labels), 3),
    }


def ours(table, seed=0, **options):
    """One pass over raw columns. A first, short fit compiles."""
    forest = BayesianForestClassifier(**options, shuffle=False, random_state=seed)
    one_of_each = np.unique(table.y, return_index=True)[1]
    _, compiling = timed(lambda: forest.fit(table.x[one_of_each], table.y[one_of_each]))
    _, seconds = timed(lambda: forest.fit(table.x, table.y))
    times = {"seconds": round(seconds, 2), "compile_seconds": round(compiling, 1)}
    return score(forest.predict_proba(table.x_test), table.y_test) | times


def as_dicts(x):
    return [dict(enumerate(row)) for row in x.tolist()]


def rivers(model, table):
    """The same for a River model. Converting the rows to its format is not timed."""
    rows = list(zip(as_dicts(table.x), table.y.tolist(), strict=True))
    _, seconds = timed(lambda: [model.learn_one(*row) for row in rows])
    predictions = map(model.predict_proba_one, as_dicts(table.x_test))
    p = np.array([[row.get(c, 0) for c in range(table.y.max() + 1)] for row in predictions])
    return score(p / p.sum(1, keepdims=True), table.y_test) | {"seconds": round(seconds, 2)}


def mean_of(runs):
    return {k: round(float(np.mean([run[k] for run in runs])), 3) for k in ("accuracy", "log_loss")}
