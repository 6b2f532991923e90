"""Compiling our own programs with XLA's options, which leaves the user's programs as they are."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from ccgjax._fast import backend, frozen
from ccgjax._fast.variants import unbound


def jit(function: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    """`jax.jit` for a program that is called from the host, under the tuning of that moment."""
    function, first = unbound(function)

    @functools.cache
    def compiled(tuning: backend.Tuning) -> Callable[..., Any]:
        return frozen.jit(function, compiler_options=options(tuning), **arguments)

    return lambda *values: compiled(backend.tuning())(*first, *values)


def options(tuning: backend.Tuning) -> dict[str, Any]:
    """XLA's options for one of our programs."""
    chosen: dict[str, Any] = {}
    if tuning.gpu:
        # cuBLAS is as fast on our products, and Triton's take most of the time of compiling.
        chosen["xla_gpu_enable_triton_gemm"] = False
        # Our kernels are so short that even a few are launched sooner as a CUDA graph.
        chosen["xla_gpu_graph_min_graph_size"] = 1
    if not tuning.autotune:
        chosen["xla_gpu_autotune_level"] = 0
    if tuning.deterministic:
        chosen["xla_gpu_deterministic_ops"] = True
    return chosen


@contextlib.contextmanager
def meanwhile(warm_up: Callable[[], object]) -> Iterator[None]:
    """Calls a function on another thread, for the programs that it compiles.

    Its errors are dropped, as the call that it prepares for will raise them.
    """
    device = jax.default_device.value  # which each thread has for itself

    def call() -> None:
        with jax.default_device(device):
            warm_up()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(contextvars.copy_context().run, call)
        yield


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every operation of a traced program, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(dict(equation.params)):
            yield from equations(inner) if hasattr(inner, "eqns") else ()
