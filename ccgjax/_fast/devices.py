"""Embedding with a frozen network on every local device at once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ccgjax._fast import backend
from ccgjax.base import PyTree
from ccgjax.common.rows import in_pieces


def over_devices(infer: Callable[..., Any], variables: PyTree) -> Callable[[Any], np.ndarray]:
    """`infer(*variables, x)` for any number of rows, of which each device takes its share."""
    size = each = backend.tuning().images_to_embed
    devices = backend.devices()
    placed = any(isinstance(a, jax.Array) and a.committed for a in jax.tree.leaves(variables))
    if len(devices) > 1 and not placed:  # a network that has chosen its devices keeps them
        mesh = Mesh(devices, ("rows",), axis_types=(AxisType.Auto,))
        whole, rows = PartitionSpec(), PartitionSpec("rows")
        specs = (whole, whole, rows)
        infer = jax.shard_map(infer, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
        variables, size = jax.device_put(variables, NamedSharding(mesh, whole)), size * len(devices)
    embed = functools.partial(jax.jit(infer), *variables)
    # A lone row is not padded to a whole piece, as someone is waiting for it.
    return lambda x: in_pieces(embed, x, size if len(x) > 1 else size // each)
