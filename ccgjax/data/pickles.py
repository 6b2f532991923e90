"""Data that is published as pickles. A pickle can run code, so only arrays and containers load."""

import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.base import InputError
from ccgjax.data.cache import Examples, cached
from ccgjax.data.images import fit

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


def load_plain(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _PlainUnpickler(file, encoding="latin1").load()  # as Python 2's arrays need
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"cannot read {path}: {error}") from None


def read_mini_imagenet(
    files: Mapping[str, Path], size: int | None
) -> tuple[np.ndarray, list[str], dict[str, int]]:
    """The records of all splits in turn, the classes, and each split's length."""
    parts = {name: _read_split(path) for name, path in files.items()}
    classes = sorted({label for _, members in parts.values() for label in members})
    counts = {name: sum(map(len, members.values())) for name, (_, members) in parts.items()}
    shape = (size, size, 3) if size else next(iter(parts.values()))[0].shape[1:]

    def pairs() -> Iterator[tuple[np.ndarray, int]]:
        for images, members in parts.values():
            for label in sorted(members):
                yield from ((fit(images[i], shape), classes.index(label)) for i in members[label])

    examples = Examples(shape, sum(counts.values()), pairs())
    return cached("miniimagenet", files.values(), shape, lambda: examples), classes, counts


def _read_split(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    def text(key: Any) -> str:
        return key.decode() if isinstance(key, bytes) else str(key)

    stored = load_plain(path)
    try:
        stored = {text(key): value for key, value in stored.items()}
        images = np.asarray(stored["image_data"])
        members = {text(k): np.asarray(v, int).ravel() for k, v in stored["class_dict"].items()}
        rows = np.sort(np.concatenate(list(members.values())))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} needs image_data and class_dict ({error!r})") from None
    if images.dtype != np.uint8 or images.shape[3:] != (3,):
        found = f"{images.dtype}{list(images.shape)}"
        raise InputError(f"{path}: image_data must be uint8 RGB images, not {found}")
    if not np.array_equal(rows, np.arange(len(images))):
        raise InputError(f"{path}: class_dict must list each of the {len(images)} images once")
    return images, members
