"""What a step exchanges between eight H100s that are not there, found by compiling it for them.

    JAX_PLATFORMS=cpu python -m experiments.collectives

It needs what `experiments.absent_gpu` does.
Delete its file in experiments/results to count again.
"""

import collections
import functools
import math
import re

import jax
import numpy as np

from ccgjax._fast import backend
from ccgjax.common.rows import bytes_of
from ccgjax.parts.wrappers import map_fields
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import complete, resolve
from experiments.absent_gpu import absent_gpus, benchmark
from experiments.common import resumable

ROWS = {
    "er": {"method": "er"},
    "er, with BatchNorm": {"method": "er", "norm": "batch"},
    "deepccg": {"method": "deepccg"},
    "lda on the pixels": {"method": "lda", "calibrate": False},
}
KINDS = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"


def measure(flags):
    stream, everywhere = benchmark(flags), absent_gpus(8)
    problem, key = Problem.of(stream), jax.random.key(0)
    with backend.tuned(backend.GPU):
        settings = complete(resolve(flags), problem)
        learner = build(settings, problem, devices=tuple(everywhere.mesh.devices))
        state = jax.eval_shape(learner.init, key, stream[0])
        shapes = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=everywhere),
            (key, state, stream[0]),
        )
        program = jax.jit(learner.update).lower(*shapes).compile().as_text()
    found = collections.defaultdict(lambda: {"count": 0, "bytes": 0})
    for results, kind in re.findall(rf"= (.*?) ({KINDS})(?:-done)?\(", program):
        found[kind]["count"] += 1
        for bits, shape in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", results):
            size = math.prod(np.array(shape.split(",") if shape else [], int).tolist())
            found[kind]["bytes"] += size * int(bits or 8) // 8
    weights = bytes_of(map_fields(["params"], lambda a: a, lambda _: None, state))
    return {"collectives": dict(found), "weights_bytes": weights}


if __name__ == "__main__":
    resumable("collectives", {name: functools.partial(measure, row) for name, row in ROWS.items()})
