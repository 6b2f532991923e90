"""Long and awkward streams in float32, and drift.

python -m experiments.forest.stability FOLDER
"""

import jax
import numpy as np
from river import forest as river_forest

import ccgjax
from ccgjax.estimators import BayesianForestClassifier
from experiments.common import resumable
from experiments.forest import common

# Chosen on elec2's first 9,000 rows, from 0.01, 0.03, 0.1 and 0.3.
DRIFT, TUNING_ROWS = {"depth": 4, "forgetting": 0.03}, 9000


def finite(state):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


def checkpoints(pieces, x_test, y_test, **options):
    """Test accuracy after each piece of a stream."""
    model = BayesianForestClassifier(**options)
    scores = [round(100 * model.partial_fit(*p).score(x_test, y_test), 2) for p in pieces]
    return {"accuracy": scores, "finite": finite(model.state_)}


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

    return checkpoints((draw(100_000) for _ in range(10)), *draw(10_000), trees=4, depth=5)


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


def elec2():
    """Each row is predicted, without its label, before it is learnt."""
    with np.load(common.folder() / "elec2.npz") as arrays:
        x, y = arrays["x_train"].astype(np.float32), arrays["y_train"]

    def ours(**options):
        learner, key = ccgjax.bof(num_classes=2, **options), jax.random.key(0)

        def step(state, row):
            label = learner.predictor(state)(row.x, None, None).argmax()
            return learner.update(key, state, row)[0], label

        rows = ccgjax.make_batch(x, y)
        state, labels = jax.lax.scan(
            step, learner.init(key, rows), jax.tree.map(lambda a: a[:, None], rows)
        )
        return labels, finite(state)

    def arf():
        model = river_forest.ARFClassifier(seed=0)
        for row, label in zip(common.as_dicts(x), y.tolist(), strict=True):
            yield model.predict_one(row)
            model.learn_one(row, label)

    def scores(labels, sound=None):
        right = 100.0 * (np.asarray(labels) == y)
        result = {
            "all": round(right.mean(), 2),
            "after tuning": round(right[TUNING_ROWS:].mean(), 2),
        }
        return result if sound is None else result | {"finite": sound}

    return {
        "the last label": scores(np.roll(y, 1)),
        "River's ARF": scores(list(arf())),
        "ccgjax, default": scores(*ours()),
        "ccgjax, forgetting": scores(*ours(**DRIFT)),
    }


if __name__ == "__main__":
    resumable(
        "forest-stability",
        {f.__name__: f for f in (awkward_columns, elec2, ten_passes, a_million_rows)},
    )
