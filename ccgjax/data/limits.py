"""What is too large to be meant. Each is checked before the work that it would spoil."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError

IMAGE_PIXELS = 150_000_000
IMAGE_SIDE = 2048
CLASSES = 30_000
COLUMNS = 100_000
CATEGORIES = 1000
OUTLIERS = 20_000_000
DECODED_BYTES = 2**40


def require_room(name: str, shape: Sequence[int], dtype: Any, folder: Path) -> None:
    size, free = math.prod(shape) * np.dtype(dtype).itemsize, shutil.disk_usage(folder).free
    if size > min(free, DECODED_BYTES):
        room = (
            "the limit is 1 TiB" if free > DECODED_BYTES else f"{folder} has {free / 1e9:,.1f} GB"
        )
        raise InputError(
            f"{name} would take {size / 1e9:,.1f} GB once decoded, but {room}; use less data, a "
            "smaller --image-size, or another CCGJAX_CACHE_DIR"
        )


def require_few_classes(name: Any, count: int) -> None:
    if count > CLASSES:
        raise InputError(f"{name} has over {CLASSES:,} different labels; are they really classes?")


def require_few_columns(name: Any, count: int) -> None:
    if count > COLUMNS:
        raise InputError(f"{name} has {count:,} columns, but the limit is {COLUMNS:,}")


def require_image_size(size: Any) -> None:
    if size is not None and not (type(size) is int and 1 <= size <= IMAGE_SIDE):
        raise InputError(f"image_size must be a whole number from 1 to {IMAGE_SIDE}, not {size!r}")
