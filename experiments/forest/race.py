"""Accuracy against training time, beside River's forests. Needs an otherwise idle machine.

python -m experiments.forest.race FOLDER
"""

import functools

import river
from matplotlib.figure import Figure
from river import forest

from experiments.common import IMAGES, resumable
from experiments.forest import common

# Chosen on validation rows: the smallest forms that matched the 100-tree AMF there.
OURS = {
    "small diagonal": {"covariance": "diagonal", "trees": 8, "depth": 6},
    "small full": {"covariance": "full", "features": 24, "trees": 16, "depth": 5},
    "default": {},
}
# On satimage the AMF falls between those, so it gets the sizes in between too.
BETWEEN = {
    "16 trees, depth 6": {"trees": 16, "depth": 6, "features": 24},
    "16 trees, depth 7": {"trees": 16, "depth": 7, "features": 16},
    "32 trees, depth 6": {"trees": 32, "depth": 6, "features": 16},
}
RIVERS = {"AMF": (forest.AMFClassifier, (10, 100)), "ARF": (forest.ARFClassifier, (3, 10))}


def race(name):
    """The small tables are quick and noisy, so ours and the AMF get three seeds there."""
    seeds = range(3 if name in ("dna", "satimage") else 1)
    tables = {seed: common.load(name, seed) for seed in seeds}
    runs = {
        "ccgjax": {
            label: common.mean_of([common.ours(tables[s], s, **options) for s in seeds])
            for label, options in (OURS | BETWEEN if name == "satimage" else OURS).items()
        }
    }
    for side, (make, sizes) in RIVERS.items():
        runs[side] = {
            f"{n} trees": common.mean_of(
                [
                    common.rivers(make(n, seed=s), tables[s])
                    for s in (seeds if side == "AMF" else [0])
                ]
            )
            for n in sizes
        }
    return runs


def plot(results, path):
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    for axes, (name, sides) in zip(figure.subplots(1, 4), results.items(), strict=True):
        for side, runs in sides.items():
            points = sorted((run["seconds"], run["accuracy"]) for run in runs.values())
            axes.plot(*zip(*points, strict=True), "o-", label=side)
        axes.set(title=name, xscale="log", xlim=(0.08, 80), xlabel="training time (s)")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("test accuracy (%)")
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)


def main():
    jobs = {name: functools.partial(race, name) for name in common.TABLES}
    results = resumable("forest-race", jobs | {"river": lambda: river.__version__})
    results = {name: results[name] for name in common.TABLES}
    plot(results, IMAGES / "forest-race.png")


if __name__ == "__main__":
    main()
