"""A model with no options, taught photos and text over three days, and shown unknown classes.

python -m experiments.teaching.accuracy CALTECH/101_ObjectCategories BANKING/banking_data
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import ccgjax
from ccgjax.data.held_out import rank_in_class
from experiments.common import resumable
from experiments.teaching.common import features, keep_embeddings, logistic_regression

STRENGTHS = (1, 10, 100, 1000)


def over_three_days(inputs, labels, write):
    """Each day brings a third of the classes, and more examples of the earlier ones."""
    rng, y = np.random.default_rng(0), np.unique(labels, return_inverse=True)[1]
    days = np.maximum(y % 3, rng.integers(3, size=len(y)))
    with tempfile.TemporaryDirectory() as folder:
        ccgjax.Model().save(path := Path(folder, "model"))
        for day in range(3):
            lesson = write(Path(folder, str(day)), inputs[days == day], labels[days == day])
            ccgjax.Model.load(path).learn(lesson).save(path)
        return ccgjax.Model.load(path)


def as_folders(root, files, labels):
    for file, label in zip(files, labels, strict=True):
        (root / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / label)
    return root


def as_table(root, sentences, labels):
    pd.DataFrame({"text": sentences, "intent": labels}).to_csv(f"{root}.csv", index=False)
    return f"{root}.csv"


def scored(draws, inputs, labels, tests, truth, write):
    """Means over the draws. The peer gets whichever strength does best on the test set."""
    runs, z = [], None
    for draw in draws:
        model = over_three_days(inputs[draw], labels[draw], write)
        found, z = model.predictions(tests), features(model, tests) if z is None else z
        right, x = found.label.to_numpy() == truth, features(model, list(inputs[draw]))
        run = {
            "accuracy": right.mean(),
            "estimate": np.nan if model.accuracy is None else model.accuracy,
            "calibration_error": ccgjax.metrics.calibration_error(
                found.probability.to_numpy(), right
            ),
            "below_0.05": (found.familiarity < 0.05).mean(),
        }
        peers = {c: logistic_regression(x, labels[draw], c).score(z, truth) for c in STRENGTHS}
        runs.append(run | peers)
    means = (100 * pd.DataFrame(runs).mean()).round(2).dropna()
    best = {"logistic_regression": means[list(STRENGTHS)].max(), "draws": len(runs)}
    return means.drop(list(STRENGTHS)).to_dict() | best | {"tests": len(truth)}


def caltech(root, per_class):
    """Of 40 random photos a class, or all that it has, 20 are to draw from and the rest test."""
    rng = np.random.default_rng(0)
    classes = [c for c in sorted(Path(root).iterdir()) if c.name != "BACKGROUND_Google"]
    chosen = [rng.permutation(sorted(c.glob("*.jpg")))[:40] for c in classes]
    files, rank = np.concatenate(chosen), np.concatenate([np.arange(len(c)) for c in chosen])
    labels = np.array([file.parent.name for file in files])
    draws = [rank // per_class == draw for draw in range(min(20 // per_class, 5))]
    return scored(draws, files, labels, list(files[rank >= 20]), labels[rank >= 20], as_folders)


def banking(root, per_class):
    train, test = (pd.read_csv(Path(root, f"{name}.csv")) for name in ("train", "test"))
    sentences, labels = train.text.to_numpy(object), train.category.to_numpy(str)
    y = np.unique(labels, return_inverse=True)[1]
    ranks = [rank_in_class(y, np.random.default_rng(seed)) for seed in range(3)]
    draws = [rank < per_class for rank in ranks] if per_class else [y >= 0]
    return scored(draws, sentences, labels, list(test.text), test.category.to_numpy(str), as_table)


def unknown_classes():
    """Half of CIFAR-100 is known, from 20 photos a class. Each of all 100 gives 20 to test on."""
    data, known = ccgjax.data.load("cifar100"), np.random.default_rng(0).permutation(100)[:50]

    def first_of(split, classes):
        return split.select(np.concatenate([np.flatnonzero(split.y == c)[:20] for c in classes]))

    train, test = first_of(data.train, known), first_of(data.test, range(100))
    found = ccgjax.Model().learn(train.inputs(), train.y).predictions(test.inputs())
    is_known, low = np.isin(test.y, known), found.familiarity < 0.05
    shares = {
        "auroc": roc_auc_score(is_known, found.familiarity),
        "auroc_of_probability": roc_auc_score(is_known, found.probability),
        "known_below_0.05": low[is_known].mean(),
        "unknown_below_0.05": low[~is_known].mean(),
    }
    return {name: round(100 * share, 2) for name, share in shares.items()}


def main(photos, text):
    keep_embeddings()
    jobs = {f"banking, {n or 'all'}": partial(banking, text, n) for n in (20, None)}
    jobs |= {f"caltech, {n}": partial(caltech, photos, n) for n in (1, 5, 20)}
    resumable("teaching", jobs | {"unknown classes": unknown_classes})


if __name__ == "__main__":
    main(*sys.argv[1:])
