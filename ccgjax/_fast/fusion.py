"""A hint to XLA's CPU compiler. It never changes a result beyond rounding."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from ccgjax._fast import backend


def unfused(f: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a CPU store f's result. Fused into its users, it is recomputed for each element."""
    compiled = jax.jit(f)

    def call(*args: Any) -> Any:
        if not backend.tuning().cpu_kernels:
            return f(*args)
        with set_xla_metadata(inlineable="false"):
            return compiled(*args)

    return call
