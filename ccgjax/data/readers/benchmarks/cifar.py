"""CIFAR as its authors publish it: binary or pickled, as a .tar.gz or unpacked."""

import functools
import io
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError, explained
from ccgjax.common.files import damaged
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.part import Part
from ccgjax.data.readers.benchmarks.pickles import load_plain, with_text_keys
from ccgjax.data.readers.images.decoding import fit, fitted_shape
from ccgjax.data.readers.options import ReadOptions

_LARGEST_FILE = 2**28  # CIFAR-100's training file has 155 MB
_BATCHES = [f"data_batch_{i}" for i in range(1, 6)]
_BINARY_BATCHES = [f"{name}.bin" for name in _BATCHES]


class Edition(NamedTuple):
    """One archive's files. A binary record is its label bytes, then red, green and blue planes."""

    folder: str
    names: str
    train: list[str]
    test: list[str]
    label_bytes: int  # the last of them is the fine label; 0 for a pickle

    def files(self) -> list[str]:
        return [self.names, *self.train, *self.test]


EDITIONS = [
    Edition("cifar-10-batches-bin", "batches.meta.txt", _BINARY_BATCHES, ["test_batch.bin"], 1),
    Edition("cifar-100-binary", "fine_label_names.txt", ["train.bin"], ["test.bin"], 2),
    Edition("cifar-10-batches-py", "batches.meta", _BATCHES, ["test_batch"], 0),
    Edition("cifar-100-python", "meta", ["train"], ["test"], 0),
]


def unpacked_in(root: Path) -> Path | None:
    """The folder of CIFAR's files: `root`, or one inside it, as torchvision leaves it."""
    inside = [root / edition.folder for edition in EDITIONS if (root / edition.folder).is_dir()]
    if len(inside) > 1:
        raise InputError(f"{root} holds both {inside[0].name} and {inside[1].name}; name one")
    if any((root / edition.train[0]).is_file() for edition in EDITIONS):
        return root
    return inside[0] if inside else None


def read_cifar(path: Path, reading: ReadOptions) -> dict[str, Part]:
    """From a folder or a tar file."""
    shape, unpack = fitted_shape((32, 32, 3), reading), functools.cache(contents)
    whole = reading.resizes_whole

    def decode(split: str) -> Decoding:
        names, parts = parse(path, unpack(path), split)
        y = [label for _, labels in parts for label in labels.tolist()]
        blocks = (fit(image, shape, whole)[None] for images, _ in parts for image in images)
        return Decoding(shape, np.uint8, len(y), blocks, {"classes": names, "y": y})

    def part(split: str) -> Part:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        key = path.resolve(), split, shape, whole
        x, notes = cached(path.name, key, files, lambda: decode(split))
        return Part(x, notes["classes"], np.array(notes["y"], np.int32))

    return {split: part(split) for split in ("train", "test")}


def contents(path: Path) -> dict[str, bytes]:
    """Those of CIFAR's files that are in a folder or a tar file, by name."""
    wanted = {name for edition in EDITIONS for name in edition.files()}

    def members() -> Iterator[tuple[str, int, Any]]:
        if path.is_dir():
            files = [file for file in path.iterdir() if file.is_file()]
            yield from ((file.name, file.stat().st_size, file.read_bytes) for file in files)
            return
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield Path(member.name).name, member.size, file.read

    found = {}
    with explained(f"cannot read {path}", tarfile.TarError, zlib.error, EOFError, OSError):
        for name, size, read in members():
            if name in wanted and size > _LARGEST_FILE:
                raise InputError(f"{name} in {path} has {size:,} bytes, too many for CIFAR")
            if name in wanted:
                found[name] = read()
    return found


def parse(
    path: Path, files: Mapping[str, bytes], split: str
) -> tuple[list[str], list[tuple[np.ndarray, np.ndarray]]]:
    """The class names, and the images and labels of each of the split's files."""
    edition = max(EDITIONS, key=lambda edition: len(files.keys() & edition.files()))
    if not files:
        raise InputError(f"{path} is not one of CIFAR's archives; unpack it, and name the folder")
    if missing := [name for name in edition.files() if name not in files]:
        raise InputError(f"{path} lacks {missing[0]}")
    with damaged(path / edition.names):
        if edition.label_bytes:
            names = files[edition.names].decode("utf-8-sig").split()
        else:
            meta = _unpickled(path / edition.names, files[edition.names])
            names = meta.get("fine_label_names") or meta["label_names"]
            names = [n.decode() if isinstance(n, bytes) else n for n in names]
    parts = []
    for name in getattr(edition, split):
        with damaged(path / name):
            parts.append(_examples(path / name, files[name], edition.label_bytes, len(names)))
    return names, parts


def _unpickled(where: Path, content: bytes) -> dict[str, Any]:
    return with_text_keys(load_plain(where, io.BytesIO(content)))


def _examples(where: Path, content: bytes, start: int, classes: int) -> tuple[Any, np.ndarray]:
    if start:
        if not content or len(content) % (start + 3072):
            raise InputError(
                f"{where} is cut short, in record {len(content) // (start + 3072) + 1}"
            )
        records = np.frombuffer(content, np.uint8).reshape(-1, start + 3072)
        planes, y = records[:, start:], records[:, start - 1]
    else:
        stored = _unpickled(where, content)
        planes = np.asarray(stored["data"]).astype(np.uint8, casting="safe")
        y = np.array(stored["fine_labels" if "fine_labels" in stored else "labels"], int)
    if len(odd := np.flatnonzero((y < 0) | (y >= classes))):
        raise InputError(f"{where}, record {odd[0] + 1}: label {y[odd[0]]} has no name")
    return planes.reshape(len(y), 3, 32, 32).transpose(0, 2, 3, 1), y
