"""Decoded data, kept in a file and read back a few rows at a time."""

import hashlib
import json
import mmap
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from tqdm.auto import tqdm

from ccgjax.common.files import atomic_write, cache_dir
from ccgjax.data import limits
from ccgjax.data.lazy import Lazy

# Part of every file's name. Raise it when a reader starts to give other values.
_VERSION = 1


class Decoding(NamedTuple):
    """Inputs of one shape and type, in blocks of any number of rows.

    Attributes:
        notes: plain JSON values to keep beside them. The blocks may fill them in as they go.
    """

    shape: tuple[int, ...]
    dtype: Any
    length: int
    blocks: Iterable[np.ndarray]
    notes: dict[str, Any]


def cached(
    name: str, key: Any, files: Iterable[Path], decode: Callable[[], Decoding]
) -> tuple[Lazy, dict[str, Any]]:
    """The inputs and their notes. Each key has one entry, which is replaced if a file changes."""
    stamps = hashlib.sha256()
    for file in files:
        status = file.stat()
        times = status.st_mtime_ns, status.st_ctime_ns
        stamps.update(ascii((str(file.absolute()), status.st_size, times)).encode())
    digest = hashlib.sha256(ascii((_VERSION, key)).encode()).hexdigest()
    path = cache_dir() / "data" / f"{digest[:24]}.bin"
    path.parent.mkdir(parents=True, exist_ok=True)

    with FileLock(path.with_suffix(".lock")):
        try:
            return _open(path, stamps.hexdigest())
        except (KeyError, OSError, ValueError):  # not cached yet, out of date, or cut short
            pass
        _write(path, name, stamps.hexdigest(), decode())
        return _open(path, stamps.hexdigest())


def _write(path: Path, name: str, stamp: str, decoding: Decoding) -> None:
    """The raw rows, then a description in JSON, then where that starts.

    NumPy's `open_memmap` would do, but a write to a mapping kills the process if the disk is full.
    """
    shape, dtype, length, blocks, notes = decoding
    limits.require_room(name, (length, *shape), dtype, path.parent)
    bar = tqdm(desc=f"Reading {name}", total=length, leave=False, disable=None, delay=1)
    with atomic_write(path) as file, bar:
        for block in blocks:
            assert block.shape[1:] == tuple(shape)
            with np.errstate(over="ignore"):  # infinities are refused later, by row
                file.write(np.ascontiguousarray(block, dtype).data)
            bar.update(len(block))
        about = {"shape": [length, *shape], "dtype": np.dtype(dtype).str}
        about |= {"stamp": stamp, "notes": notes}
        start = file.tell()
        file.write(json.dumps(about).encode() + start.to_bytes(8))


def _open(path: Path, stamp: str) -> tuple[Lazy, dict[str, Any]]:
    file = path.open("rb")

    def fetch(rows: np.ndarray) -> np.ndarray:
        # Mapped anew each time, as pages that stay mapped count as this process's memory.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as raw:
            return np.ndarray(about["shape"], about["dtype"], raw)[rows]

    weakref.finalize(fetch, file.close)
    end = file.seek(-8, 2)
    start = file.seek(min(int.from_bytes(file.read()), end))
    about = json.loads(file.read(end - start))
    size = np.prod(about["shape"]) * np.dtype(about["dtype"]).itemsize
    if (about["stamp"], size) != (stamp, start):
        file.close()
        raise ValueError(f"the files changed while they were read into {path}")
    return Lazy(about["shape"][0], fetch), about["notes"]
