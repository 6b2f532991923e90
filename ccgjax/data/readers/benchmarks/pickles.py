"""Data that is published as pickles. A pickle can run code, so only arrays and containers load."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ccgjax.checks import InputError, explained
from ccgjax.common.rows import row_type
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.lazy import Lazy
from ccgjax.data.readers.images.decoding import choices, fit, wanted_shape
from ccgjax.data.readers.options import ReadOptions

_HARMLESS = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"list"},
    "_codecs": {"encode"},
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        if name not in _HARMLESS.get(module, ()):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        return super().find_class(module, name)


def load_plain(where: Path, file: BinaryIO) -> Any:
    with explained(f"cannot read {where}"):
        return _PlainUnpickler(file, encoding="latin1").load()  # as Python 2's arrays need


def with_text_keys(stored: Mapping[Any, Any]) -> dict[str, Any]:
    return {k.decode() if isinstance(k, bytes) else str(k): v for k, v in stored.items()}


def read_mini_imagenet(
    files: Mapping[str, Path], reading: ReadOptions
) -> tuple[Lazy, dict[str, list[str]]]:
    """The images of all splits in turn, and each split's labels."""

    def decode() -> Decoding:
        parts = {name: _read_split(path) for name, path in files.items()}
        shape = wanted_shape(reading) or next(iter(parts.values()))[0].shape[1:]
        order = {
            name: [(label, row) for label in sorted(members) for row in members[label]]
            for name, (_, members) in parts.items()
        }
        images = (parts[name][0][row] for name in order for _, row in order[name])
        blocks = (fit(image, shape, reading.resizes_whole)[None] for image in images)
        labels = {name: [label for label, _ in rows] for name, rows in order.items()}
        return Decoding(shape, np.uint8, sum(map(len, labels.values())), blocks, labels)

    key = [path.resolve() for path in files.values()], choices(reading)
    return cached("miniimagenet", key, files.values(), decode)


def _read_split(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    with path.open("rb") as file:
        stored = load_plain(path, file)
    with explained(f"{path} needs image_data and class_dict"):
        stored = with_text_keys(stored)
        images = np.asarray(stored["image_data"])
        members = {
            k: np.asarray(v, int).ravel() for k, v in with_text_keys(stored["class_dict"]).items()
        }
        rows = np.sort(np.concatenate(list(members.values())))
    if images.dtype != np.uint8 or images.shape[3:] != (3,):
        raise InputError(f"{path}: image_data must be uint8 RGB images, not {row_type(images)}")
    if not np.array_equal(rows, np.arange(len(images))):
        raise InputError(f"{path}: class_dict must list each of the {len(images)} images once")
    return images, members
