"""What logging adds to a step of `er`, with two metrics. The two sides take turns.

python -m experiments.speed.logs
"""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import ccgjax
from ccgjax._fast.cores import request_cpu_devices
from ccgjax.runs.logs import open_log
from experiments.common import save_result
from experiments.speed.steps import Steps, Window


def measure(ours, steps, rounds):
    def update(key, state, batch):
        state, info = ours.learner.update(key, state, batch)
        return state, ccgjax.Info(
            info.loss, {"stored": state.memory.mask.sum(), "y": batch.y.mean()}
        )

    sides = {"plain": ours.learner, "csv": ours.learner._replace(update=update)}
    sides["tensorboard"] = sides["csv"]
    times = {name: [] for name in sides}
    for _ in range(rounds + 1):  # the first compiles
        for name, learner in sides.items():
            with (
                tempfile.TemporaryDirectory() as folder,
                open_log(Path(folder), 0, 0, name == "tensorboard", None) as log,
            ):
                began = time.perf_counter()
                for progress in ccgjax.train(
                    learner, ours.key, ours.state, Window(ours.stream, 0, steps)
                ):
                    jax.block_until_ready(progress.state) if name == "plain" else log.steps(
                        progress
                    )
                times[name].append((time.perf_counter() - began) / steps)
    plain = np.array(times.pop("plain")[1:])
    ratios = {name: float(np.median(own[1:] / plain)) for name, own in times.items()}
    return {"ms": 1000 * float(np.median(plain)), **ratios}


if __name__ == "__main__":
    request_cpu_devices(2)
    data = ccgjax.data.load("cifar100")
    result = {
        "ResNet18": measure(Steps("er", data), 32, 15),
        "MLP": measure(Steps("er", data, net="mlp"), 256, 25),
    }
    print(result)
    save_result("logs", {"results": result})
