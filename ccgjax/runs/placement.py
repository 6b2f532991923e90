"""How a run uses the devices: how many seeds or cells train together, or how a step is split."""

import contextlib
import math
from typing import Any

import jax

from ccgjax._fast import backend, banded, hardware
from ccgjax._fast.compiler import equations
from ccgjax.checks import InputError
from ccgjax.common.rows import bytes_of
from ccgjax.runs.machine import Execution
from ccgjax.settings.build import build
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings
from ccgjax.settings.sizes import state_shapes, stored_bytes, traced_step
from ccgjax.training.chunking import CHUNK_BYTES, MOST_FROM_THE_HOST

_SMALL, _MOST_ON_A_DEVICE = 2**24, 16
_MOST = 64  # as each cell holds files open
_COPIES = 6  # of a state: at the start, before a chunk and after it, each both alone and stacked
_NO_GAIN = ("conv_general_dilated", "cond", "while")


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
    most = execution.seeds_at_once
    if not most and runs > 1:
        each = 1 if tunes_a_backbone else _runs_on_a_device(settings, problem, varied)
        room = 1 if each == 1 and backend.on_cpu() else min(each * len(local), _MOST)
        most = math.ceil(runs / math.ceil(runs / room))  # groups of equal size share a program
    if (at_once := min(most or 1, runs)) > 1 or execution.devices:
        return at_once, ()
    # A smaller step would lose more in waiting for the other devices than it gained.
    if backend.on_cpu():
        return 1, local[:2] if convolves else ()
    return 1, local if tunes_a_backbone else ()


def tuning_for(settings: Settings, problem: Problem, execution: Execution) -> backend.Tuning:
    """The device's tuning, with what a run's settings add to it."""
    tuning = backend.tuning()._replace(deterministic=execution.deterministic)
    if tuning.gpu and settings["net"] == "resnet18" and settings["precision"] == "bfloat16":
        # cuBLAS's first choice is as fast for banded products in bfloat16, though not in float32.
        is_banded = problem.form.shape[1] * settings["width"] <= banded.LONGEST_ROW
        return tuning._replace(autotune=not is_banded)
    return tuning


def _runs_on_a_device(settings: Settings, problem: Problem, varied: bool) -> int:
    """How many runs one device should train at once."""
    with contextlib.suppress(InputError):  # which is then reported for the cell that has it
        if backend.tuning().accelerator and (fitting := _as_many_as_pay(settings, problem)) > 1:
            return fitting
        # Cells of one seed share their batches, and small ones leave a device room for many.
        if varied and not settings["norm"] and _is_small(settings, problem):
            return _MOST_ON_A_DEVICE
    return 1


def _as_many_as_pay(settings: Settings, problem: Problem) -> int:
    """Runs gain from sharing an accelerator if they take one path, and need no convolution.

    `vmap` takes both sides of a branch, and cuDNN convolves for each run in turn.
    """
    state = state_shapes(learner := build(settings, problem), problem)
    step = traced_step(learner, state, problem)
    # A branch on the platform, as in `jnp.diagonal`, is settled when compiling.
    running = (each for each in equations(step) if not each.params.get("branches_platforms"))
    if any(each.primitive.name in _NO_GAIN for each in running):
        return 1
    needs = _COPIES * bytes_of(state) + 2 * CHUNK_BYTES + sum(stored_bytes(step))
    return min(_MOST_ON_A_DEVICE, hardware.memory_bytes() // 2 // needs)


def _is_small(settings: Settings, problem: Problem) -> bool:
    """Each cell holds its state, and a chunk of batches."""
    state = state_shapes(build(settings, problem), problem)
    return bytes_of(state) + MOST_FROM_THE_HOST * bytes_of(problem.blank_batch()) <= _SMALL
