"""Running a whole run on values whose types say how they are sharded.

JAX checks such types at every gather, loop and branch. A run needs no other device's values, so
the checks could tell it nothing, and no learner should have to satisfy them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.sharding import PartitionSpec

from ccgjax.checks import InputError, is_traced

T = TypeVar("T")


def without_sharding_types(function: Callable[..., T], *arguments: Any) -> T:
    """Calls the function, with arguments that may be on explicit mesh axes or in `shard_map`."""
    call = functools.partial(function, *arguments)
    if axes := jax.sharding.get_abstract_mesh().manual_axes:
        return _unchecked(call, axes)
    meshes = (jax.typeof(a).sharding.mesh for a in jax.tree.leaves(arguments) if is_traced(a))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    # A traced value that the function closes over, such as a rate, could not leave its mesh.
    if mesh is None or any(map(is_traced, jax.make_jaxpr(function)(*arguments).consts)):
        return call()
    automatic: Any = jax.sharding.auto_axes(function, out_sharding=PartitionSpec())
    with jax.sharding.use_abstract_mesh(mesh):
        return automatic(*arguments)


def _unchecked(call: Callable[[], T], axes: tuple[str, ...]) -> T:
    """Inside `shard_map`, takes all that comes out to vary from device to device."""
    from jax._src.config import _check_vma  # JAX has no public way to turn it off for a while

    if not _check_vma.value:
        return call()
    with _check_vma(False):
        traced, shapes = jax.make_jaxpr(call, return_shape=True)()

    @jax.custom_jvp
    def run(inputs: list[Any]) -> list[Any]:
        with _check_vma(False):
            outputs = jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, inputs))()
        always = sum(map(jax.lax.axis_index, axes)) >= 0  # which varies, as far as its type says
        return [jax.lax.select(always, value, value) for value in outputs]

    @run.defjvp
    def refuse(*_: Any) -> Any:
        raise InputError("to differentiate a run inside shard_map, give it check_vma=False")

    return jax.tree.structure(shapes).unflatten(run(list(traced.consts)))
