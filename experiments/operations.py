"""The arithmetic in a step of each finished row of the sweeps large and replay, as XLA counts it.

The count is of plain convolutions, and so does not depend on the device.

python -m experiments.operations
"""

import functools

import jax
import numpy as np

import ccgjax
from ccgjax._fast import backend
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import complete, resolve
from experiments.common import resumable
from experiments.pages.cells import stored

PUBLISHED_MKD = {"method": "mkd", "memory": 2000, "net": "resnet18", "width": 64, "norm": "batch"}
LOOPED = ("gss", "gdumb")  # XLA counts a loop's body once


def operations(options):
    images, settings = np.zeros((100, 32, 32, 3), np.uint8), resolve(options)
    data = ccgjax.data.from_arrays(images, np.arange(100), images, np.arange(100))
    stream = ccgjax.data.with_boundaries(ccgjax.data.class_incremental(data, tasks=10))  # for icarl
    key = jax.random.key(0)
    with backend.tuned(backend.PLAIN):
        learner = build(complete(settings, problem := Problem.of(stream)), problem)
        state = jax.eval_shape(learner.init, key, stream[0])
        return jax.jit(learner.update).lower(key, state, stream[0]).cost_analysis()["flops"]


def rows():
    for name in ("large", "replay"):
        layout = stored(name)
        for row, column in layout.cells:
            settings = layout.label(row, column).settings
            if layout.runs(row, column) and settings["method"] not in LOOPED:
                yield f"{name}: {row}", settings
    yield "mkd as published", PUBLISHED_MKD


if __name__ == "__main__":
    resumable("operations", {name: functools.partial(operations, row) for name, row in rows()})
