"""Accuracy and log loss after one pass over raw columns, as means of three seeds.

python -m experiments.forest.accuracy FOLDER
"""

from functools import partial

import numpy as np
from river.forest import AMFClassifier
from sklearn.ensemble import RandomForestClassifier

from experiments.common import resumable
from experiments.forest import common


def over_seeds(name, fit, validation=False):
    seeds = range(100, 103) if validation else range(3)
    return common.mean_of([fit(common.load(name, seed, validation), seed) for seed in seeds])


def in_turn(fit, table, seed):
    """Two classes a task, in the seed's order."""
    task = np.random.default_rng(seed).permutation(table.y.max() + 1)[table.y] // 2
    order = np.argsort(task, stable=True)
    return fit(table._replace(x=table.x[order], y=table.y[order]), seed)


def mondrian_forest(table, seed):
    return common.rivers(AMFClassifier(100, seed=seed), table)


def offline_forest(table, seed):
    forest = RandomForestClassifier(100, random_state=seed).fit(table.x, table.y)
    return common.score(forest.predict_proba(table.x_test), table.y_test)


SHUFFLED = {
    "default": common.ours,
    "exact": partial(common.ours, **common.EXACT),
    "offline forest": offline_forest,
}
IN_TURN = {
    "default": common.ours,
    "no memory": partial(common.ours, memory=0),
}


def main():
    jobs = {}
    for name in common.TABLES:
        jobs |= {f"{name}, {k}": partial(over_seeds, name, fit) for k, fit in SHUFFLED.items()}
        for label, fit in IN_TURN.items() if name != "dna" else ():
            jobs[f"{name}, in turn, {label}"] = partial(over_seeds, name, partial(in_turn, fit))
    for name in common.TABLES[1:]:
        jobs[f"{name}, in turn, AMF"] = lambda n=name: in_turn(mondrian_forest, common.load(n), 0)
    for name in ("dna", "satimage"):
        for leaves in ("closed-form", "newton"):
            fit = partial(common.ours, **common.EXACT | {"trees": 8, "depth": 5, "leaves": leaves})
            jobs[f"{name}, validation, {leaves}"] = partial(over_seeds, name, fit, validation=True)
    resumable("forest-accuracy", jobs)


if __name__ == "__main__":
    main()
