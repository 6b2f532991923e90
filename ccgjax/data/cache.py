"""Decoded images, kept in a file that is then mapped from disk."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from tqdm.auto import tqdm

from ccgjax.files import atomic_write, cache_dir


class Examples(NamedTuple):
    """`length` pairs of uint8 pixels of the given shape, and a class index."""

    shape: tuple[int, ...]
    length: int
    pairs: Iterable[tuple[np.ndarray, int]]


def cached(
    name: str, files: Iterable[Path], details: Any, decode: Callable[[], Examples]
) -> np.ndarray:
    """Records with the fields x and y. They are decoded again if a file or the details change."""
    stamps = sorted((str(f), (s := f.stat()).st_size, s.st_mtime_ns) for f in files)
    digest = hashlib.sha256(ascii((stamps, details)).encode()).hexdigest()[:16]
    path = cache_dir() / "data" / f"{name}-{digest}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)

    with FileLock(path.with_suffix(".lock")):
        try:
            return np.load(path, mmap_mode="r")
        except (EOFError, OSError, ValueError):  # not cached yet, or cut short
            pass
        shape, length, pairs = decode()
        record = np.zeros((), [("x", np.uint8, shape), ("y", np.int32)])
        header = {"descr": record.dtype.descr, "fortran_order": False, "shape": (length,)}
        with atomic_write(path) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for x, y in tqdm(pairs, f"Decoding {name}", length, leave=False, disable=None):
                record["x"], record["y"] = x, y
                file.write(record.tobytes())
        return np.load(path, mmap_mode="r")
