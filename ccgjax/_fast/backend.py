"""All that depends on the kind of device, as one table of choices."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental.xla_metadata import set_xla_metadata


class Tuning(NamedTuple):
    """How to compute. No choice here changes a result beyond rounding.

    `python -m experiments.accelerator` times each of an accelerator's choices against its opposite.

    Attributes:
        cpu_kernels: use the convolutions, the fusion hints and the groups of trees that suit a CPU.
        images_to_score: how many go through a network at once in evaluation.
        images_to_embed: and through a frozen backbone.
        seeds_a_device: how many seeds of a run train together on each device. None is one in all.
        single_pass_values: DeepCCG embeds all that a step needs in one pass of fixed size, if that
            has at most this many input values. 2**24 of them take about 10 GB.
        unroll: write out the loops of DeepCCG's selection.
        pad_channels: pad convolutions' channels to a multiple of 8, for tensor cores.
        host_loop: launch each step from the host without waiting, in place of a compiled loop.
        cuda_graphs: the kinds of operation that XLA may record in CUDA graphs, if not its default.
        autotune: let XLA time its kernels while it compiles.
        deterministic: ask XLA for GPU kernels that repeat bit for bit.
    """

    cpu_kernels: bool = False
    images_to_score: int = 1000
    images_to_embed: int = 256
    seeds_a_device: int | None = 4
    single_pass_values: int = 2**24
    unroll: bool = True
    pad_channels: bool = False
    host_loop: bool = False
    cuda_graphs: tuple[str, ...] = ()
    autotune: bool = True
    deterministic: bool = False


# Larger batches of images fall out of a CPU's cache.
CPU = Tuning(True, 50, 16, seeds_a_device=None, single_pass_values=0, unroll=False)
TPU = Tuning()
# XLA's default leaves convolutions out of its graphs, which cuts a step into many launches.
_GRAPHS = "FUSION CUBLAS CUBLASLT CUDNN CUSTOM_CALL CONDITIONAL DYNAMIC_SLICE_FUSION CONVOLUTION"
GPU = Tuning(cuda_graphs=tuple(_GRAPHS.split()))

_override: contextvars.ContextVar[Tuning | None] = contextvars.ContextVar("tuning", default=None)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def tuning() -> Tuning:
    return _override.get() or {"cpu": CPU, "gpu": GPU}.get(jax.default_backend(), TPU)


@contextlib.contextmanager
def tuned(choices: Tuning) -> Iterator[None]:
    """Choices are read while tracing, so build the learner inside."""
    token = _override.set(choices)
    try:
        yield
    finally:
        _override.reset(token)


def unfused(f: Callable[..., Any]) -> Callable[..., Any]:
    """Makes XLA store f's result on a CPU. Fused, it would be recomputed for each element."""
    compiled = jax.jit(f)

    def call(*args: Any) -> Any:
        if not tuning().cpu_kernels:
            return f(*args)
        with set_xla_metadata(inlineable="false"):
            return compiled(*args)

    return call
