"""NumPy's archives. The inputs pass through in blocks, so they need not fit in memory."""

import contextlib
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError, explained
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.dataset import checked_part
from ccgjax.data.lazy import Lazy
from ccgjax.data.part import Part
from ccgjax.data.readers.splits import SPLITS

_INPUTS = ("x", "image", "img", "input", "feature", "embedding", "data")
_LABELS = ("y", "label", "target")
_format: Any = np.lib.format
_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, KeyError, MemoryError, ValueError


def read_npz(path: Path) -> dict[str, Part]:
    """The training split, and the test split if it has one that is not empty."""
    with _opened(path) as archive:
        shapes = {name: _header(archive.zip.open(f"{name}.npy"))[0] for name in archive.files}
        pairs = _pairs(path, shapes)
        arrays = {split: (_inputs(path, x), archive[y]) for split, (x, y) in pairs.items()}
    try:
        return {split: checked_part(split, *pair) for split, pair in arrays.items()}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _pairs(path: Path, shapes: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The names of each split's inputs and labels."""
    inputs, labels = _by_split(shapes, _INPUTS), _by_split(shapes, _LABELS)
    filled = [s for s, name in [*inputs.items(), *labels.items()] if math.prod(shapes[name])]
    splits = ["train"] * ("train" in inputs) + [s for s in ("test", "val") if s in filled][:1]
    if not splits or not all(split in inputs and split in labels for split in splits):
        raise InputError(
            f"{path} has the arrays {', '.join(shapes) or 'none'}, but needs inputs with their "
            "labels, such as x and y, or train_images, train_labels, test_images and test_labels"
        )
    return {split: (inputs[split], labels[split]) for split in splits}


def _by_split(names: Iterable[str], kinds: Sequence[str]) -> dict[str, str]:
    """As in X_train or train_images. Where a split has several, the first of these kinds."""
    found = {}
    for kind in reversed(kinds):
        for name in sorted(names, key=len):
            if parts := re.fullmatch(rf"([a-z]*?)[-_]?{kind}s?[-_]?([a-z]*)", name.lower()):
                found[SPLITS.get(parts[1] + parts[2] or "train")] = name
    return {split: name for split, name in found.items() if split}


def read_unlabelled(path: Path) -> Any:
    """The one array of an .npy or .npz, or else its `x`, or its test set's inputs."""
    if path.suffix.lower() == ".npy":
        with explained(f"cannot read {path}", *_FAULTS):
            return np.load(path, mmap_mode="r")
    with _opened(path) as archive:
        names = archive.files
    usual = [n for n in ("x", _by_split(names, _INPUTS).get("test")) if n and n in names]
    if not (names := names if len(names) == 1 else usual):
        raise InputError(f"{path} needs an array called x or x_test, or just one array")
    return _inputs(path, names[0])


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with (
        explained(f"cannot read {path}", *_FAULTS),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file) as archive,
    ):
        yield archive


def _header(member: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    old = _format.read_magic(member) == (1, 0)
    return (_format.read_array_header_1_0 if old else _format.read_array_header_2_0)(member)


def _inputs(path: Path, name: str) -> Lazy:
    with _opened(path) as archive, archive.zip.open(f"{name}.npy") as member:
        shape, by_column, dtype = _header(member)
        if dtype.kind not in "biuf" or len(shape) < 2 or not math.prod(shape):
            raise InputError(f"{path}: {name} must hold rows of numbers, not {dtype}{list(shape)}")

        def blocks() -> Iterator[np.ndarray]:
            row_bytes = math.prod(shape[1:]) * dtype.itemsize
            step = max(2**22 // row_bytes, 1)
            for start in range(0, shape[0], step):
                rows = min(step, shape[0] - start)
                yield np.frombuffer(member.read(rows * row_bytes), dtype).reshape(rows, *shape[1:])

        def decode() -> Decoding:
            kind = np.uint8 if dtype == np.uint8 else np.float32
            return Decoding(
                shape[1:], kind, shape[0], [archive[name]] if by_column else blocks(), {}
            )

        return cached(path.name, (path.resolve(), name), [path], decode)[0]
