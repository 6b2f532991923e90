"""Compiling our own programs with XLA's options, which leaves the user's programs as they are."""

import functools
from collections.abc import Callable, Iterator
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
    """Unless the user asks for more, XLA keeps its own defaults."""
    return {"xla_gpu_deterministic_ops": True} if tuning.deterministic else {}


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every operation of a traced program, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(dict(equation.params)):
            yield from equations(inner) if hasattr(inner, "eqns") else ()
