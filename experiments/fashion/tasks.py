"""A stream's tasks as a file, so that Avalanche learns the same ones."""

import numpy as np

import ccgjax


def save_tasks(folder, setting, tasks, seed, path, per_class=None):
    data = ccgjax.data.load(folder)
    data = data.limit(per_class, seed=seed) if per_class else data
    build = getattr(ccgjax.data, setting.replace("-", "_"))
    stream, arrays = build(data, tasks=tasks, seed=seed), {}
    for name, split in [("train", stream.data.train), ("test", stream.data.test)]:
        for task, allowed in enumerate(stream.allowed):
            own = split.select(split.task == task if stream.own_tests else allowed[split.y])
            arrays |= {f"x_{name}_{task}": own.inputs(), f"y_{name}_{task}": own.y}
    np.savez(path, **arrays)
