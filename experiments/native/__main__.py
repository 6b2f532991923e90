"""Runs Table 2's DeepCCG cell on disjoint MiniImageNet, with the network's passes written in C.

    python -m experiments.native [SEED]

It is the cell of `python -m experiments.sweep table2`, to within rounding. It is meant for a CPU
with AVX-512, and needs gcc.
"""

import sys
from pathlib import Path
from unittest import mock

import jax

from ccgjax.runs.machine import Execution
from ccgjax.sweeps.cells import final_cells
from ccgjax.sweeps.grid import read_sweep
from ccgjax.sweeps.worker import job_for, work
from experiments import sweep
from experiments.native.gradient import native_gradient

WANTED = {"data": "miniimagenet", "setting": "disjoint", "method": "deepccg"}


def main(seed="0", out=Path("runs/experiments")):
    jax.config.update("jax_num_cpu_devices", 1)  # the passes share out the cores themselves
    out = out.resolve()  # the worker changes directory
    sweep.restore(out)
    rows = read_sweep(sweep.FILES / "table2.toml").rows
    cells = [
        cell
        for row in rows
        for cell in final_cells(row, out)
        if cell.seed == int(seed) and WANTED.items() <= cell.settings.as_dict().items()
    ]
    with mock.patch.object(
        sys.modules["ccgjax.learners.deepccg"], "fast_gradient", native_gradient
    ):
        work(job_for(cells, sweep.FILES, Execution()))
    sweep.store(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
