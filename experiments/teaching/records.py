"""A model with no options beside logistic regression, on real records and on a new class.

    python -m experiments.teaching.records FOLDER [ours|peers]

FOLDER has the files that docs/results/model.md names. Add "validation" to choose defaults.
"""

import functools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder

import ccgjax
from ccgjax.data.held_out import rank_in_class
from ccgjax.model.backbone import Backbone
from ccgjax.nets.sentences import USUAL_ENCODER
from experiments.common import resumable
from experiments.teaching import records_data
from experiments.teaching.common import embedding_once, keep_embeddings

SPLITS, NEW_CLASSES = range(3), 5
TFIDF = {
    "words": {"ngram_range": (1, 2), "token_pattern": r"[^\s.,;:!?()\"']+"},
    "characters": {"ngram_range": (2, 5), "analyzer": "char_wb", "min_df": 2},
}


def over_three_days(rows, **options):
    with tempfile.TemporaryDirectory() as folder:
        ccgjax.Model(**options).save(path := Path(folder, "model"))
        for day in range(3):
            rows[day::3].to_csv(lesson := Path(folder, f"{day}.csv"), index=False)
            ccgjax.Model.load(path).learn(lesson).save(path)
        return ccgjax.Model.load(path)


def ours(task, learnt, tests, **options):
    model = over_three_days(learnt, **options)
    found, truth = model.predictions(tests), tests.label.to_numpy()
    right = found.label.to_numpy() == truth
    return {
        "accuracy": right.mean(),
        "estimate": model.accuracy,
        "answers": (found.probability.to_numpy(), right),
        "balanced": balanced_accuracy_score(truth, model.predict(tests, priors="uniform")),
    }


@functools.cache
def embedder():
    return embedding_once(Backbone.for_text(USUAL_ENCODER), (), "text")


def peer_inputs(task, learnt, tests, kind):
    """Each text's embedding, or TF-IDF of them all; and then any other columns, one-hot."""
    both = pd.concat([learnt, tests])
    if kind == "embedding":
        x = np.hstack([embedder()(both[column].to_numpy(object)) for column in task.texts])
    else:
        texts = both[task.texts].agg(" ".join, axis=1)
        words = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **TFIDF[kind])
        x = words.fit(texts[: len(learnt)]).transform(texts)
    if task.others:
        coder = OneHotEncoder(handle_unknown="ignore", dtype=np.float32).fit(learnt[task.others])
        x = sparse.hstack([x, coder.transform(both[task.others])], "csr")
    return x[: len(learnt)], x[len(learnt) :]


def peer(task, learnt, tests, kind, balanced=False):
    x, x_test = peer_inputs(task, learnt, tests, kind)
    model = LogisticRegressionCV(
        Cs=[0.3, 3, 30, 300],
        cv=KFold(3, shuffle=True, random_state=0),
        scoring="balanced_accuracy" if balanced else "accuracy",
        class_weight="balanced" if balanced else None,
        max_iter=300,
    )
    return model.fit(x, learnt.label).predict(x_test)


def peers(task, learnt, tests, kind):
    truth = tests.label.to_numpy()
    return {
        "accuracy": (peer(task, learnt, tests, kind) == truth).mean(),
        "balanced": balanced_accuracy_score(truth, peer(task, learnt, tests, kind, True)),
    }


def over_splits(root, name, side, validation=False, splits=SPLITS, **options):
    task = records_data.load(root, name)
    runs = [side(task, *records_data.split(task, n, validation), **options) for n in splits]
    answers = [run.pop("answers") for run in runs if "answers" in run]
    means = pd.DataFrame(runs).mean()
    if answers:  # pooled, as a few hundred answers give a large error by chance alone
        means["calibration_error"] = ccgjax.metrics.calibration_error(
            *map(np.concatenate, zip(*answers, strict=True))
        )
    return (100 * means).round(2).to_dict()


def new_classes(root, side):
    """Five of Banking77's classes have five sentences each, and come in a lesson of their own."""
    task, recalls = records_data.load(root, "Banking77"), []
    for number in SPLITS:
        rng, (learnt, tests) = np.random.default_rng(number), records_data.split(task, number)
        new = rng.choice(np.unique(learnt.label), NEW_CLASSES, replace=False)
        is_new, tests = learnt.label.isin(new), tests[tests.label.isin(new)]
        few = learnt[is_new]
        few = few[rank_in_class(pd.factorize(few.label)[0], rng) < 5]
        if side == "ours":
            found = ccgjax.Model().learn(learnt[~is_new]).learn(few).predict(tests)
        else:
            found = peer(task, pd.concat([learnt[~is_new], few]), tests, side)
        recalls.append(balanced_accuracy_score(tests.label, found))
    return {"recall": round(100 * float(np.mean(recalls)), 2)}


def main(root, which="ours peers"):
    keep_embeddings()
    warnings.simplefilter("ignore")
    if which == "validation":
        for name in records_data.TASKS:
            print(name, over_splits(root, name, ours, validation=True))
        return
    if "ours" in which:
        jobs = {n: functools.partial(over_splits, root, n, ours) for n in records_data.TASKS}
        resumable("records", jobs | {"new classes": lambda: new_classes(root, "ours")})
    jobs = {}
    for kind in ("embedding", *TFIDF) if "peers" in which else ():
        jobs[f"new classes, {kind}"] = functools.partial(new_classes, root, kind)
        for name in records_data.TASKS:
            jobs[f"{name}, {kind}"] = functools.partial(over_splits, root, name, peers, kind=kind)
    resumable("records-peers", jobs)


if __name__ == "__main__":
    main(*sys.argv[1:])
