"""Labels that the model suggests, beside twice as many random ones.

python -m experiments.teaching.suggestions FOLDER
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ccgjax
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.readers.options import Pixels
from experiments.common import resumable
from experiments.teaching.common import keep_embeddings

START, STEP = 100, 100


def curves(pool, labels, tests, truth, most, draws=3):
    """Both sides start from the same random labels."""

    def accuracy(model):
        return 100 * (model.predict(tests) == truth).mean()

    runs = []
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(labels))
        model = start = ccgjax.Model().learn(pool[order[:START]], labels[order[:START]])
        for _ in range(START, most, STEP):
            chosen = model.suggest(pool, STEP).index
            model = model.learn(pool[chosen], labels[chosen])
        runs.append({"suggested": accuracy(model)})
        for name, end in {"random": most, "twice_random": 2 * most}.items():
            runs[-1][name] = accuracy(start.learn(pool[order[START:end]], labels[order[START:end]]))
    return pd.DataFrame(runs).mean().round(2).to_dict() | {"labels": most}


def banking(root):
    train, test = (pd.read_csv(Path(root, f"banking_data/{n}.csv")) for n in ("train", "test"))
    pool = train.sample(5000, random_state=0)
    return [side[c].to_numpy(object) for side in (pool, test) for c in ("text", "category")]


def caltech(root):
    """The pile has 20 random photos of each class, and up to 20 others are the test set."""
    rng, folders = np.random.default_rng(0), sorted(Path(root, "101_ObjectCategories").iterdir())
    folders = [folder for folder in folders if folder.name != "BACKGROUND_Google"]
    chosen = [rng.permutation(sorted(folder.glob("*.jpg")))[:40] for folder in folders]
    form, found = InputForm((224, 224, 3), "uint8", None, Pixels(whole=True)), []
    for part in (slice(20), slice(20, 40)):
        files = [file for own in chosen for file in own[part]]
        found.append(read_inputs(files, form)[1][np.arange(len(files))])
        found.append(np.array([file.parent.name for file in files]))
    return found


def growth(root):
    """Seconds to suggest 20 from piles that have been embedded. It needs an idle machine."""
    rows = pd.read_csv(Path(root, "banking_data/train.csv")).sample(frac=1, random_state=0)
    model, found = ccgjax.Model().learn(rows[:200]), {}
    for size in (1000, 10_000) * 4:
        began = time.perf_counter()
        model.suggest(list(rows.text[-size:]), 20)
        found.setdefault(str(size), []).append(time.perf_counter() - began)
    return {size: round(float(np.median(times[1:])), 3) for size, times in found.items()}


def main(root):
    keep_embeddings()
    warnings.simplefilter("ignore")
    jobs = {"Banking77": lambda: curves(*banking(root), 400)}
    jobs["Caltech-101"] = lambda: curves(*caltech(root), 300)
    return resumable("suggestions", jobs | {"seconds": partial(growth, root)})


if __name__ == "__main__":
    main(*sys.argv[1:])
