"""All that depends on the kind of device, as one table of choices."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental.xla_metadata import set_xla_metadata


class Tuning(NamedTuple):
    """How to compute. No choice here changes a result beyond rounding.

    `python -m experiments.launches` counts what each of a GPU's choices saves, and
    `python -m experiments.accelerator` times it against its opposite.

    Attributes:
        cpu_kernels: use the convolutions, the fusion hints and the groups of trees that suit a CPU.
        images_to_score: how many go through a network at once in evaluation.
        images_to_embed: and through a frozen backbone.
        single_pass: DeepCCG embeds all that a step can need in one pass of fixed size, if it fits.
        unroll: write out the loops of DeepCCG's selection.
        host_loop: queue each step from the host, in place of a compiled loop.
        always_vmap: for runs that share a device, which otherwise may go in turn.
        deterministic: ask XLA for GPU kernels that repeat bit for bit.
        beam: a deep pruned tree predicts from its likeliest nodes, and not from all at once.
    """

    cpu_kernels: bool = False
    images_to_score: int = 256
    images_to_embed: int = 256
    single_pass: bool = True
    unroll: bool = False
    host_loop: bool = False
    always_vmap: bool = True
    deterministic: bool = False
    beam: bool = False


# Larger batches of images fall out of a CPU's cache.
CPU = Tuning(
    cpu_kernels=True, images_to_score=50, images_to_embed=16, single_pass=False, always_vmap=False
)
GPU = Tuning(unroll=True, host_loop=True)
TPU = Tuning()
# An exported file has only operations that every runtime has, and most often runs on a CPU.
EXPORTED = Tuning(beam=True)

_override: contextvars.ContextVar[Tuning | None] = contextvars.ContextVar("tuning", default=None)


def platform() -> str:
    """Where new arrays go: "cpu", "gpu" or "tpu". `jax.default_device` changes it."""
    chosen = jax.default_device.value
    return getattr(chosen, "platform", chosen) or jax.default_backend()


def devices() -> list[Any]:
    return jax.local_devices(backend=platform())


def on_cpu() -> bool:
    return platform() == "cpu"


def tuning() -> Tuning:
    return _override.get() or {"cpu": CPU, "gpu": GPU}.get(platform(), TPU)


def preferring_cpu(wanted: bool = True) -> contextlib.AbstractContextManager[Any]:
    """Computes on the CPU, unless the user has chosen a device or has ruled the CPU out."""
    if not wanted or on_cpu():
        return contextlib.nullcontext()
    allowed = jax.config.values["jax_platforms"] or "cpu"
    if jax.default_device.value or "cpu" not in allowed:
        return contextlib.nullcontext()
    return jax.default_device(jax.local_devices(backend="cpu")[0])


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
