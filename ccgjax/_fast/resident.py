"""A Stream whose examples stay on the device, so that the host neither makes nor sends batches."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax._fast import backend, hardware
from ccgjax.base import Batch
from ccgjax.batch import make_batch
from ccgjax.common.rows import blank_padding, bytes_of

_SHARE_OF_MEMORY = 1 / 4
_PLAN_BYTES_A_ROW = 24
_BYTES_AT_ONCE = 2**28  # so that the host need not hold a whole data set


class Resident(NamedTuple):
    """The batches of a Stream, on the device.

    Attributes:
        inputs: each example once. Streams of the same data share this array.
        allowed: each task's classes, or None without task labels.
        plan: the stacked batches, whose `x` holds row numbers in `inputs`, and whose `allowed`
            holds row numbers in `allowed`.
    """

    inputs: Array
    allowed: Array | None
    plan: Batch


def suits(streams: Sequence[Any]) -> bool:
    """Whether these are all Streams, and the device is an accelerator with room for them."""
    # Several processes must run the same programs, whatever memory each has.
    if not backend.tuning().accelerator or jax.process_count() > 1:
        return False
    if not all(hasattr(type(stream), "planned") and len(stream) for stream in streams):
        return False
    sources = {id(stream.data.train.source): stream for stream in streams}
    size = sum(len(s.data.train.y) * bytes_of(s[0].x[0]) for s in sources.values())
    size += sum(len(s) * s.batch_size * _PLAN_BYTES_A_ROW for s in streams)
    return size <= _SHARE_OF_MEMORY * hardware.memory_bytes()


def uploaded(streams: Sequence[Any], starts: Sequence[int]) -> list[Resident]:
    """Puts Streams on the device, each with the examples of its batches from its start on."""
    sources = {id(stream.data.train.source): stream for stream in streams}
    plans, found = [stream.planned() for stream in streams], {}
    for source, first in sources.items():
        sharing = [i for i, stream in enumerate(streams) if id(stream.data.train.source) == source]
        left = [plans[i].x[starts[i] :][plans[i].mask[starts[i] :]] for i in sharing]
        used = np.unique(np.concatenate(left))
        inputs = _in_pieces(first.data.train.source, used)
        for i in sharing:
            plan = plans[i]._replace(x=np.searchsorted(used, plans[i].x).astype(np.int32))
            allowed = None if plan.allowed is None else streams[i].allowed
            found[i] = Resident(inputs, *jax.device_put((allowed, plan)))
    return [found[i] for i in range(len(streams))]


@functools.partial(jax.jit, static_argnums=2)
def gathered(stream: Resident, start: int, count: int) -> Batch:
    """The `count` batches from number `start`, stacked. The stream's last one fills spare places.

    This is a program of its own, so that the step's does not depend on the size of the data.
    """
    steps = jnp.minimum(start + jnp.arange(count), len(stream.plan.y) - 1)

    def batch(step: Array) -> Batch:
        plan = jax.tree.map(lambda column: column[step], stream.plan)
        allowed = None if stream.allowed is None else stream.allowed[plan.allowed]
        return blank_padding(plan._replace(x=stream.inputs[plan.x], allowed=allowed), plan.mask)

    return jax.vmap(batch)(steps)


def _in_pieces(source: Any, rows: np.ndarray) -> Array:
    def read(rows: np.ndarray) -> np.ndarray:
        return np.asarray(make_batch(source[rows], np.zeros(len(rows), int)).x)

    first = read(rows[:1])
    if len(rows) <= (size := max(_BYTES_AT_ONCE // max(first.nbytes, 1), 1)):
        return jax.device_put(read(rows))
    table = jnp.zeros((len(rows), *first.shape[1:]), first.dtype)
    for start in range(0, len(rows), size):
        table = _written(table, read(rows[start : start + size]), start).block_until_ready()
    return table


@functools.partial(jax.jit, donate_argnums=0)
def _written(table: Array, piece: Array, start: int) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(table, piece, start, 0)
