"""Reading examples that have no labels, into the form of a run's training data."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.cache import keeping_nothing
from ccgjax.data.dataset import checked_inputs
from ccgjax.data.forms import InputForm, Reading
from ccgjax.data.lazy import Source, mapped
from ccgjax.data.readers import idx, images
from ccgjax.data.readers.archives import unzipped_briefly
from ccgjax.data.readers.deep_images import eight_bits
from ccgjax.data.readers.files import files_under, is_image, is_metadata, without_sidecars
from ccgjax.data.readers.npz import read_unlabelled
from ccgjax.data.sentences import as_rows, checked_sentences
from ccgjax.data.sources import existing, read_file


def read_inputs(source: Any, reading: Reading) -> tuple[Iterable[str], Source, Sequence[str]]:
    """From a path, a DataFrame or an array: a name for each input, the inputs, and any notes.

    Sentences may also be a list, a Series, or a .txt with one on each line.
    They may be private, and are seldom read twice, so nothing of them stays in the cache.
    """
    with keeping_nothing():
        if not (isinstance(source, str | os.PathLike) and str(source).lower().endswith(".zip")):
            return _read(source, reading)
        with unzipped_briefly(archive := existing(source)) as (top, inside):
            names, x, notes = _read(inside, reading)
        return (name.replace(str(top), str(archive), 1) for name in names), x, notes


def _read(source: Any, reading: Reading) -> tuple[Iterable[str], Source, Sequence[str]]:
    name, notes, like, is_array = "the array", (), reading.like, True
    assert like is not None
    if like.is_text:
        return _read_sentences(source, reading, like)
    if not isinstance(source, str | os.PathLike):
        if hasattr(source, "columns") and like.schema:
            from ccgjax.data.readers import parquet, tables  # which are slow to import

            source, notes = tables.encode_sheet(parquet.frame_sheet(source), like)
            is_array = False
    elif (path := existing(source)).is_dir() or is_image(path):
        files = _images_in(path) if path.is_dir() else [path]
        found = images.read_files(path, files, Reading(like=like))
        return map(str, files), found.x, found.notes
    elif path.suffix.lower() in (".npy", ".npz"):
        name, source = str(path), read_unlabelled(path)
    elif idx.IMAGES.search(path.name):
        name, source = str(path), idx.read_array(path)[..., None]
    else:
        part = read_file(path, reading)
        name, source, notes, is_array = str(path), part.x, part.notes, False
    x = conform(source, like, name)
    x = like.as_read(x, name) if is_array else x
    return (f"{name}:{row + 1}" for row in range(len(x))), x, notes


def _read_sentences(
    source: Any, reading: Reading, like: InputForm
) -> tuple[Iterable[str], Source, Sequence[str]]:
    """A blank one keeps its place, so that each row of a table has its answer."""
    from ccgjax.data.readers import parquet, sentence_lists, tables  # which are slow to import

    name, numbers, notes = "the array", None, ()
    if not isinstance(source, str | os.PathLike):
        if len(getattr(source, "columns", ())) > 1 and len(source):
            x, notes = tables.encode_sheet(parquet.frame_sheet(source), like)
        else:
            x = checked_sentences("the input", source)
    elif not os.path.isfile(path := Path(source).expanduser()):  # noqa: PTH113 (never raises)
        raise InputError(
            f"there is no file {str(source)[:200]!r}. This model reads text: a table, a .txt with "
            "a sentence on each line, or in Python a list of sentences"
        )
    elif is_image(path) or path.suffix.lower() in (".npy", ".npz"):
        raise InputError(f"this model reads text, which {path} is not")
    elif found := sentence_lists.read_sentence_list(path, reading):
        name, (numbers, notes) = str(path), found
        x = as_rows(numbers.values())
    else:
        part = read_file(path, reading)
        name, x, notes = str(path), np.asarray(part.x), part.notes
    if blanks := (x == "").sum():
        count = f"{blanks:,} of the {len(x):,} texts"
        notes = [*notes, f"In {name}, {count} are blank, so their labels mean nothing."]
    return (f"{name}:{number}" for number in numbers or range(1, len(x) + 1)), x, notes


def _images_in(folder: Path) -> list[Path]:
    if not (files := [f for f in without_sidecars(files_under(folder)) if not is_metadata(f)]):
        raise InputError(f"{folder} has no images")
    return files


def conform(x: Any, like: InputForm, name: str) -> Source:
    """Checks an array against the form. Images get its size and levels, as files do."""
    x = checked_inputs(name, x)
    if str(found := InputForm.of(x)) == str(like):
        return x
    if like.dtype == "float32" and found.shape == like.shape and len(like.shape) == 1:
        return mapped(lambda rows: rows.astype(np.float32), x)
    levels = like.pixels and like.pixels.levels
    deep = levels and found.dtype != "uint8" and len(found.shape) > 1
    deep = deep and found.shape[2:] in [(), (1,), (3,)]
    if not (deep or all(f.dtype == "uint8" and f.shape[2:] in [(1,), (3,)] for f in (found, like))):
        raise InputError(f"each input must be {like}, but those of {name} are {found}")

    def resized(rows: np.ndarray) -> np.ndarray:
        shallow = (eight_bits(row, levels) if deep else row for row in rows)
        fitted = [images.fit(row, like.shape, images.is_whole(like)) for row in shallow]
        return np.array(fitted, np.uint8).reshape(-1, *like.shape)

    return mapped(resized, x)
