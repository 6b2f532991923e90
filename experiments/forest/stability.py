"""Long and awkward streams in float32.

python -m experiments.forest.stability FOLDER
"""

import jax
import numpy as np
import psutil

from ccgjax.estimators import BayesianForestClassifier
from experiments.common import resumable
from experiments.forest import common


def finite(state):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


def checkpoints(pieces, x_test, y_test):
    """Test accuracy and resident memory after each piece of a stream."""
    model, scores, megabytes = BayesianForestClassifier(), [], []
    for piece in pieces:
        scores.append(round(100 * model.partial_fit(*piece).score(x_test, y_test), 2))
        megabytes.append(round(psutil.Process().memory_info().rss / 1e6))
    return {"accuracy": scores, "megabytes": megabytes, "finite": finite(model.state_)}


def ten_passes():
    table = common.load("letter")
    return checkpoints([(table.x, table.y)] * 10, table.x_test, table.y_test)


def a_million_rows():
    """Four classes, the quadrants of two noisy linear scores of 8 columns."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(8, 2))

    def draw(rows):
        x = rng.normal(size=(rows, 8))
        return x, (x @ weights + 0.2 * rng.normal(size=(rows, 2)) > 0) @ [1, 2]

    return checkpoints((draw(100_000) for _ in range(10)), *draw(10_000))


def awkward_columns():
    table, results = common.load("satimage"), {}
    for name, change in {
        "as they are": lambda x: x,
        "scaled by 1e6": lambda x: x * 1e6,
        "4 constant columns added": lambda x: np.hstack([x, np.ones((len(x), 4))]),
        "4 columns duplicated": lambda x: np.hstack([x, x[:, :4]]),
    }.items():
        results[name] = checkpoints(
            [(change(table.x), table.y)], change(table.x_test), table.y_test
        )
    return results


if __name__ == "__main__":
    jobs = (a_million_rows, awkward_columns, ten_passes)
    resumable("forest-stability", {job.__name__: job for job in jobs})
