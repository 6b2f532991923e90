"""What a table's lessons and edits cost, as the model grows. It needs an idle machine.

    python experiments/teaching/lessons.py

It uses only public names, so PYTHONPATH may hold another release. It prints JSON.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import ccgjax
from ccgjax.estimators import CommitteeClassifier


def table(count, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=count)
    x = rng.normal(size=(count, 12)) + 2 * np.eye(12)[y]
    return (
        pd.DataFrame(x.round(4)).add_prefix("x").assign(site=rng.choice([*"abc"], count), label=y)
    )


def median_ms(call, turns):
    times = []
    for turn in range(turns + 1):  # the first compiles
        began = time.perf_counter()
        call(turn)
        times.append(time.perf_counter() - began)
    return round(1000 * float(np.median(times[1:])), 3)


def measured(method, count, folder):
    (rows := table(count, 0)).to_csv(path := Path(folder, "rows.csv"), index=False)
    models, more = [], table(20, 1)

    def answered(model):
        return model.predict(more[:1])

    def lesson(_):
        models[:] = [ccgjax.Model(method).learn(path)]
        answered(models[0])

    found = {"lesson": median_ms(lesson, 1 if count > 10_000 else 3)}
    found["one more"] = median_ms(lambda i: answered(models[0].learn(more[i : i + 1])), 9)
    if method == "blend" or hasattr(ccgjax.Model, "examples"):  # 0.3.0's committee cannot forget
        found["an edit"] = median_ms(lambda i: answered(models[0].forget(rows[i : i + 1])), 1)
    return {f"{method}, {count}, {name}": ms for name, ms in found.items()}


def main():
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        for method in ("committee", "blend"):
            result |= measured(method, 5000, folder) | measured(method, 50_000, folder)
    rows = table(3000, 0)
    x, y = rows.iloc[:, :12].to_numpy(), rows.label.to_numpy()
    stream = CommitteeClassifier().fit(x[:1000], y[:1000])

    def hundred_rows(turn):
        for row in range(1000 + 100 * turn, 1100 + 100 * turn):
            stream.partial_fit(x[row : row + 1], y[row : row + 1])
        stream.predict(x[:1])

    print(json.dumps(result | {"partial_fit, one row": median_ms(hundred_rows, 15) / 100}))


if __name__ == "__main__":
    main()
