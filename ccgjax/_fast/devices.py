"""Splitting rows over devices. Weights and states are whole on each, so results do not change."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, get_abstract_mesh

from ccgjax._fast import backend
from ccgjax.base import Batch, Info, Key, Learner, PyTree, State
from ccgjax.checks import InputError
from ccgjax.common.rows import in_pieces
from ccgjax.embedding import Embedding, around, as_embedding, uses_its_key

Devices = Sequence[Any]
_WHOLE, _ROWS = PartitionSpec(), PartitionSpec("rows")


def split_over_devices(net: Any, devices: Devices | None = None) -> Embedding:
    """Makes each device embed its share of a step's rows, new and replayed alike.

    The gradients and any batch statistics are summed over the devices, so results change only by
    rounding. On a CPU, a network with batch statistics stays on one device, with XLA's threads.

    Make the first state with `jax.jit(learner.init)` to put it on all of them.

    Args:
        net: a Linen module or an Embedding.
        devices: by default all, which under `jax.distributed` are those of every process.
    """
    embedding, mesh = as_embedding(net), _mesh(devices or jax.devices(backend.platform()))
    if mesh.size == 1:
        return embedding
    whole, by_row = (functools.partial(_placed, mesh, spec) for spec in (_WHOLE, _ROWS))

    def stays_on_one(stats: PyTree) -> bool:
        # Summing them costs more than it saves, and every device that holds them repeats the step.
        return backend.tuning().cpu_kernels and bool(jax.tree.leaves(stats))

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = embedding.init(key, x)
        return (params, stats) if stays_on_one(stats) else whole((params, stats))

    def apply(
        inner: Any, params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Any, ...]:
        if stays_on_one(stats):
            return inner(params, stats, x, mask, key, train)
        if get_abstract_mesh().manual_axes:
            raise InputError(
                "a network that is split needs the devices to itself, so it cannot run in "
                "train_together or shard_map; pass the plain network there"
            )
        # Batch statistics tie the rows together.
        if inner is embedding.apply and not (train and jax.tree.leaves(stats)):
            z, is_random = _in_shares(embedding, mesh, train, (params, stats, key), x, mask)
            if not is_random:
                return z, stats
        # XLA splits the one program, which keeps its statistics and its random draws.
        (params, stats), (x, mask) = whole((params, stats)), by_row(whole((x, mask)))
        # With banded products it would exchange the gradient of each band, and not of its kernel.
        with backend.tuned(backend.tuning()._replace(accelerator=False)):
            z, *rest = inner(params, stats, x, mask, key, train)
        return whole((by_row(z), *rest))

    return around(embedding, apply, jax.jit(init))


def split_over_cores(net: Any) -> Embedding:
    """`split_over_devices` for two CPU cores. On an accelerator it does nothing.

    Nor does it without two CPU devices, which `jax.config.update("jax_num_cpu_devices", 2)` gives
    if it comes before JAX computes anything.
    """
    if not backend.tuning().cpu_kernels:
        return as_embedding(net)
    return split_over_devices(net, backend.devices()[:2])


def summing_over_devices(learner: Learner[State], devices: Devices) -> Learner[State]:
    """For a head of statistics: each device finds the moments of its rows, and XLA sums them."""
    whole, by_row = (functools.partial(_placed, _mesh(devices), spec) for spec in (_WHOLE, _ROWS))

    def update(key: Key, state: State, batch: Batch) -> tuple[State, Info]:
        return whole(learner.update(key, whole(state), batch._replace(x=by_row(batch.x))))

    return Learner(lambda *both: whole(learner.init(*both)), update, learner.predictor)


def over_devices(infer: Callable[..., Any], variables: PyTree) -> Callable[[Any], np.ndarray]:
    """`infer(*variables, x)` for any number of rows, of which each local device takes its share."""
    size = each = backend.tuning().images_to_embed
    devices = backend.devices()
    placed = any(isinstance(a, jax.Array) and a.committed for a in jax.tree.leaves(variables))
    if len(devices) > 1 and not placed:  # a network that has chosen its devices keeps them
        mesh, specs = _mesh(devices), (_WHOLE, _WHOLE, _ROWS)
        infer = jax.shard_map(infer, mesh=mesh, in_specs=specs, out_specs=_ROWS, check_vma=False)
        variables, size = jax.device_put(variables, NamedSharding(mesh, _WHOLE)), size * mesh.size
    embed = functools.partial(jax.jit(infer), *variables)
    # A lone row is not padded to a whole piece, as someone is waiting for it.
    return lambda x: in_pieces(embed, x, size if len(x) > 1 else size // each)


def _in_shares(
    embedding: Embedding, mesh: Mesh, train: bool, common: PyTree, x: Array, mask: Array
) -> tuple[Array, bool]:
    """Each device runs the network on its rows. Says whether that drew at random."""
    draws = []

    def share(common: PyTree, x: Array, mask: Array) -> Array:
        params, stats, key = common

        def embed(key: Key) -> Array:
            return embedding.apply(params, stats, x, mask, key, train)[0]

        draws.append(train and uses_its_key(embed, key))
        return embed(key)

    size, specs = len(x), (_WHOLE, _ROWS, _ROWS)
    rows = (jnp.pad(a, [(0, -size % mesh.size)] + [(0, 0)] * (a.ndim - 1)) for a in (x, mask))
    split = jax.shard_map(share, mesh=mesh, in_specs=specs, out_specs=_ROWS, check_vma=False)
    z = split(common, *_placed(mesh, _WHOLE, tuple(rows)))
    return _placed(mesh, _WHOLE, z)[:size], any(draws)


def _mesh(devices: Devices) -> Mesh:
    return Mesh(list(devices), ("rows",), axis_types=(AxisType.Auto,))


def _placed(mesh: Mesh, spec: PartitionSpec, arrays: PyTree) -> PyTree:
    return jax.lax.with_sharding_constraint(arrays, NamedSharding(mesh, spec))
