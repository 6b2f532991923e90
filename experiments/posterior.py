"""What conditioning on the memory adds to the large preset: one run, read out in several ways.

python -m experiments.posterior RUN_FOLDER
"""

import functools
import sys
from pathlib import Path

import ccgjax
from ccgjax.runs.stored import read_run
from ccgjax.settings.build import build
from experiments.common import resumable

READINGS = {
    "the posterior": {},
    "the prior means": {"prior_weight": 1e9},
    "the memory's means": {"prior_weight": 0.0},
    "the posterior, not normalised": {"similarity": "product"},
    "the prior means, not normalised": {"prior_weight": 1e9, "similarity": "product"},
    "the posterior, by distance": {"similarity": "distance"},
    "the posterior, without the mirror image": {"mirror": False},
}


def measure(folder, changes):
    run = read_run(folder, None)
    learner = build(run.settings.overridden(**changes), run.problem)
    test = ccgjax.data.load("cifar100").test
    predicted = ccgjax.predict_log_proba(learner, run.state, test.inputs()).argmax(1)
    return float((predicted == test.y).mean())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    resumable("posterior", {k: functools.partial(measure, folder, v) for k, v in READINGS.items()})
