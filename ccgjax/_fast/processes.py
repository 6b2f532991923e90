"""Several processes that run one program, through `jax.distributed`."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

_in_step = contextvars.ContextVar("in_step", default=False)


@contextlib.contextmanager
def in_step() -> Iterator[None]:
    """Every process does the same things in here, so they may share the work."""
    token = _in_step.set(True)
    try:
        yield
    finally:
        _in_step.reset(token)


def count() -> int:
    return jax.process_count() if _in_step.get() else 1


def index() -> int:
    return jax.process_index() if _in_step.get() else 0


def gathered(array: np.ndarray) -> np.ndarray:
    """Each process's array, stacked."""
    return np.asarray(multihost_utils.process_allgather(array))


def from_the_first(data: bytes) -> bytes:
    """The bytes that the first process gives."""
    size = int.from_bytes(gathered(np.frombuffer(len(data).to_bytes(8), np.uint8))[0].tobytes())
    words = np.frombuffer(data[:size].ljust(size + -size % 4), np.uint32)
    return np.asarray(multihost_utils.broadcast_one_to_all(words)).tobytes()[:size]
