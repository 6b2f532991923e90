"""Times Avalanche's online replay on the peer's network. It runs in Avalanche's own environment.

Arguments: an .npz of images and labels, and the peer's fastest Form as JSON.
Prints the seconds a step.
"""

import json
import sys
import time

import avalanche
import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.scenarios import split_online_stream
from avalanche.benchmarks.utils import as_classification_dataset
from avalanche.training import Naive, ReservoirSamplingBuffer
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin

from experiments.speed import peer

WARM_UP = 100  # steps, which fill the memory


def main():
    with np.load(sys.argv[1]) as arrays:
        data = torch.utils.data.TensorDataset(
            torch.tensor(arrays["x"]), torch.tensor(arrays["y"]).long()
        )
        data.targets = arrays["y"].tolist()
    stream = benchmark_from_datasets(train=[as_classification_dataset(data)]).train_stream
    net = peer.ResNet18(peer.Form(*json.loads(sys.argv[2])))
    model = torch.nn.Sequential(net, torch.nn.Linear(88, 100))
    replay = ReplayPlugin(1000, 10, peer.REPLAY, storage_policy=ReservoirSamplingBuffer(1000))
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1, foreach=True),
        train_mb_size=10,
        device=peer.DEVICE,
        plugins=[replay],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    ends = []
    for experience in split_online_stream(stream, 10, access_task_boundaries=False):
        strategy.train(experience, pin_memory=False)
        peer.wait()
        ends.append(time.perf_counter())
    seconds = np.diff(ends[WARM_UP:]).mean()
    print(json.dumps({"seconds": seconds, "version": avalanche.__version__}))


if __name__ == "__main__":
    main()
