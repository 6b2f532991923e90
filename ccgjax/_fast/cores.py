"""Giving each CPU core its own rows, as a step is too small for XLA's threads to share well."""

import contextlib
import os
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, get_abstract_mesh

from ccgjax._fast import backend
from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError
from ccgjax.embedding import Embedding, as_embedding


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def request_cpu_devices(count: int) -> None:
    """For a program's start: it is ignored once JAX has computed, or if the user has chosen."""
    count = min(count, len(cores()))
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if count > 1 and not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)


def split_over_cores(net: Any) -> Embedding:
    """Makes a network embed half of each batch on each of two CPU cores.

    It needs two CPU devices, which `jax.config.update("jax_num_cpu_devices", 2)` gives if it comes
    before JAX computes anything. Otherwise, and on an accelerator, it does nothing. Results change
    only by rounding. Make the first state with `jax.jit(learner.init)` to put it on both cores.
    """
    embedding = as_embedding(net)
    if not backend.tuning().cpu_kernels or len(backend.devices()) < 2:
        return embedding

    mesh = Mesh(backend.devices()[:2], ("rows",), axis_types=(AxisType.Auto,))
    whole, rows = PartitionSpec(), PartitionSpec("rows")
    everywhere = NamedSharding(mesh, whole)

    def apply(
        params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree]:
        if get_abstract_mesh().manual_axes:
            raise InputError(
                "a network from split_over_cores needs the cores to itself, so it cannot run in "
                "train_together or shard_map; pass the plain network there"
            )
        if train and jax.tree.leaves(stats):  # batch statistics tie the rows together
            return embedding.apply(params, stats, x, mask, key, train)

        def half(params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key) -> Array:
            key = jax.random.fold_in(key, lax.axis_index("rows"))
            return embedding.apply(params, stats, x, mask, key, train)[0]

        size = len(x)
        x, mask = (jnp.concatenate([a, jnp.zeros_like(a[: size % 2])]) for a in (x, mask))
        x, mask = lax.with_sharding_constraint((x, mask), everywhere)
        specs = (whole, whole, rows, rows, whole)
        split = jax.shard_map(half, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
        z = lax.with_sharding_constraint(split(params, stats, x, mask, key), everywhere)
        return z[:size], stats

    init = jax.jit(lambda key, x: lax.with_sharding_constraint(embedding.init(key, x), everywhere))
    return Embedding(init, jax.jit(apply, static_argnums=5))
