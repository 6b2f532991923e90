"""Loops of many tiny steps, compiled for a CPU as one native function."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from ccgjax._fast import backend
from ccgjax.checks import is_traced


def kernel(f: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Spares f the launch of each operation, which on a CPU costs more than a tiny step does.

    XLA does this by itself only for loops over a few hundred numbers. f cannot sort or scatter, so
    it indexes with `read` and `write`. `vmap` would turn those into scatters, so it loops instead.

    Nor can f close over a tracer, so numbers that may be tracers go in `options`, its keywords.
    """
    traced = {name: v for name, v in options.items() if any(map(is_traced, jax.tree.leaves(v)))}

    @jax.jit
    @functools.wraps(f)
    def body(traced: Any, *arrays: Any) -> Any:
        with set_xla_metadata(inlineable=None, xla_cpu_small_call=None):
            results = f(*arrays, **options | traced)
            # XLA aborts on a kernel that ignores an argument, so it returns a bit of each. Reading
            # one that it changes in place would cost a copy, and those are in use anyway.
            changed = {a.shape for a in jax.tree.leaves(results) if a.ndim > 1}
            rest = [a for a in jax.tree.leaves((traced, arrays)) if a.shape not in changed]
            return results, [a.ravel()[:1] != 0 for a in rest]

    @jax.custom_batching.sequential_vmap
    def native(*arrays: Any) -> Any:
        # XLA would fold a constant into the kernel, which then ignores that argument.
        arrays = lax.optimization_barrier(arrays)
        with set_xla_metadata(inlineable="false", xla_cpu_small_call="true"):
            return body(*arrays)

    if not backend.tuning().cpu_kernels:
        return functools.partial(f, **options)
    return lambda *arrays: native(traced, *arrays)[0]


def read(array: Array, *index: Any) -> Array:
    """array[index], for indices that are in range."""
    rest = array.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    piece = lax.dynamic_slice(array, _corner(array, index), sizes, allow_negative_indices=False)
    return piece.reshape(rest)


def write(array: Array, value: Any, *index: Any) -> Array:
    """Sets array[index], or several entries from there on. They must all be in range."""
    piece, corner = jnp.array(value, array.dtype, ndmin=array.ndim), _corner(array, index)
    return lax.dynamic_update_slice(array, piece, corner, allow_negative_indices=False)


def _corner(array: Array, index: tuple[Any, ...]) -> list[Array]:
    return [jnp.int32(i) for i in (*index, *[0] * (array.ndim - len(index)))]
