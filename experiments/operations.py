"""The arithmetic in a step of each method of the large sweep, as XLA counts it.

The count is of plain convolutions, and so does not depend on the device.

python -m experiments.operations
"""

import functools

import jax
import numpy as np

import ccgjax
from ccgjax._fast import backend
from ccgjax.runs.problem import Problem
from ccgjax.runs.settings import Settings
from experiments.common import resumable

COMMON = {"memory": 2000, "replay": 64, "net": "convnet", "width": 64, "optimiser": "muon"}
ROWS = {
    "deepccg-plus": {"method": "deepccg-plus", "preset": "large"},
    "mkd": {"method": "mkd"},
    "er-ace": {"method": "er-ace", "augment": "crop-flip", "average": 0.995},
    "mkd as published": {"method": "mkd", "net": "resnet18", "norm": "batch", "optimiser": "adam"},
}


def operations(options):
    images, settings = np.zeros((100, 32, 32, 3), np.uint8), Settings.parse(COMMON | options)
    data = ccgjax.data.from_arrays(images, np.arange(100), images, np.arange(100))
    stream, key = ccgjax.data.class_incremental(data, tasks=10), jax.random.key(0)
    with backend.tuned(backend.TPU):
        _, learner = settings.method.build(settings.options, Problem.of(stream))
        state = jax.eval_shape(learner.init, key, stream[0])
        return jax.jit(learner.update).lower(key, state, stream[0]).cost_analysis()["flops"]


if __name__ == "__main__":
    resumable(
        "operations", {name: functools.partial(operations, row) for name, row in ROWS.items()}
    )
