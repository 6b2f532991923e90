"""Kills `ccgjax learn` and `ccgjax forget` twenty times each, and opens what they leave.

    python -m experiments.teaching.kills BANKING/banking_data

Writing is a small part of a command's time, so every other kill waits for it to begin.
"""

import collections
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import ccgjax
from ccgjax import checkpoint
from experiments.common import save_result


def same(first, second):
    (ours, about), (theirs, other) = (checkpoint.read_arrays(p, "model") for p in (first, second))
    names = ours.keys() - {"examples/time"}
    return about == other and all(np.array_equal(ours[name], theirs[name]) for name in names)


def kills(verb, old, lesson, rng):
    model, new, partial = (old.with_name(name) for name in ("model", verb, ".model.partial"))

    def start():
        shutil.copy(old, model)
        partial.unlink(missing_ok=True)
        command = [sys.executable, "-m", "ccgjax", verb, model, lesson]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def until(process, is_writing):
        while process.poll() is None and partial.exists() != is_writing:
            time.sleep(0.0005)
        return time.perf_counter()

    for _ in range(2):  # the first compiles
        began, process = time.perf_counter(), start()
        writing = -until(process, True) + until(process, False)
        assert process.wait() == 0
        whole = time.perf_counter() - began
    shutil.copy(model, new)
    assert not same(old, new)

    found = collections.Counter(old=0, new=0, neither=0)
    while found["old"] + found["new"] + found["neither"] < 20:
        process = start()
        if aimed := (found["old"] + found["new"] + found["neither"]) % 2:
            until(process, True)
        time.sleep(rng.uniform(0, 1.5 * writing if aimed else whole))
        process.kill()
        if process.wait():  # or else it had ended
            found["old" if same(model, old) else "new" if same(model, new) else "neither"] += 1
            found["while_writing"] += partial.exists()
    return dict(found), new


def main(root):
    rows, rng = pd.read_csv(Path(root, "train.csv"))[::10], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        rows[::20].to_csv(lesson := Path(folder, "lesson.csv"), index=False)
        ccgjax.Model().learn(rows.drop(rows.index[::20])).save(first := Path(folder, "first"))
        learning, learnt = kills("learn", first, lesson, rng)
        result = {"learn": learning, "forget": kills("forget", learnt, lesson, rng)[0]}
    print(result)
    save_result("teaching-kills", result)


if __name__ == "__main__":
    main(*sys.argv[1:])
