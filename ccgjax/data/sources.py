"""Finding a data set by name or path."""

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ccgjax.base import InputError
from ccgjax.data.dataset import Dataset, from_arrays
from ccgjax.data.folders import load_folder, load_mini_imagenet


def load(source: str | os.PathLike[str], *, image_size: int | None = None) -> Dataset:
    """Loads "digits", "miniimagenet", a TensorFlow Datasets set, an .npz or a folder of images.

    TFDS data is read from `TFDS_DATA_DIR` (by default ~/tensorflow_datasets), and downloaded
    there if it is missing. MiniImageNet is read from `MINIIMAGENET_DIR`. An .npz holds `x_train`,
    `y_train`, `x_test` and `y_test`, or just `x` and `y`.

    Args:
        source: a name or a path.
        image_size: crops and resizes images to this many pixels a side. By default they keep
            their size, or become 64 if their sizes differ.
    """
    if source == "miniimagenet":
        return load_mini_imagenet(_mini_imagenet_folder(), image_size)
    if source != "digits" and not is_path(source):
        from ccgjax.data.tfds import load_tfds  # importing TFDS takes a second

        return load_tfds(str(source), image_size)
    path = Path(source).expanduser()
    if source != "digits" and path.is_dir():
        return load_folder(path, image_size)
    if image_size is not None and (source == "digits" or path.exists()):
        raise InputError(f"image_size applies to TFDS data and image folders, not to {source}")
    return _digits() if source == "digits" else _read_npz(path)


def is_path(source: str | os.PathLike[str]) -> bool:
    """Whether a source names a file or folder. A TFDS name may have a slash: emnist/letters."""
    text = os.fspath(source)
    return (
        not isinstance(source, str)
        or text.startswith((".", "/", "~"))
        or text.endswith("/")
        or Path(text).suffix[1:].isalpha()
    )


def _mini_imagenet_folder() -> Path:
    folder = Path(os.environ.get("MINIIMAGENET_DIR") or "~/miniimagenet").expanduser()
    if not folder.is_dir():
        raise InputError(
            f"there is no folder {folder}. MiniImageNet falls under ImageNet's terms, so it is not "
            "downloaded: set MINIIMAGENET_DIR to your copy"
        )
    return folder


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return from_arrays(np.asarray(x) / 16, y)


def _read_npz(path: Path) -> Dataset:
    if not path.exists():
        raise InputError(f"there is no file {path}")
    if path.suffix.lower() != ".npz":
        raise InputError(f"cannot read {path}: a data file must be an .npz")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error

    names = ["x_train", "y_train"] if "x_train" in arrays else ["x", "y"]
    if any(np.size(arrays.get(name, ())) for name in ("x_test", "y_test")):
        names += ["x_test", "y_test"]
    if missing := [name for name in names if name not in arrays]:
        raise InputError(
            f"{path} has no array {missing[0]!r} (it has {', '.join(arrays) or 'none'}); it needs "
            "x_train, y_train, x_test and y_test, or x and y"
        )
    try:
        return from_arrays(*(arrays[name] for name in names))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
