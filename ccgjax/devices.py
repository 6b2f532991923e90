"""The cores that this process may use, and JAX's CPU devices on them."""

import contextlib
import os

import jax


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def request_cpu_devices(count: int) -> None:
    """Asks for up to one a core. It is ignored once JAX has computed, or the user has chosen."""
    count = min(count, len(cores()))
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if count > 1 and not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)
