"""What the machine has. Accelerators are found without JAX, which would take them for itself."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import jax

from ccgjax._fast import backend


def nvidia_gpus() -> list[str]:
    """Those that this process may use, as CUDA_VISIBLE_DEVICES would name them."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    if listed.returncode:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(listed.stdout.split()))
    return [gpu for gpu in visible.split(",") if gpu not in ("", "-1")]


def has_tpu() -> bool:
    chips = [*Path("/dev").glob("accel[0-9]*"), *Path("/dev").glob("vfio/[0-9]*")]
    return bool(chips and importlib.util.find_spec("libtpu")) and not _cpu_is_chosen()


def memory_bytes() -> int:
    """The accelerator's memory, or else the least of the host's and any cap on this process."""
    if limit := (backend.devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    if sys.platform == "win32":
        return 8 * 2**30
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with contextlib.suppress(OSError, ValueError):  # a container's
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def warn_of_idle_gpu() -> None:
    if jax.default_backend() == "cpu" and not _cpu_is_chosen() and nvidia_gpus():
        warnings.warn(
            "this machine has an NVIDIA GPU, but JAX cannot use it, so training is on the CPU. "
            'Install the cuda extra, as in pip install ".[cuda]" in the clone, or set '
            "JAX_PLATFORMS=cpu",
            stacklevel=2,
        )


def _cpu_is_chosen() -> bool:
    return jax.config.values["jax_platforms"] == "cpu"
