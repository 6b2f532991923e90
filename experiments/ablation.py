"""deepccg-plus with one part changed at a time, on CIFAR-100 validation data.

It uses no task labels in training, so each run is scored both with and without them.

python -m experiments.ablation
"""

import functools

import jax
import optax

import ccgjax
from experiments.common import resumable


def build(optimiser=None, **options):
    net = ccgjax.nets.augmented(ccgjax.nets.ConvNet())
    optimiser = optimiser or ccgjax.muon()
    return ccgjax.deepccg_plus(net, optimiser, num_classes=100, memory_size=1000, **options)


def measure(training, **predictors):
    data, key = ccgjax.data.load("cifar100").validation(0.1, seed=101), jax.random.key(101)
    streams = {
        s: getattr(ccgjax.data, s)(data, seed=101) for s in ("disjoint", "class_incremental")
    }
    learner, stream = build(**training), streams["class_incremental"]
    for progress in ccgjax.train(learner, key, learner.init(key, stream[0]), stream):
        state = progress.state
    return {
        name: {
            setting: ccgjax.evaluate(build(**training, **options), state, stream).accuracy
            for setting, stream in streams.items()
        }
        for name, options in ({"posterior": {}} | predictors).items()
    }


if __name__ == "__main__":
    heads = {"prior": {"prior_weight": 1e9}, "memory": {"prior_weight": 0}}
    changes = {
        "no distillation": {"distillation": 0},
        "Adam for Muon": {"optimiser": optax.adam(0.002, b2=0.99)},
    }
    jobs = {name: functools.partial(measure, change) for name, change in changes.items()}
    resumable("ablation", {"all parts": functools.partial(measure, {}, **heads)} | jobs)
