"""Decoded data, kept in a file and read back a few rows at a time."""

import contextlib
import contextvars
import functools
import hashlib
import json
import mmap
import os
import pickle
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from filelock import FileLock
from tqdm.auto import tqdm

from ccgjax.common.files import atomic_write, cache_dir, named_if_full, writable
from ccgjax.data import limits
from ccgjax.data.clearing import trim_cache
from ccgjax.data.lazy import Lazy

# Part of every file's name. Raise it when a reader starts to give other values.
_VERSION = 3
_KEEPING = contextvars.ContextVar("keeping", default=True)
_PRIVATE_BYTES = 2**25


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
    if not _KEEPING.get():
        return nameless(name, decode())
    stamps = hashlib.sha256()
    for file in files:
        status = file.stat()
        times = status.st_mtime_ns, status.st_ctime_ns
        stamps.update(ascii((str(file.absolute()), status.st_size, times)).encode())
    digest = hashlib.sha256(ascii((_VERSION, key)).encode()).hexdigest()
    path = data_cache() / f"{digest[:24]}.bin"

    with FileLock(path.with_suffix(".lock")):
        try:
            found = _open(path.open("rb"), stamps.hexdigest())
            os.utime(path)  # so that trimming the cache spares what is in use
            return found
        except (KeyError, OSError, ValueError):  # not cached yet, out of date, or damaged
            pass
        decoding = decode()
        with atomic_write(path) as file:
            _write(file, name, stamps.hexdigest(), decoding)
        found = _open(path.open("rb"), stamps.hexdigest())
    trim_cache(path)
    return found


@contextlib.contextmanager
def keeping_nothing() -> Iterator[None]:
    """What is decoded meanwhile lasts only as long as it is in use."""
    token = _KEEPING.set(False)
    try:
        yield
    finally:
        _KEEPING.reset(token)


def replayed(blocks: Callable[[Any], Iterable[Any]]) -> Callable[[Any], Iterator[Any]]:
    """Keeps a pass on disk, as reading it back for the same argument is faster than parsing."""
    kept: dict[frozenset[Any], tuple[Any, int]] = {}
    files = contextlib.ExitStack()

    def each(argument: Any) -> Iterator[Any]:
        if found := kept.get(frozenset(argument)):
            found[0].seek(0)
            yield from (pickle.load(found[0]) for _ in range(found[1]))
            return
        # Rows that are not to be kept stay off the disk, unless there are too many for memory.
        spool = 1 if _KEEPING.get() else _PRIVATE_BYTES
        file, count = tempfile.SpooledTemporaryFile(spool, dir=str(data_cache())), 0  # noqa: SIM115
        files.callback(file.close)
        for block in blocks(argument):
            with named_if_full(data_cache()):
                pickle.dump(block, file, 5)
            count += 1
            yield block
        kept[frozenset(argument)] = file, count

    weakref.finalize(each, files.close)
    return each


def data_cache() -> Path:
    """The cache's folder for data, or if that cannot be written, one that ends with the process."""
    if not (folder := writable(cache_dir() / "data")):
        return Path(_temporary().name)
    with contextlib.suppress(OSError):  # it holds people's data, so only its owner may read it
        folder.chmod(0o700)
    return folder


_temporary = functools.cache(lambda: tempfile.TemporaryDirectory(prefix="ccgjax-"))


def nameless(name: str, decoding: Decoding) -> tuple[Lazy, dict[str, Any]]:
    """In a file that the system removes when it is closed, however the process ends.

    The notes, which hold any words, stay in memory.
    """
    with contextlib.ExitStack() as on_error, named_if_full(data_cache()):
        file: Any = on_error.enter_context(tempfile.TemporaryFile(dir=data_cache()))
        _write(file, name, "", decoding._replace(notes={}))
        file.flush()
        on_error.pop_all()
    return _open(file, "")[0], json.loads(json.dumps(decoding.notes))


def _write(file: BinaryIO, name: str, stamp: str, decoding: Decoding) -> None:
    """The raw rows, then a description in JSON, a checksum, and where the JSON starts.

    NumPy's `open_memmap` would do, but a write to a mapping kills the process if the disk is full.
    """
    shape, dtype, length, blocks, notes = decoding
    limits.require_room(name, (length, *shape), dtype, data_cache())
    bar = tqdm(desc=f"Reading {name}", total=length, leave=False, disable=None, delay=1)
    crc = 0
    with bar:
        for block in blocks:
            assert block.shape[1:] == tuple(shape)
            with np.errstate(over="ignore"):  # infinities are refused later, by row
                raw = np.ascontiguousarray(block, dtype).data
            file.write(raw)
            crc = zlib.crc32(raw, crc)
            bar.update(len(block))
        about = {"shape": [length, *shape], "dtype": np.dtype(dtype).str}
        about |= {"stamp": stamp, "notes": notes}
        text, start = json.dumps(about).encode(), file.tell()
        file.write(text + zlib.crc32(text, crc).to_bytes(4) + start.to_bytes(8))


def _open(file: BinaryIO, stamp: str) -> tuple[Lazy, dict[str, Any]]:
    def fetch(rows: np.ndarray) -> np.ndarray:
        # Mapped anew each time, as pages that stay mapped count as this process's memory.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as raw:
            return np.ndarray(about["shape"], about["dtype"], raw)[rows]

    weakref.finalize(fetch, file.close)
    end, crc = file.seek(-12, 2), 0
    wanted, start = int.from_bytes(file.read(4)), min(int.from_bytes(file.read()), end)
    for at in range(file.seek(0), end, 2**20):
        crc = zlib.crc32(file.read(min(2**20, end - at)), crc)
    if crc != wanted:
        file.close()
        raise ValueError(f"{file.name} is damaged")
    file.seek(start)
    about = json.loads(file.read(end - start))
    size = np.prod(about["shape"]) * np.dtype(about["dtype"]).itemsize
    if (about["stamp"], size) != (stamp, start):
        file.close()
        raise ValueError(f"the files changed while they were read into {file.name}")
    return Lazy(about["shape"][0], fetch), about["notes"]
