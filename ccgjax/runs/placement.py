"""How a run uses the devices: how many seeds or cells train together, or how a step is split."""

import contextlib
import math
from typing import Any

import jax

from ccgjax._fast import backend
from ccgjax.checks import InputError
from ccgjax.common.rows import bytes_of
from ccgjax.runs.machine import Execution
from ccgjax.runs.sizes import state_shapes
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings

_SMALL, _MOST_ON_A_DEVICE = 2**24, 16
_MOST = 64  # as each cell holds files open


def plan(
    settings: Settings, problem: Problem, execution: Execution, runs: int, varied: bool
) -> tuple[int, tuple[Any, ...]]:
    """How many of the runs train together, and the devices that each one's steps are split over."""
    local = tuple(backend.devices())
    if execution.distributed or (execution.devices or 1) > 1:
        if settings.method.row_by_row:
            raise InputError(f"{settings['method']} learns row by row, so a step cannot be split")
        if (execution.devices or 1) > len(local):
            raise InputError(f"--devices is {execution.devices}, but JAX has only {len(local)}")
        every = tuple(jax.devices(backend.platform()))
        return 1, every if execution.distributed else local[: execution.devices]

    convolves, tunes_a_backbone = settings["norm"], settings["fine_tune"] or settings["adapter"]
    most = 1 if backend.on_cpu() else len(local)
    # Cells of one seed share their batches, and small ones leave a device room for many.
    if varied and not (convolves or tunes_a_backbone) and _is_small(settings, problem):
        most = math.ceil(runs / math.ceil(runs / min(_MOST_ON_A_DEVICE * len(local), _MOST)))
    if (at_once := min(execution.seeds_at_once or most, runs)) > 1 or execution.devices:
        return at_once, ()
    # A smaller step would lose more in waiting for the other devices than it gained.
    if backend.on_cpu():
        return 1, local[:2] if convolves else ()
    return 1, local if tunes_a_backbone else ()


def _is_small(settings: Settings, problem: Problem) -> bool:
    """Each cell holds its state, and a chunk of up to 64 batches."""
    with contextlib.suppress(InputError):  # which is then reported for the cell that has it
        state = state_shapes(build(settings, problem), problem)
        return bytes_of(state) + 64 * bytes_of(problem.blank_batch()) <= _SMALL
    return False
