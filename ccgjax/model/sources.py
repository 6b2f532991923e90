"""Whether a user has given paths, sentences or images, and what labels those."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.dataset import listed, typed_labels
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import is_a_path
from ccgjax.data.labels import index_of
from ccgjax.data.paths import existing
from ccgjax.data.readers.documents import documents_in
from ccgjax.data.readers.files import files_under, is_image, visible, without_sidecars
from ccgjax.data.readers.formats import formats

_UNLABELLED = (".txt", ".npy", ".zip")
_FILES = (".txt", ".tab", ".dat", ".data", ".xls", ".gz", ".bz2", ".xz", ".zip", ".npz", ".npy")


def as_inputs(inputs: Any, form: InputForm | None) -> Any:
    """To a model of text, a string is a sentence unless it names a data file, or ends in /."""
    if isinstance(inputs, Iterator):
        return list(inputs)
    if isinstance(inputs, str) and form and form.is_text:
        suffixes = [*_FILES, *(suffix for each in formats().values() for suffix in each.suffixes)]
        is_folder = inputs.endswith("/") and os.path.isdir(inputs)  # noqa: PTH112 (never raises)
        return inputs if is_folder or inputs.lower().endswith(tuple(suffixes)) else [inputs]
    return inputs


def sources_in(inputs: Any, form: InputForm | None, labelled_apart: bool) -> Iterator[Any]:
    """Yields each lesson's inputs. Loose images stay together, as their folders label them."""
    inputs = as_inputs(inputs, form)
    if not (items := paths_in(inputs)):
        yield inputs
    elif (
        not is_a_path(inputs)
        and isinstance(items[0], str)
        and _are_text(items, form, labelled_apart)
    ):
        yield items
    else:
        are_loose = [_is_loose(path, labelled_apart) for path in map(existing, items)]
        yield from (Path(item) for item, loose in zip(items, are_loose, strict=True) if not loose)
        if any(are_loose):
            yield [Path(item) for item, loose in zip(items, are_loose, strict=True) if loose]


def paths_in(inputs: Any) -> list[Any]:
    """Returns the inputs as a list if they are all paths or strings, and otherwise none."""
    is_list = isinstance(inputs, list | tuple) or getattr(inputs, "ndim", None) == 1
    items = list(inputs) if is_list else [inputs]
    return items if all(map(is_a_path, items)) else []


def require_unlabelled(source: Any, labels: Any, known: Sequence[Any]) -> None:
    """One label for all would overwrite those that a source has of its own."""
    is_one = labels is not None and np.isscalar(labels)
    if is_one and hasattr(source, "columns") and labels in list(source.columns):
        raise InputError(
            f"{labels!r} would be every row's label; name a column as label={labels!r}"
        )
    paths = source if isinstance(source, list) else [source]
    for path in (path for path in paths if isinstance(path, Path)):
        if path.is_dir():
            inner = [folder.name for folder in visible(path) if folder.is_dir()]
            has_classes = any(index_of([*known, *[labels] * is_one], n) is not None for n in inner)
            if is_one and has_classes:
                raise InputError(f"{path} has folders for its classes, so it takes no --class")
            if (
                labels is None
                and inner
                and not has_classes
                and index_of(known, path.name) is not None
            ):
                raise InputError(
                    f"{path.name!r} is a class, but has the folders {listed(inner)}. Give --class "
                    f"{path.name!r}, or if those are classes, name each of them"
                )
        elif is_one and not is_image(path) and path.suffix.lower() not in _UNLABELLED:
            raise InputError(
                f"{path} has its labels in a column, so it takes no --class or one label for all. "
                "Name the column with --label, or in Python as label="
            )


def folders_names(files: Sequence[Any], known: Sequence[Any]) -> Sequence[Any] | None:
    """A lone folder may well be called "new", so it names a class only if that is known."""
    if not all(isinstance(file, Path) for file in files):
        return None
    names = [file.absolute().parent.name for file in files]
    if len(set(names)) == 1 and index_of(known, names[0]) is None:
        raise InputError(
            f"{names[0]!r} is no class of the model. If these images show one, name it with "
            f"--class, or in Python as the labels; or else give a folder with a folder for each"
        )
    return typed_labels(names)


def _are_text(strings: Sequence[str], form: InputForm | None, labelled_apart: bool) -> bool:
    """Whether these strings are sentences, and not paths."""
    if form and len(form.shape) != 1:
        return form.is_text
    return labelled_apart and not all(is_image(Path(string)) for string in strings)


def _is_loose(path: Path, labelled_apart: bool) -> bool:
    """Whether it is images that nothing but their own folder could label."""
    if not path.is_dir():
        return is_image(path)
    if documents_in(path):
        return False
    files = without_sidecars(files_under(path))
    return labelled_apart or (bool(files) and all(is_image(f) and f.parent == path for f in files))
