"""Reading examples that have no labels, into the form of a run's training data."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ccgjax.checks import InputError, explained
from ccgjax.data.cache import keeping_nothing
from ccgjax.data.dataset import checked_inputs, listed
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.lazy import Source, mapped
from ccgjax.data.notes import WARNING
from ccgjax.data.paths import existing, read_file
from ccgjax.data.readers import documents
from ccgjax.data.readers.archives import unzipped_briefly
from ccgjax.data.readers.benchmarks import idx
from ccgjax.data.readers.files import files_under, is_image, is_metadata, without_sidecars
from ccgjax.data.readers.formats import declared_format
from ccgjax.data.readers.images import decoding
from ccgjax.data.readers.images.deep_images import eight_bits
from ccgjax.data.readers.images.pictures import Picture
from ccgjax.data.readers.npz import read_unlabelled
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.tables.cells import Sheet, frame_sheet
from ccgjax.data.records import are_blank, as_records
from ccgjax.data.sentences import as_rows, checked_sentences


def read_inputs(
    source: Any, like: InputForm, **text: Any
) -> tuple[Iterable[str], Source, Sequence[str]]:
    """From a path, a DataFrame or an array: a name for each input, the inputs, and any notes.

    Photos may also be PIL images, or a list of paths, PIL images or arrays. Sentences may be a
    list, a Series, or a .txt with one on each line. `text` has the options of a text table.
    """
    reading = ReadOptions.of(labelled=False, **text)
    with privately(source) as (inside, named):
        names, x, notes = _read(inside, reading, like)
    return map(named, names), x, notes


@contextlib.contextmanager
def privately(source: Any) -> Iterator[tuple[Any, Callable[[str], str]]]:
    """Gives what to read, and how to name what is found there. Nothing of it stays in the cache."""
    with keeping_nothing():
        if is_a_path(source) and str(source).lower().endswith(".zip"):
            with unzipped_briefly(archive := existing(source)) as (top, inside):
                yield inside, lambda name: name.replace(str(top), str(archive), 1)
        else:
            yield source, str


def is_a_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def pictures_in(source: Any) -> list[Picture]:
    """Those of a folder, an image, or a list of either. None, if it is anything else."""

    def each(item: Any, number: int) -> list[Picture]:
        if is_a_path(item):
            files = _images_in(path) if (path := existing(item)).is_dir() else [path]
            return [Picture(file, str(file)) for file in files]
        with explained(f"input {number} is no image", AttributeError, TypeError, ValueError):
            image = Image.fromarray(item) if not isinstance(item, Image.Image) else item
        return [Picture(image, str(getattr(image, "filename", "") or f"the images:{number}"))]

    is_list = isinstance(source, list | tuple) or getattr(source, "ndim", None) == 1
    items = list(source) if is_list else [source]
    if not (items and _is_pictured(items[0], alone=not is_list)):
        return []
    return [picture for number, item in enumerate(items, 1) for picture in each(item, number)]


def _is_pictured(item: Any, alone: bool) -> bool:
    if is_a_path(item):
        is_folder = os.path.isdir(os.path.expanduser(item))  # noqa: PTH111, PTH112 (never raises)
        return is_image(Path(item)) or is_folder
    if isinstance(item, np.ndarray) and item.dtype == np.uint8:
        return item.shape[2:] in [(3,), (4,), *[()] * (item.ndim == 2 and not alone)]
    return isinstance(item, Image.Image)


def _read(
    source: Any, reading: ReadOptions, like: InputForm
) -> tuple[Iterable[str], Source, Sequence[str]]:
    name, notes, is_array = "the array", (), True
    if isinstance(source, Sheet):
        from ccgjax.data.preprocess.tables import encode_sheet  # which is slow to import

        x, notes = encode_sheet(source, like)
        return (f"{source.path}:{row + 1}" for row in range(len(x))), x, notes
    if like.is_text:
        return _read_texts(source, reading, like)
    if like.is_image and is_a_path(source) and declared_format(path := existing(source)):
        from ccgjax.data.readers.images.image_tables import images_named  # which is slow to import

        source = images_named(path, reading) or source
    if (is_a_path(source) or like.is_image) and (pictures := pictures_in(source)):
        Expected(like).require_images()
        found = decoding.read_pictures(pictures, Expected(like).passed_on(ReadOptions()))
        return [picture.where for picture in pictures], found.x, found.notes
    if not is_a_path(source):
        if hasattr(source, "columns") and like.schema:
            from ccgjax.data.preprocess import tables

            source, notes = tables.encode_sheet(frame_sheet(source), like)
            is_array = False
    elif (path := existing(source)).suffix.lower() in (".npy", ".npz"):
        name, source = str(path), read_unlabelled(path)
    elif idx.IMAGES.search(path.name):
        name, source = str(path), idx.read_array(path)[..., None]
    else:
        part = read_file(path, reading, Expected(like))
        name, source, notes, is_array = str(path), part.x, part.notes, False
    x = conform(source, like, name)
    x = like.as_read(x, name) if is_array else x
    return (f"{name}:{row + 1}" for row in range(len(x))), x, notes


def _read_texts(
    source: Any, reading: ReadOptions, like: InputForm
) -> tuple[Iterable[str], Source, Sequence[str]]:
    """Reads inputs for a model of text. A blank one keeps its place, so each row has its answer."""
    from ccgjax.data.preprocess import sentence_lists, tables  # which are slow to import

    name, numbers, names, notes = "the array", None, None, []
    if not is_a_path(source):
        if len(getattr(source, "columns", ())) > 1 and len(source):
            x, notes = tables.encode_sheet(frame_sheet(source), like)
        else:
            x = checked_sentences("the input", source)
    elif not os.path.exists(path := Path(source).expanduser()):  # noqa: PTH110 (never raises)
        raise InputError(
            f"there is no file {str(source)[:200]!r}. This model reads text: a table, a .txt with "
            "a sentence on each line, or in Python a list of sentences"
        )
    elif path.is_dir() and (files := documents.documents_in(path)):
        name, names, x = str(path), list(map(str, files)), documents.read_documents(files, reading)
    elif path.is_dir() or is_image(path) or path.suffix.lower() in (".npy", ".npz"):
        raise InputError(f"this model reads text, which {path} is not")
    elif found := sentence_lists.read_sentence_list(path, reading, like.schema):
        name, (numbers, notes) = str(path), found
        x = as_rows(numbers.values())
    else:
        part = read_file(path, reading, Expected(like))
        name, x, notes = str(path), np.asarray(part.x), list(part.notes)
        numbers = None if part.rows is None else part.rows.tolist()
    if blanks := are_blank(x).sum():
        count = f"{blanks:,} of the {len(x):,} texts"
        notes = [*notes, f"In {name}, {count} are blank, so their labels mean nothing."]
    x = with_all_columns(x, like, name, notes)
    return names or (f"{name}:{number}" for number in numbers or range(1, len(x) + 1)), x, notes


def with_all_columns(x: np.ndarray, like: InputForm, name: str, notes: list[str]) -> np.ndarray:
    """Lets plain sentences stand for rows of a table with one text, and other columns empty."""
    if x.dtype.names or not like.schema or (like.texts, like.columns) == (1, 0):
        return x
    if like.texts > 1:
        raise InputError(
            f"the model reads the texts {listed(like.schema.text_columns())}, so it needs a table "
            f"with those columns, which {name} is not"
        )
    others = [column for column in like.schema.inputs if column not in like.schema.text_columns()]
    notes.append(f"{WARNING}{name} has only text, so the columns {listed(others)} count as empty.")
    empty = np.where(like.schema.are_one_hot(), 0, np.nan)
    return as_records(x[:, None], np.broadcast_to(empty, (len(x), len(empty))))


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
    if like.is_image and found.dtype == "uint8" and len(found.shape) == 2:
        x = mapped(lambda rows: rows[..., None], x)
        found = InputForm.of(x)
    levels = like.pixels and like.pixels.levels
    deep = levels and found.dtype != "uint8" and len(found.shape) > 1
    deep = deep and found.shape[2:] in [(), (1,), (3,)]
    if not (deep or all(f.dtype == "uint8" and f.shape[2:] in [(1,), (3,)] for f in (found, like))):
        raise InputError(f"each input must be {like}, but those of {name} are {found}")

    def resized(rows: np.ndarray) -> np.ndarray:
        shallow = (eight_bits(row, levels) if deep else row for row in rows)
        fitted = [
            decoding.fit(row, like.shape, bool(like.pixels and like.pixels.whole))
            for row in shallow
        ]
        return np.array(fitted, np.uint8).reshape(-1, *like.shape)

    return mapped(resized, x)
