"""The jobs of `python -m experiments.accelerator`. Each returns plain JSON values."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import ccgjax
from ccgjax._fast import backend
from ccgjax.learners.bof import RECOMMENDED
from ccgjax.runs import machine
from ccgjax.training.batches import checked_batches
from experiments import sweep
from experiments.speed.steps import Steps, Window, timed

# XLA leaves convolutions and loops out of its CUDA graphs, as not all of them can be captured.
GRAPHS = "--xla_gpu_graph_min_graph_size=1 --xla_gpu_enable_command_buffer=+CONVOLUTION"
#: Each departs from the default in one choice of `backend.Tuning`, option of the run or XLA flag.
VARIANTS = {
    "default": {},
    "bfloat16": {"precision": "bfloat16"},
    "convolutions in graphs": {"xla_flags": GRAPHS},
    "compiled loop": {"host_loop": False},
    "width 16": {"width": 16},  # which suits tensor cores, as the paper's 11 does not
    "width 16 in bfloat16": {"width": 16, "precision": "bfloat16"},
    "no autotuning": {"xla_flags": "--xla_gpu_autotune_level=0"},
}
DEEPCCG_VARIANTS = {"chunks": {"single_pass": False}, "selection in loops": {"unroll": False}}


class Context(NamedTuple):
    out: Path
    miniature: bool

    @property
    def steps(self):
        """How many are timed in each task."""
        return 1 if self.miniature else 128

    def tasks(self, stream):
        """A few, spread evenly over the stream."""
        return [len(stream.tasks) - 1] if self.miniature else range(2, len(stream.tasks), 5)

    @property
    def options(self):
        return {"net": "convnet", "width": 2, "learning_rate": 1e-4} if self.miniature else {}


def with_machine(result):
    return result | machine.describe()


def beside_pytorch(method, graphs, context):
    if not importlib.util.find_spec("torch"):
        return {"skipped": "PyTorch is not installed"}
    from experiments.speed.race import Race

    race = Race(method, ccgjax.data.load("cifar100"))
    return with_machine(race.run(context.steps, context.tasks(race.ours.stream), graphs))


def variant(method, changes, context):
    """A step's time. Compiling is timed with an empty cache, and then again from that cache."""
    changes, data = dict(changes), ccgjax.data.load("cifar100")
    # The job has a process of its own, in which XLA has not started yet.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {changes.pop('xla_flags', '')}"
    options = {name: changes.pop(name, None) for name in ("precision", "width")} | context.options
    usual = backend.GPU if backend.on_cpu() else backend.tuning()
    with tempfile.TemporaryDirectory() as folder, backend.tuned(usual._replace(**changes)):
        jax.config.update("jax_compilation_cache_dir", folder)
        compiling = []
        for _ in range(2):
            jax.clear_caches()
            ours = Steps(method, data, **options)
            compiling.append(timed(partial(ours.train, ours.position(1)[0], 1)))
        seconds = [
            timed(partial(ours.train, ours.position(task, context.steps)[0], context.steps))
            for task in context.tasks(ours.stream)
        ]
    return {
        "ms": 1000 * np.mean(seconds) / context.steps,
        "compile_seconds": compiling[0],
        "compile_seconds_from_cache": compiling[1],
    }


def host(context):
    """The host's time to make and check a batch. A step cannot be faster than this."""
    stream = ccgjax.data.disjoint(ccgjax.data.load("cifar100"))
    batches = checked_batches(stream, 0, lambda _: len(stream.data.classes))
    return {"ms": 1000 * timed(lambda: sum(1 for _ in batches)) / len(stream)}


def seeds_together(method, context):
    """A step of one seed, by how many train at once."""
    ours = Steps(method, ccgjax.data.load("cifar100"), split_cores=False, **context.options)
    step, _ = ours.position(context.tasks(ours.stream)[-1], context.steps)

    def train(count):
        runs = [ours.key, ours.state, Window(ours.stream, step, context.steps)]
        list(ccgjax.train_together(ours.learner, *([each] * count for each in runs)))

    counts = [2] if context.miniature else [1, 2, 4, 8]
    seconds = {n: [timed(partial(train, n)) for _ in range(2)][1] for n in counts}
    return {f"ms_of_{n}": 1000 * seconds[n] / (n * context.steps) for n in counts}


def whole_run(precision, context):
    """DeepCCG on CIFAR-100. The first seed compiles, so the later ones give the time."""
    options = context.options | {"precision": precision, "seeds": [0, 1, 2], "seeds_at_once": 1}
    runs = ccgjax.run("cifar100", context.out / precision, **options)["runs"]
    seconds = [run["seconds"] + run["evaluation_seconds"] for run in runs]
    return with_machine({"accuracy": [run["accuracy"] for run in runs], "seconds": seconds})


def tests(path, context):
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors", path]
    command += ["--collect-only"] * context.miniature
    if importlib.util.find_spec("xdist"):
        command += ["--numprocesses", "auto", "--maxprocesses", "8"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    (context.out / f"tests-{Path(path).stem}.txt").write_text(ran.stdout + ran.stderr, "utf-8")
    return {"status": ran.returncode, "summary": ran.stdout.strip().rpartition("\n")[2]}


def forest(on_cpu, context):
    """A row's time for the default forest, on data of letter's shape."""
    rows, small = (64, {"trees": 2, "depth": 3}) if context.miniature else (4096, {})
    x, y = np.random.default_rng(0).normal(size=(rows, 16)), np.arange(rows) % 26
    stream = ccgjax.data.shuffled(ccgjax.data.from_arrays(x, y, x, y), batch_size=256)
    with backend.preferring_cpu(on_cpu):
        learner, key = ccgjax.bof(num_classes=26, **RECOMMENDED | small), jax.random.key(0)
        state = jax.jit(learner.init)(key, stream[0])
        seconds = [timed(lambda: list(ccgjax.train(learner, key, state, stream))) for _ in range(2)]
        return {"ms": 1000 * seconds[1] / rows, "device": machine.device_name()}


def cells(name, only, context):
    """The cells that a table lacks. OUT/sweeps then replaces experiments/results/sweeps."""
    flags = ["--only", *only.split(), *["--dry-run"] * context.miniature]
    status = sweep.main(name, *flags, out=context.out / "cells", stored=context.out / "sweeps")
    return {"failed": status} if status else {}


METHODS = ("deepccg", "er")
JOBS = {
    **{f"speed/{m}/eager pytorch": partial(beside_pytorch, m, False) for m in METHODS},
    **{f"speed/{m}/pytorch with graphs": partial(beside_pytorch, m, True) for m in METHODS},
    **{f"speed/{m}/{n}": partial(variant, m, v) for n, v in VARIANTS.items() for m in METHODS},
    **{f"speed/deepccg/{n}": partial(variant, "deepccg", v) for n, v in DEEPCCG_VARIANTS.items()},
    "speed/host": host,
    **{f"run/{precision}": partial(whole_run, precision) for precision in ("float32", "bfloat16")},
    **{f"speed/{m}/seeds together": partial(seeds_together, m) for m in METHODS},
    **{
        f"tests/{name}": partial(tests, f"tests/{name}")
        for name in (
            "test_fast.py",
            "learners",
            "training",
            "bayes",
            "memory",
            "parts",
            "nets",
            "model",
            "runs",
        )
    },
    "forest/on the cpu": partial(forest, True),
    "forest/on the accelerator": partial(forest, False),
    "cells/table5": partial(cells, "table5", "data=cifar100"),
    "cells/table2": partial(cells, "table2", "data=cifar100"),
    "cells/table4": partial(cells, "table4", "data=cifar100"),
    # These need the backbone in Hugging Face's cache, and the first Fashion-MNIST too.
    "cells/adapters": partial(cells, "adapters", "setting=si-blurry"),
    "cells/adapters-full": partial(cells, "adapters-full", "data=cifar100"),
    **{f"cells/{name}": partial(cells, name, "data=cifar100") for name in ("vit", "si-blurry")},
    **{
        f"cells/{n}": partial(cells, n, "data=cifar100")
        for n in ("er-ace", "replay", "plus", "large")
    },
    # These need MINIIMAGENET_DIR.
    "cells/miniimagenet": partial(cells, "table2", "data=miniimagenet setting=disjoint"),
}
