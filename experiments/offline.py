"""Offline logistic regression on the features of frozen.toml, and the heads in other orders.

python -m experiments.offline
"""

import functools
import itertools
import time

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression

import ccgjax
from experiments.common import resumable


@functools.cache
def features():
    net = ccgjax.nets.pretrained("dinov2-small", size=126)
    return ccgjax.data.embedded(ccgjax.data.load("cifar100"), net)


def logistic_regression():
    def fit(data, c):
        began, mean = time.perf_counter(), data.train.inputs().mean(0)
        model = LogisticRegression(C=c, max_iter=1000).fit(data.train.inputs() - mean, data.train.y)
        seconds = time.perf_counter() - began
        return {"accuracy": model.score(data.test.inputs() - mean, data.test.y), "seconds": seconds}

    held = features().validation(0.1, seed=100)
    search = {c: fit(held, c)["accuracy"] for c in (0.0003, 0.001, 0.003, 0.01)}
    best = max(search, key=search.get)
    return fit(features(), best) | {"C": best, "validation": search}


def orders(learner):
    """How far the test probabilities differ between three cuts and orders of the stream."""
    data, key, found = features(), jax.random.key(0), []
    for stream in [
        ccgjax.data.class_incremental(data, batch_size=256, seed=0),
        ccgjax.data.class_incremental(data, batch_size=100, seed=1),
        ccgjax.data.shuffled(data, batch_size=256),
    ]:
        for progress in ccgjax.train(learner, key, learner.init(key, stream[0]), stream):
            state = progress.state
        found.append(np.exp(ccgjax.predict_log_proba(learner, state, data.test.inputs())))
    pairs = list(itertools.combinations(found, 2))
    return {
        "largest_difference": max(float(np.abs(a - b).max()) for a, b in pairs),
        "labels_changed": max(int((a.argmax(1) != b.argmax(1)).sum()) for a, b in pairs),
    }


if __name__ == "__main__":
    heads = {
        "class-means": ccgjax.class_means(num_classes=100),
        "lda": ccgjax.lda(num_classes=100, shrinkage=0.01),
        "random-lda": ccgjax.lda(num_classes=100, shrinkage=0.01, random_features=4000),
    }
    jobs = {name: functools.partial(orders, head) for name, head in heads.items()}
    resumable("offline", {"logistic regression": logistic_regression} | jobs)
