"""Adapters on DINOv2-small, at sizes that two cores can run.

    python -m experiments.pretrained blurry|prompts|epochs|pairs [validation]

With "validation" it runs another seed on held-out training images, as the defaults were chosen.
"""

import dataclasses
import statistics
import sys
import tempfile
import warnings
from functools import partial

import numpy as np

import ccgjax
from experiments.common import resumable

USUAL = {"backbone": "dinov2-small", "precision": "bfloat16", "eval_every": 0}
EVERY = 8  # steps of 64 between two scores, as 1,000 examples would give a short stream only one
FASHION = "/usr/share/datasets/fashion-mnist", 400, 300  # Debian's dataset-fashion-mnist
AT_28 = {"setting": "class-incremental", "backbone_size": 28}
MANY_EPOCHS = {
    "lda": {},
    "aligned-adapter": {"epochs": 3},
    "aligned-adapter, no step": {"epochs": 3, "head_steps": 0},
}
# For each table: the data, its examples of a class to learn and to score, its flags and its rows.
TABLES = {
    "blurry": (
        ("cifar100", 20, 10),
        {
            "setting": "si-blurry",
            "backbone_size": 98,
            "eval_steps": EVERY,
        },
        {
            "cosine-lda": {},
            "adaptive-lda, distance": {"memory": 500, "head": "distance"},
            "adaptive-lda": {"memory": 500},
        },
    ),
    "prompts": (
        ("cifar100", 30, 10),
        {"setting": "class-incremental", "tasks": 10, "backbone_size": 98, "batch_size": 16},
        {"single-prompt": {"epochs": 3}, "l2p": {"epochs": 3}},
    ),
    "epochs": (FASHION, AT_28 | {"tasks": 2}, MANY_EPOCHS),
    "pairs": (FASHION, AT_28 | {"tasks": 5}, MANY_EPOCHS),
}
SEEDS = {"blurry": (0, 1, 2), "prompts": (0,), "epochs": (0, 1, 2), "pairs": (0,)}


def small(name, learnt, scored, is_validation):
    data = ccgjax.data.load(name)
    data = data.validation(0.1, seed=100) if is_validation else data
    rows = [np.flatnonzero(data.test.y == c)[:scored] for c in range(len(data.classes))]
    test = data.test.select(np.sort(np.concatenate(rows)))
    return dataclasses.replace(data.limit(learnt, seed=0), test=test)


def scores(data, seed, **flags):
    with tempfile.TemporaryDirectory() as out:
        (run,) = ccgjax.run(data, out, seeds=[seed], **USUAL | flags)["runs"]
    found = {"last": run["share_right"]}
    if "eval_steps" in flags:
        along = [point for point in run["accuracy_curve"] if point["step"] % EVERY == 0]
        found["a_auc"] = statistics.fmean(point["accuracy"] for point in along)
    return {name: round(100 * share, 2) for name, share in found.items()}


def main(table, split="test"):
    warnings.simplefilter("ignore")
    source, flags, rows = TABLES[table]
    data = small(*source, split == "validation")
    jobs = {
        f"{row}/{seed}": partial(scores, data, seed, method=row.split(",")[0], **flags, **own)
        for seed in (SEEDS[table] if split == "test" else [100])
        for row, own in rows.items()
    }
    if split == "test":
        resumable(f"pretrained-{table}", jobs)
        return
    for label, job in jobs.items():
        print(f"{label}: {job()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
