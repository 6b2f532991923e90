"""A program that keeps running: 200 lessons of one sentence, each followed by a prediction.

    python experiments/teaching/rounds.py BANKING/banking_data

It uses only public names, so PYTHONPATH may hold another release. It prints JSON.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import ccgjax

ROUNDS, FIRST, LAST = 200, 12, 36


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def one_command(model, sentence):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        Path(folder, "one.txt").write_text(sentence)
        times = []
        for _ in range(6):  # the first compiles
            began, command = time.perf_counter(), ["-m", "ccgjax", "predict", "model", "one.txt"]
            subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
            times.append(time.perf_counter() - began)
    return float(np.median(times[1:]))


def main(root):
    rows = pd.read_csv(Path(root, "train.csv")).sample(frac=1, random_state=0)
    by_class = [list(group.text) for _, group in rows.groupby("category")][:LAST]
    first = [(by_class[c].pop(), c) for c in range(FIRST) for _ in range(20)]
    model = ccgjax.Model().learn(*map(list, zip(*first, strict=True)))
    model.predict([text for text, _ in first[:50]])

    compiled, times, compiling, rng = [], [], 0, np.random.default_rng(0)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "backend_compile" in event else None
    )
    before = peak_megabytes()
    for turn in range(ROUNDS):
        count = FIRST + 1 + turn * (LAST - FIRST) // ROUNDS
        label = count - 1 if count > len(model.classes) else int(rng.integers(count))
        compiled.clear()
        began = time.perf_counter()
        model = model.learn([by_class[label].pop()], [label])
        model.predict([by_class[rng.integers(count)].pop()])
        times.append(time.perf_counter() - began)
        compiling += bool(compiled)
    assert len(model.classes) == LAST
    result = {"rounds_that_compile": compiling, "growth_mb": round(peak_megabytes() - before)}
    result |= {"median_ms": round(1000 * np.median(times), 1), "total_s": round(sum(times), 1)}
    print(json.dumps(result | {"command_s": round(one_command(model, first[0][0]), 2)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
