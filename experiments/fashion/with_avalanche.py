"""Avalanche's side, in its own environment. Arguments: options as JSON, and an .npz a seed."""

import itertools
import json
import sys
import time

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets, with_classes_timeline
from avalanche.benchmarks.scenarios import split_online_stream
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.training import ER_ACE, Naive, ReservoirSamplingBuffer
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from torch import nn


def network():
    """The MLP of ccgjax, with the same distribution of first weights."""
    hidden = [nn.Linear(784, 128), nn.Linear(128, 128)]
    for layer in hidden:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        nn.init.zeros_(layer.bias)
    return nn.Sequential(
        nn.Flatten(), hidden[0], nn.ReLU(), hidden[1], nn.ReLU(), nn.Linear(128, 10)
    )


def strategy(model, options):
    common = {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), options["learning_rate"]),
        "train_mb_size": options["batch_size"],
        "train_epochs": options["epochs"],
        "evaluator": EvaluationPlugin(loggers=[]),
    }
    size, replayed = options["memory"], options["replay"]
    if options["method"] == "er-ace":
        return ER_ACE(mem_size=size, batch_size_mem=replayed, **common)
    replay = ReplayPlugin(
        size, batch_size_mem=replayed, storage_policy=ReservoirSamplingBuffer(size)
    )
    return Naive(plugins=[replay] * (options["method"] == "er"), **common)


def run(options, seed, arrays):
    def task(name, number):
        x, y = (torch.tensor(arrays[f"{side}_{name}_{number}"]) for side in "xy")
        return x / 127.5 - 1, y.long()

    def dataset(x, y):
        no_tasks = DataAttribute([0] * len(y), "targets_task_labels", use_in_getitem=True)
        attributes = [DataAttribute(y.tolist(), "targets"), no_tasks]
        return AvalancheDataset([torch.utils.data.TensorDataset(x, y)], data_attributes=attributes)

    torch.manual_seed(seed)
    numbers, model = range(len(arrays) // 4), network()
    tasks = [dataset(*task("train", n)) for n in numbers]
    stream = with_classes_timeline(benchmark_from_datasets(train=tasks)).train_stream
    if options.get("online"):  # each batch is an experience, so the memory is updated after it
        stream = split_online_stream(stream, options["batch_size"], access_task_boundaries=False)
    learner, began = strategy(model, options), time.perf_counter()
    for experience in stream:
        learner.train(experience, pin_memory=False)
    seconds = time.perf_counter() - began
    tests = (task("test", n) for n in numbers)
    return float(np.mean([(model(x).argmax(1) == y).float().mean() for x, y in tests])), seconds


if __name__ == "__main__":
    options, files = json.loads(sys.argv[1]), [dict(np.load(path)) for path in sys.argv[2:]]
    for rate, seed in itertools.product(options["learning_rates"], range(len(files))):
        accuracy, seconds = run(options | {"learning_rate": rate}, seed, files[seed])
        found = {"learning_rate": rate, "seed": seed, "accuracy": accuracy, "seconds": seconds}
        print(json.dumps(found), flush=True)
