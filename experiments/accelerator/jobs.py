"""The jobs of `python -m experiments.accelerator`. Each returns plain JSON values."""

import importlib.util
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from experiments import sweep
from experiments.accelerator.speeds import COMMANDS, STEPS


class Context(NamedTuple):
    out: Path
    miniature: bool
    #: Returns once the other jobs have compiled, and none of them is being timed.
    await_turn: Callable[[], object]

    @property
    def options(self):
        return {"net": "convnet", "width": 2, "learning_rate": 1e-4} if self.miniature else {}


def tests(path, context):
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors", path]
    command += ["--collect-only"] * context.miniature
    if importlib.util.find_spec("xdist"):
        command += ["--numprocesses", "auto", "--maxprocesses", "14"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    (context.out / f"tests-{Path(path).stem}.txt").write_text(ran.stdout + ran.stderr, "utf-8")
    return {"status": ran.returncode, "summary": ran.stdout.strip().rpartition("\n")[2]}


def cells(name, only, context):
    """The cells that a table lacks. OUT/sweeps then replaces experiments/results/sweeps."""
    flags = ["--only", *only.split(), *["--dry-run"] * context.miniature]
    status = sweep.main(name, *flags, out=context.out / "cells", stored=context.out / "sweeps")
    return {"failed": status} if status else {}


TESTS = ("learners", "training", "bayes", "memory", "parts", "nets", "model", "releases", "runs")
JOBS = {
    **STEPS,
    **COMMANDS,
    **{f"tests/{name}": partial(tests, f"tests/{name}") for name in TESTS},
    # The DeepCCG paper's missing cells and seeds.
    **{f"cells/table{n}": partial(cells, f"table{n}", "data=cifar100") for n in (2, 4, 5)},
    # These need MINIIMAGENET_DIR.
    "cells/miniimagenet": partial(cells, "table2", "data=miniimagenet"),
    # This needs ~/tiny-imagenet-200.
    "cells/tiny-imagenet": partial(cells, "tiny-imagenet", "tasks=100"),
    # These need the backbone in Hugging Face's cache.
    "cells/many-epochs": partial(cells, "many-epochs", "data=cifar100"),
    "cells/adapters-full": partial(cells, "adapters-full", "data=cifar100"),
    **{f"cells/{name}": partial(cells, name, "data=cifar100") for name in ("vit", "si-blurry")},
    **{
        f"cells/{n}": partial(cells, n, "data=cifar100")
        for n in ("er-ace", "replay", "plus", "large")
    },
}
