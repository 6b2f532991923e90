"""Large weights that never change, which are neither arrays of a state nor constants of a program.

A state refers to them by a node with no leaves. So nothing that maps over it copies, averages,
stacks or stores them. `jax.jit` would write them into each program, which is right but slow to
compile. This module's `jit` passes them as arguments.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from ccgjax.base import PyTree
from ccgjax.checks import InputError
from ccgjax.common.rows import nodes_of


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Frozen:
    """
    Attributes:
        checksum: of the arrays. It stands for them in comparisons and in checkpoints.
        trace: marks the program whose arguments the arrays are, as JAX caches by this node.
    """

    checksum: int
    arrays: PyTree = dataclasses.field(compare=False, repr=False)
    trace: object = None
    #: Until there is one, no call pays for looking through its arguments.
    in_use: ClassVar[bool] = False

    def __post_init__(self) -> None:
        Frozen.in_use = True

    def as_stored(self) -> np.ndarray:
        return np.array(self.checksum, np.uint32)

    def from_stored(self, checksum: np.ndarray) -> "Frozen":
        if checksum != self.checksum:
            raise InputError("the backbone's weights are not those that the adapter was trained on")
        return self


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, for positional arguments that may hold Frozen nodes."""
    plain = jax.jit(function, **options)
    passing = functools.cache(lambda: jax.jit(_taking_arrays(function), **options))

    def call(*values: Any) -> Any:
        if not (nodes := Frozen.in_use and nodes_of(Frozen, values)):
            return plain(*values)
        return passing()(*values, arrays={node.checksum: node.arrays for node in nodes})

    return call


@functools.lru_cache(maxsize=64)  # JAX finds a compiled program by its function
def _taking_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    def with_frozen(*values: Any, arrays: dict[int, PyTree]) -> Any:
        outside, trace = {node.checksum: node for node in nodes_of(Frozen, values)}, object()
        inside = {checksum: Frozen(checksum, own, trace) for checksum, own in arrays.items()}
        return _replaced(function(*_replaced(values, inside)), outside)

    return with_frozen


def _replaced(tree: PyTree, nodes: dict[int, Frozen]) -> PyTree:
    def replace(node: Any) -> Any:
        return nodes.get(node.checksum, node) if isinstance(node, Frozen) else node

    return jax.tree.map(replace, tree, is_leaf=lambda node: isinstance(node, Frozen))
