"""Making a network of whatever a user names or passes to a run."""

import inspect
import sys
from typing import Any

import jax
from flax import linen

from ccgjax.checks import InputError
from ccgjax.embedding import Embedding
from ccgjax.nets.nnx import from_nnx, from_nnx_instance


def is_network(thing: Any) -> bool:
    return isinstance(thing, linen.Module | Embedding) or is_nnx(thing)


def is_nnx(thing: Any) -> bool:
    return "flax.nnx" in sys.modules and isinstance(thing, sys.modules["flax.nnx"].Module)


def nnx_arrays(module: Any) -> list[Any]:
    return jax.tree.leaves(sys.modules["flax.nnx"].state(module))


def own_network(name: str, thing: Any, input_shape: tuple[int, ...], width: int | None) -> Any:
    """From a network, or from a class or function that makes one.

    That gets whichever of `input_shape`, `width` and NNX's `rngs` it has a parameter for.
    """
    parameters = {} if is_network(thing) else inspect.signature(thing).parameters
    if width is not None and "width" not in parameters:
        raise InputError(f"--width does not apply to {name}, which has no such parameter")
    offered = {"input_shape": input_shape, "width": width}
    arguments = {k: v for k, v in offered.items() if k in parameters and v is not None}
    for key, parameter in parameters.items():
        required = parameter.default is parameter.empty and not str(parameter).startswith("*")
        if required and key not in (*arguments, "rngs"):
            raise InputError(
                f"{name} needs {key}, but a run gives only input_shape, width and rngs"
            )
    if "rngs" in parameters:
        return from_nnx(lambda rngs: thing(rngs=rngs, **arguments))
    if not is_network(net := thing if is_network(thing) else thing(**arguments)):
        raise InputError(f"{name} must give a Linen or NNX module, not {type(net).__name__}")
    return from_nnx_instance(net) if is_nnx(net) else net
