"""The forest's own speed. Needs an otherwise idle machine.

python -m experiments.forest.speed FOLDER
"""

from functools import partial

import jax
import numpy as np
from river import forest as river_forest

from ccgjax._fast import forest as fast_forest
from ccgjax._fast import trees as fused
from ccgjax.bayes import forest, trees
from ccgjax.estimators import BayesianForestClassifier
from experiments.common import resumable
from experiments.forest import common
from experiments.forest.common import timed


def blocks_against_plain(rows=256):
    """8 trees of depth 7 with full covariances over all 180 features of dna."""
    table = common.load("dna")
    x = (table.x - table.x.mean(0)) / table.x.std(0)
    examples = trees.Example(
        x[:rows], table.y[:rows], np.ones((rows, 3), bool), np.ones(rows, bool)
    )
    start = forest.prior(
        jax.random.key(0), forest.ForestShape(8, 7, 180, 3, None, None, False), 1e-3
    )
    seconds, predictions = {}, {}
    ways = {"blocks": fast_forest.learn_each, "plain": partial(trees.learn_each, learn=fused.learn)}
    for name, learn_each in ways.items():
        learn_tree = partial(learn_each, count=rows, rule=trees.Rule())
        learn = jax.jit(partial(forest.learn_trees, learn_tree=learn_tree))
        jax.block_until_ready(learn(start, examples))  # compiles, and touches its memory
        (_, predictions[name]), seconds[name] = timed(
            lambda f=learn: jax.block_until_ready(f(start, examples))
        )
    return {
        **{f"{name}_ms_a_row": round(1000 * s / rows, 2) for name, s in seconds.items()},
        "speedup": round(seconds["plain"] / seconds["blocks"], 1),
        "largest_difference": float(np.abs(predictions["plain"] - predictions["blocks"]).max()),
    }


def latency_and_throughput():
    """The default forest and River's 100-tree AMF, on satimage."""
    table, ours = common.load("satimage"), BayesianForestClassifier()
    ours.fit(table.x[:256], table.y[:256])
    amf, rows = river_forest.AMFClassifier(100, seed=0), common.as_dicts(table.x[:1000])

    def one_by_one():
        for i in range(len(rows)):
            ours.partial_fit(table.x[[i]], table.y[[i]])
        return ours.depth_  # which waits for the last row

    ours.partial_fit(table.x[[0]], table.y[[0]])  # compiles
    pairs = list(zip(rows, table.y.tolist(), strict=False))
    _, seconds = timed(one_by_one)
    _, theirs = timed(lambda: [amf.learn_one(*pair) for pair in pairs])

    rates = {"AMF": len(rows) / timed(lambda: list(map(amf.predict_proba_one, rows)))[1]}
    for how in ("posterior", "path"):
        ours.set_params(prediction=how).predict_proba(table.x)
        rates[how] = len(table.x) / timed(lambda: ours.predict_proba(table.x))[1]
    return {
        "one_row_ms": {
            "ccgjax": round(1000 * seconds / len(rows), 2),
            "AMF": round(1000 * theirs / len(rows), 2),
        },
        "predictions_a_second": {name: round(rate) for name, rate in rates.items()},
    }


def least_seconds(table, forms, rounds):
    """Each form's quickest pass, as they take turns."""
    runs = [
        {k: common.ours(table, **options) for k, options in forms.items()} for _ in range(rounds)
    ]
    return {form: min(run[form]["seconds"] for run in runs) for form in forms}


def against_exact():
    forms = {"default": {}, "exact": common.EXACT}
    return {name: least_seconds(common.load(name), forms, 1) for name in common.TABLES}


def cost_of_rehearsal():
    forms = {"default": {}, "no memory": {"memory": 0}}
    return {name: least_seconds(common.load(name), forms, 3) for name in ("letter", "satimage")}


if __name__ == "__main__":
    jobs = (latency_and_throughput, against_exact, cost_of_rehearsal, blocks_against_plain)
    resumable("forest-speed", {job.__name__: job for job in jobs})
