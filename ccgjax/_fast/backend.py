"""All that depends on the kind of device, as one table of choices."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental.xla_metadata import set_xla_metadata


class Tuning(NamedTuple):
    """How to compute. No choice here changes a result beyond rounding.

    Attributes:
        cpu_kernels: use the convolutions, the fusion hints and the groups of trees that suit a CPU,
            and do no more arithmetic than a step needs.
        accelerator: keep a Stream's examples on the device, and give a narrow network banded
            products in place of convolutions.
        gpu: write programs that never wait for the host, which a GPU does at each turn of a loop
            whose length is data. Compile them with the options that suit one.
        images_to_score: how many go through a network at once in evaluation.
        images_to_embed: and through a frozen backbone.
        frozen: the network being traced will get no gradient, so it may use cuDNN's attention.
        autotune: let XLA time its candidates for each GPU kernel as it compiles.
        deterministic: ask XLA for GPU kernels that repeat bit for bit.
        beam: a deep pruned tree predicts from its likeliest nodes, and not from all at once.
    """

    cpu_kernels: bool = False
    accelerator: bool = False
    gpu: bool = False
    images_to_score: int = 256
    images_to_embed: int = 256
    frozen: bool = False
    autotune: bool = True
    deterministic: bool = False
    beam: bool = False


PLAIN = Tuning()
# Larger batches of images fall out of a CPU's cache.
CPU = Tuning(cpu_kernels=True, images_to_score=50, images_to_embed=16)
GPU = Tuning(accelerator=True, gpu=True)
TPU = Tuning(accelerator=True)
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


def has_fused_attention(dtype: Any, head_size: int) -> bool:
    """Whether to use cuDNN's attention, which needs half precision and Ampere or a later GPU."""
    if not (tuning().frozen and tuning().gpu and dtype == "bfloat16"):
        return False
    device = devices()[0]
    if "cuda" not in device.client.platform_version:
        return False
    return float(device.compute_capability) >= 8 and head_size % 8 == 0 and head_size <= 128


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
