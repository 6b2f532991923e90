"""Accuracy on old tasks, step by step after a task changes. It draws docs/images/shift.png.

DeepCCG's authors credit its class means, which are embedded afresh and so follow the network at
once, where an output layer lags. If so, the same means should rescue replay's own embedding.

python -m experiments.shift
"""

import dataclasses
import functools

import jax
import numpy as np
import optax
from jax.tree_util import Partial

import ccgjax
from ccgjax.runs.plot import new_figure, save_figure
from experiments.common import IMAGES, resumable

SEEDS, STEPS = (0, 1, 2), (0, 1, 2, 3, 5, 8, 12, 20, 35, 60, 100)
NET, HEAD = ccgjax.as_embedding(ccgjax.nets.ResNet18()), ccgjax.bayes.gaussian_head()
DEEPCCG = ccgjax.deepccg(NET, optax.sgd(0.1), num_classes=10, embed_size=20)
REPLAY = ccgjax.er(NET, optax.sgd(0.1), num_classes=10, memory_size=100)


def predict_by_means(params, posterior, x, task, allowed):
    return HEAD.log_predictive(posterior, NET.infer(params, {}, x), allowed)


def class_means(state):
    """DeepCCG's Eq. 2, on replay's network and memory."""
    params, stored = state.model.params["net"], state.memory
    posterior = HEAD.posterior(NET.infer(params, {}, stored.x), stored.y, stored.mask, 10)
    return Partial(predict_by_means, params, posterior)


READERS = {
    "deepccg": {"DeepCCG": DEEPCCG},
    "er": {"replay": REPLAY, "replay, read by class means": REPLAY._replace(predictor=class_means)},
}


def measure(method, seed):
    """For each reader, the mean accuracy on the earlier tasks, (changes of task, STEPS)."""
    data = ccgjax.data.load("cifar10").limit(500, seed=seed)
    data = dataclasses.replace(data, test=data.test.select(np.arange(2000)))
    stream, readers = ccgjax.data.disjoint(data, seed=seed), READERS[method]
    learner, key = next(iter(readers.values())), jax.random.key(seed)
    starts = stream.boundaries[:-1]
    stops = {start + step for start in starts for step in STEPS}
    curves = {name: [[] for _ in starts] for name in readers}
    for progress in ccgjax.train(learner, key, learner.init(key, stream[0]), stream, stops=stops):
        for old, start in enumerate(starts):
            for name, reader in readers.items() if progress.step - start in STEPS else ():
                scores = ccgjax.evaluate(reader, progress.state, stream, tasks=old + 1)
                curves[name][old].append(scores.accuracy)
    return curves


def by_reader(results):
    """Percentages, (seeds, STEPS), averaged over the changes of task."""
    return {
        name: 100 * np.mean([results[f"{method} {seed}"][name] for seed in SEEDS], 1)
        for method, readers in READERS.items()
        for name in readers
    }


def draw(results):
    figure = new_figure("Task-incremental CIFAR-10: earlier tasks, as a new one begins", (7, 3.4))
    axes = figure.subplots()
    readers = by_reader(results)
    # A seed's order of classes moves all three curves together, by much more than they differ.
    levels = np.mean(list(readers.values()), (0, 2))[:, None]
    for name, curves in readers.items():
        mean, error = curves.mean(0), (curves - levels).std(0, ddof=1) / len(SEEDS) ** 0.5
        axes.plot(STEPS, mean, "o-", ms=4, label=name)
        axes.fill_between(STEPS, mean - error, mean + error, alpha=0.2, lw=0)
    axes.set_xscale("symlog", linthresh=3)
    axes.set_xticks(STEPS, list(map(str, STEPS)))
    axes.minorticks_off()
    axes.set(xlabel="steps since the task changed", ylabel="accuracy (%)")
    axes.legend()
    save_figure(figure, IMAGES / "shift.png")


if __name__ == "__main__":
    jobs = {f"{m} {seed}": functools.partial(measure, m, seed) for seed in SEEDS for m in READERS}
    draw(resumable("shift", jobs))
