"""Accuracy and log loss after one pass over raw columns, as means of three seeds.

python -m experiments.forest.accuracy FOLDER
"""

from functools import partial

from sklearn.ensemble import RandomForestClassifier

from experiments.common import resumable
from experiments.forest import common

# For each table, the best form found on validation rows, with 64 trees and calibration.
LARGE = {
    "dna": {"depth": 6, "features": 32},
    "satimage": {"depth": 6, "features": 24},
    "usps": {"depth": 5},
    "letter": {"depth": 10, "prior": 1e-4},
}


def over_seeds(name, fit, validation=False):
    seeds = range(100, 103) if validation else range(3)
    mean = common.mean_of([fit(common.load(name, seed, validation), seed) for seed in seeds])
    return {key: mean[key] for key in ("accuracy", "log_loss")}


def offline_forest(table, seed):
    forest = RandomForestClassifier(100, random_state=seed).fit(table.x, table.y)
    return common.score(forest.predict_proba(table.x_test), table.y_test)


def main():
    jobs = {}
    for name in common.TABLES:
        jobs[f"{name}, default"] = partial(over_seeds, name, common.ours)
        jobs[f"{name}, offline forest"] = partial(over_seeds, name, offline_forest)
    for name in ("dna", "satimage"):
        for leaves in ("closed-form", "newton"):
            fit = partial(common.ours, trees=8, depth=5, leaves=leaves)
            jobs[f"{name}, validation, {leaves}"] = partial(over_seeds, name, fit, validation=True)
    for name, options in LARGE.items():
        fit = partial(common.ours, trees=64, calibrate=True, **options)
        jobs[f"{name}, large"] = partial(over_seeds, name, fit)
    resumable("forest-accuracy", jobs)


if __name__ == "__main__":
    main()
