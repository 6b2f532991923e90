"""Compiling with XLA's options, as far as the installed JAX knows them.

They go to our own programs alone. An unknown entry in XLA_FLAGS would abort the process, where an
unknown option of `jax.jit` only raises an error.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from ccgjax._fast import backend


def jit(function: Callable[..., Any], **arguments: Any) -> Callable[..., Any]:
    """`jax.jit` for a program that is called from the host, under the tuning of that moment."""

    @functools.cache
    def compiled(tuning: backend.Tuning) -> Callable[..., Any]:
        return jax.jit(function, compiler_options=options(tuning), **arguments)

    return lambda *values: compiled(backend.tuning())(*values)


def options(tuning: backend.Tuning) -> dict[str, Any]:
    graphs = "xla_gpu_enable_command_buffer"
    wanted: dict[str, Any] = {}
    if kinds := [kind for kind in tuning.cuda_graphs if is_known(graphs, kind)]:
        wanted |= {graphs: ",".join(kinds), "xla_gpu_graph_min_graph_size": 1}
    if not tuning.autotune:
        wanted["xla_gpu_autotune_level"] = 0
    if tuning.deterministic:
        wanted["xla_gpu_deterministic_ops"] = True
    return {name: value for name, value in wanted.items() if is_known(name, value)}


@functools.cache
def is_known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda x: x, compiler_options={name: value}).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
