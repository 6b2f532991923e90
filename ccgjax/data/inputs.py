"""Reading examples that have no labels, into the form of a run's training data."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ccgjax.checks import InputError
from ccgjax.data.dataset import checked_inputs
from ccgjax.data.forms import InputForm, Reading
from ccgjax.data.lazy import Source, mapped
from ccgjax.data.readers import idx, images
from ccgjax.data.readers.archives import unzipped
from ccgjax.data.readers.files import files_under
from ccgjax.data.readers.npz import read_unlabelled
from ccgjax.data.sources import existing, read_file


def read_inputs(source: Any, reading: Reading) -> tuple[Iterable[str], Source, Sequence[str]]:
    """From a path, a DataFrame or an array: a name for each input, the inputs, and any notes."""
    name, notes, like = "the array", (), reading.like
    assert like is not None
    if isinstance(source, str | os.PathLike) and str(source).lower().endswith(".zip"):
        source = unzipped(existing(source))
    if not isinstance(source, str | os.PathLike):
        if hasattr(source, "columns") and like.schema:
            from ccgjax.data.readers import parquet, tables  # which are slow to import

            source, notes = tables.encode_sheet(parquet.frame_sheet(source), like)
    elif (
        path := existing(source)
    ).is_dir() or path.suffix.lower() in Image.registered_extensions():
        if not (files := list(files_under(path)) if path.is_dir() else [path]):
            raise InputError(f"{path} has no images")
        # One entry in the cache serves every single image, so that they do not pile up.
        key = path.resolve() if path.is_dir() else "one image"
        return map(str, files), images.read_files(key, files, Reading(like=like)), ()
    elif path.suffix.lower() in (".npy", ".npz"):
        name, source = str(path), read_unlabelled(path)
    elif idx.IMAGES.search(path.name):
        name, source = str(path), idx.read_array(path)[..., None]
    else:
        part = read_file(path, reading)
        name, source, notes = str(path), part.x, part.notes
    x = conform(source, like, name)
    return (f"{name}:{row + 1}" for row in range(len(x))), x, notes


def conform(x: Any, like: InputForm, name: str) -> Source:
    """Checks an array against the form. Images of another size are cropped and resized."""
    x = checked_inputs(name, x)
    if str(found := InputForm.of(x)) == str(like):
        return x
    if like.dtype == "float32" and found.shape == like.shape and len(like.shape) == 1:
        return mapped(lambda rows: rows.astype(np.float32), x)
    pictures = all(f.dtype == "uint8" and f.shape[2:] in [(1,), (3,)] for f in (found, like))
    if not pictures:
        raise InputError(f"each input must be {like}, but those of {name} are {found}")

    def resized(rows: np.ndarray) -> np.ndarray:
        return np.array([images.fit(row, like.shape) for row in rows], np.uint8).reshape(
            -1, *like.shape
        )

    return mapped(resized, x)
