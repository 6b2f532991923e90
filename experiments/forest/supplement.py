"""The experiments of the paper's supplement. USPS stands in for its Kinect data.

    python -m experiments.forest.supplement FOLDER

The timing table needs an otherwise idle machine.
"""

import functools

import jax
import numpy as np
from matplotlib.figure import Figure

import ccgjax
from ccgjax.bayes.forest import Forest
from ccgjax.estimators import BayesianForestClassifier
from experiments.common import IMAGES, resumable
from experiments.forest import common

FULL = common.EXACT | {"trees": 8, "depth": 7, "features": "all", "covariance": "full"}
SUBSET = FULL | {"features": 16}
VARIANTS = {
    "BOF": FULL,
    "BOF-P": FULL | {"projection": 24},
    "BOF-B": FULL | {"bagging": True},
    "BOF-BP": FULL | {"projection": 24, "bagging": True},
    "BOF-S": SUBSET,
    "BOF-SD": SUBSET | {"covariance": "diagonal"},
}
SIZES, ROWS = (1, 2, 4, 8, 16), (250, 500, 1000, 2000, 4000, 7291)


def first_trees(state, count):
    def cut(node):
        return jax.tree.map(lambda a: a[:count], node) if isinstance(node, Forest) else node

    return jax.tree.map(cut, state, is_leaf=lambda node: isinstance(node, Forest))


def ensemble_effect(depth):
    """Figure 5. Trees learn independently, so the first n of a forest are a forest of n."""
    table = common.load("usps")
    model = BayesianForestClassifier(**SUBSET | {"trees": max(SIZES), "depth": depth})
    scores = {size: [] for size in SIZES}
    for start, end in zip((0, *ROWS), ROWS, strict=False):
        state = model.partial_fit(table.x[start:end], table.y[start:end]).state_
        for size in SIZES:
            model.state_ = first_trees(state, size)
            scores[size].append(round(100 * model.score(table.x_test, table.y_test), 2))
        model.state_ = state
    return scores


def loss_curves():
    """Figure 6: section C.3's loss every 50 rows, for depths 3 to 8, averaged over five seeds."""
    learner, curves = ccgjax.bof(num_classes=10, **SUBSET | {"depth": range(3, 9)}), []
    for seed in range(5):
        table, key = common.load("usps", seed), jax.random.key(seed)
        batches = [
            ccgjax.make_batch(table.x[i : i + 50], table.y[i : i + 50]) for i in range(0, 2000, 50)
        ]
        chunks = ccgjax.train(
            learner, key, jax.jit(learner.init)(key, batches[0]), batches, chunk_size=1
        )
        curves.append([chunk.state.latest.cumulative_loss for chunk in chunks])
    return dict(zip(range(3, 9), np.mean(curves, 0, dtype=float).T.round(3).tolist(), strict=True))


def timing(name, variant):
    return common.ours(common.load(name), **VARIANTS[variant])


def plot(results, path):
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    *ensembles, losses = figure.subplots(1, 3)
    for axes, depth in zip(ensembles, (7, 8), strict=True):
        for size, scores in results[f"ensemble, depth {depth}"].items():
            axes.plot(ROWS, scores, "o-", ms=3, label=f"trees: {size}")
        axes.set(title=f"BOF-S on USPS, depth {depth}", ylabel="test accuracy (%)", xscale="log")
        axes.set_xticks(ROWS, ROWS)
        axes.minorticks_off()
    for depth, curve in results["loss curves"].items():
        losses.plot(range(50, 2001, 50), curve, label=f"depth {depth}")
    losses.set(title="BOF-S on USPS, 8 trees", ylabel="cumulative loss")
    for axes in figure.axes:
        axes.set_xlabel("training rows")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=90)


def main():
    jobs = {f"ensemble, depth {d}": functools.partial(ensemble_effect, d) for d in (7, 8)}
    plot(
        resumable("forest-curves", jobs | {"loss curves": loss_curves}),
        IMAGES / "forest-curves.png",
    )
    resumable(
        "forest-variants",
        {
            f"{name}, {variant}": functools.partial(timing, name, variant)
            for name in ("dna", "dna-60", "satimage", "usps")
            for variant in VARIANTS
        },
    )


if __name__ == "__main__":
    main()
