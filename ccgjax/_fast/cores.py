"""Making each CPU core a device, as a step is too small for XLA's threads to share well."""

import contextlib
import os

import jax


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def request_cpu_devices(count: int) -> None:
    """For a program's start: it is ignored once JAX has computed, or if the user has chosen."""
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if count > 1 and not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)
