"""Setting up JAX for a run, and describing what it runs on."""

import _thread
import dataclasses
import gc
import importlib.metadata
import importlib.util
import math
import platform
import re
import sys
import threading
from pathlib import Path
from typing import Any

import jax

from ccgjax._fast import backend
from ccgjax._fast.cores import cores, request_cpu_devices
from ccgjax.checks import InputError, explained, require_at_least
from ccgjax.common.files import cache_dir, writable
from ccgjax.settings.options import OptionClass, flag

_COUNTS = ("seeds_at_once", "devices", "processes")
_PACKAGES = ("ccgjax", "jax", "jaxlib", "flax", "optax", "numpy", "tensorflow-datasets")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution(OptionClass):
    """How to run. These change a result only by rounding, so a run may resume with others.

    Attributes:
        seeds_at_once: train this many seeds, or cells of a sweep, together over all devices
            (default: 1 on a CPU, and up to 16 on each accelerator where that is faster; more on a
            CPU in a sweep of small runs).
        devices: split each step's rows over this many (default: two CPU cores for convolutions,
            all accelerators for a backbone that trains, and otherwise one).
        distributed: split each step over the devices of several processes, which all get this
            command. Under Slurm or Open MPI, and on a TPU pod, they find each other.
        coordinator: elsewhere, the HOST:PORT at which process 0 listens for the others.
        processes: how many there are, with --coordinator.
        process: this one's number, from 0, with --coordinator.
        checkpoint_seconds: the time between checkpoints.
        deterministic: repeat bit for bit on a GPU, more slowly.
        tensorboard: also log for TensorBoard, which needs the tensorboard extra.
        accelerator: use it even for a pruned forest, which is faster on the CPU.
        rerun_stale: run afresh if your code, the data or a default has changed since. The old
            result is kept.
        trust: run the code that a stored run names, such as the method of one that is continued.
    """

    seeds_at_once: int | None = None
    devices: int | None = None
    distributed: bool = False
    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None
    checkpoint_seconds: float = 10.0
    deterministic: bool = False
    tensorboard: bool = False
    accelerator: bool = False
    rerun_stale: bool = False
    trust: bool = False

    def __post_init__(self) -> None:
        counts = {flag(name): getattr(self, name) for name in _COUNTS}
        require_at_least(1, **{name: count for name, count in counts.items() if count is not None})
        if sum([(self.seeds_at_once or 1) > 1, (self.devices or 1) > 1, self.distributed]) > 1:
            raise InputError("give only one of --seeds-at-once, --devices and --distributed")
        if (self.coordinator, self.processes, self.process) != (None, None, None):
            if not self.distributed:
                raise InputError("--coordinator, --processes and --process need --distributed")
            if not re.fullmatch(r".+:\d+", self.coordinator or "host:1"):
                raise InputError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}")
            if not 0 <= (self.process or 0) < (self.processes or math.inf):
                raise InputError("--process counts from 0, and must be below --processes")
        if self.tensorboard and not importlib.util.find_spec("tensorboardX"):
            raise InputError(
                '--tensorboard needs its extra: pip install ".[tensorboard]" in the clone'
            )


def configure(execution: Execution, at_once: int = 2) -> None:
    """Process-wide settings, so only for a program's own start, before JAX computes anything.

    `at_once` is how many CPU cores it could give work of their own.
    """
    wanted = min(max(execution.seeds_at_once or 0, at_once), len(cores()))
    request_cpu_devices(max(wanted, execution.devices or 1))
    if execution.distributed:
        _join_the_others(execution)
    gc.set_threshold(100_000)  # tracing makes many small objects, and collecting them slows it
    jax.config.update("jax_traceback_in_locations_limit", 0)  # they only label profiles
    if not jax.config.values["jax_compilation_cache_dir"] and (
        folder := writable(cache_dir() / "compiled")
    ):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _join_the_others(execution: Execution) -> None:
    address = execution.coordinator
    # JAX would listen on every interface, even for processes that are all on this machine.
    local = address if re.match(r"localhost:|127\.", address or "") else None
    jax.config.update("jax_enable_preemption_service", False)  # which would swallow SIGTERM
    print("waiting for the other processes", file=sys.stderr)
    problem = "--distributed found no cluster, so it needs --coordinator, --processes and --process"
    with explained(problem, ValueError):
        jax.distributed.initialize(
            address, execution.processes, execution.process, coordinator_bind_address=local
        )


def discard_damaged_program(warning: object) -> bool:
    """Acts on JAX's warning of a compiled program that it cannot read, as it never replaces one."""
    found = re.match(
        r"Error reading persistent compilation cache entry for '([\w.<>-]+)'", str(warning)
    )
    for file in (cache_dir() / "compiled").glob(f"{found[1]}-*") if found else ():
        file.unlink(missing_ok=True)
    return bool(found) and jax.config.values["jax_compilation_cache_dir"] == str(
        cache_dir() / "compiled"
    )


def repeat_lost_interrupt(event: Any) -> None:
    """Python discards a Ctrl-C that lands in a garbage-collection callback, and JAX has one."""
    if event.exc_type is KeyboardInterrupt:
        try:
            threading.Timer(0.1, _thread.interrupt_main).start()
        except KeyboardInterrupt:  # on a busy machine it can land here, and be discarded again
            repeat_lost_interrupt(event)
    else:
        sys.__unraisablehook__(event)


def peak_bytes() -> int | None:
    """The most memory that this process has held: on its accelerator, or else on the host."""
    if peak := (backend.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"):
        return peak
    if (status := Path("/proc/self/status")).exists():
        # Linux's getrusage would count the parent's peak too.
        found = re.search(r"VmHWM:\s*(\d+)", status.read_text())
        return 1024 * int(found[1]) if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def version(package: str) -> str | None:
    """None if it is not installed, as ccgjax itself is not when it runs from a checkout."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def device_name() -> str:
    """What a run trains on, for a person."""
    first, *others = backend.devices()
    if backend.on_cpu():
        return f"the CPU ({len(cores())} core{'s' * (len(cores()) > 1)})"
    return f"{1 + len(others)} × " * bool(others) + first.device_kind


def describe() -> dict[str, Any]:
    """Versions and hardware."""
    versions = {name: version(name) for name in _PACKAGES}
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "versions": {"python": platform.python_version(), **versions},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "processor": model[1] if model else platform.processor(),
            "cores": len(cores()),
            "devices": [device.device_kind for device in backend.devices()],
        },
    }
