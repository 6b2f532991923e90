"""All that depends on the kind of device, as one table of choices."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

import jax


class Tuning(NamedTuple):
    """How to compute. No choice here changes a result beyond rounding.

    Attributes:
        cpu_kernels: use the convolutions, the fusion hints and the groups of trees that suit a CPU.
        images_to_score, images_to_embed: how many go through a network at once, in evaluation and
            through a frozen backbone.
        seeds_a_device: how many seeds of a run train together on each device. None is one in all.
    """

    cpu_kernels: bool
    images_to_score: int
    images_to_embed: int
    seeds_a_device: int | None


# Larger batches of images fall out of a CPU's cache.
CPU = Tuning(cpu_kernels=True, images_to_score=50, images_to_embed=16, seeds_a_device=None)
ACCELERATOR = Tuning(cpu_kernels=False, images_to_score=1000, images_to_embed=256, seeds_a_device=4)

_override: contextvars.ContextVar[Tuning | None] = contextvars.ContextVar("tuning", default=None)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def tuning() -> Tuning:
    return _override.get() or (CPU if on_cpu() else ACCELERATOR)


@contextlib.contextmanager
def tuned(choices: Tuning) -> Iterator[None]:
    """For tests and benchmarks. Choices are read while tracing, so build the learner inside."""
    token = _override.set(choices)
    try:
        yield
    finally:
        _override.reset(token)
