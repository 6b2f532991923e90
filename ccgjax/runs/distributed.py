"""One run in several processes. All compute the same things, and the first writes the folder."""

import collections
import contextlib
import io
import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from ccgjax._fast import processes
from ccgjax.checks import InputError
from ccgjax.runs.folder import files_in

# How XLA's collectives, on a CPU and on a GPU, and its coordinator report a process that is gone.
_SIGNS = ("Gloo", "gloo", "NCCL", "coordination service")


@contextlib.contextmanager
def in_step() -> Iterator[None]:
    if not jax.distributed.is_initialized():
        raise InputError("in Python, call jax.distributed.initialize() before a distributed run")
    counts = collections.Counter(device.process_index for device in jax.devices())
    if len(set(counts.values())) > 1:
        raise InputError(f"each process needs as many devices, but they have {[*counts.values()]}")
    try:
        with processes.in_step(), _without_compile_cache():
            yield
    except (RuntimeError, ValueError) as error:
        if not any(sign in str(error) for sign in _SIGNS):
            raise
        raise ConnectionError(
            "another process of this run has stopped, or cannot be reached. The last checkpoint "
            "is kept, and the same commands resume from it"
        ) from error


@contextlib.contextmanager
def _without_compile_cache() -> Iterator[None]:
    """Processes tune a program together, so one that found it in its cache would hang the rest."""

    def switch(on: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", on)
        compilation_cache.reset_cache()  # JAX reads that setting only once

    usual = jax.config.values["jax_enable_compilation_cache"]
    switch(usual and jax.process_count() == 1)
    try:
        yield
    finally:
        switch(usual)


@contextlib.contextmanager
def own_folder(out: Path) -> Iterator[Path]:
    """`out` for the first process, and a passing copy for each other, so no disk is shared."""
    if processes.count() == 1:
        yield out
        return
    with zipfile.ZipFile(packed := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for file in filter(Path.is_file, files_in(out) if processes.index() == 0 else ()):
            archive.write(file, file.name)
    received = processes.from_the_first(packed.getvalue())
    with tempfile.TemporaryDirectory(prefix="ccgjax-") as copy:
        if processes.index():
            zipfile.ZipFile(io.BytesIO(received)).extractall(copy)
        yield Path(copy) if processes.index() else out


def require_same(what: str, value: Any) -> None:
    """Processes that disagreed would learn a mixture, or wait for each other for ever."""
    if processes.count() > 1:
        checksums = processes.gathered(np.array(zlib.crc32(json.dumps(value).encode()), np.uint32))
        if len(odd := np.flatnonzero(checksums != checksums[0])):
            raise InputError(f"process {odd[0]} and process 0 differ in {what}")
