"""Finding a data set by its name or its path, and giving it a test set."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.cifar import REPOSITORIES, load_cifar
from ccgjax.data.dataset import Dataset, assemble, listed, seeded_benchmark
from ccgjax.data.domains import concatenated
from ccgjax.data.forms import ANYTHING, Expected, InputForm
from ccgjax.data.paths import existing, read_parts
from ccgjax.data.readers.benchmarks.tfds import load_tfds
from ccgjax.data.readers.images import folders
from ccgjax.data.readers.options import ReadOptions

BUILT_IN = ("digits", "miniimagenet", "cifar10", "cifar100")
_WORKBOOKS = (".xlsx", ".xlsm")


def load(
    source: str | os.PathLike[str],
    *,
    test: str | os.PathLike[str] | None = None,
    label: str | int | None = None,
    ignore: Sequence[str | int] = (),
    categorical: Sequence[str | int] = (),
    header: bool | None = None,
    image_size: int | None = None,
    task_column: str | int | None = None,
    task_folders: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    keep: Sequence[str | int] = (),
    sheet: str | None = None,
    class_level: int | None = None,
    text_column: str | int | None = None,
) -> Dataset:
    """Loads "digits", "miniimagenet", a TensorFlow Datasets set, or your own file or folder.

    That may be a table, an .npz, IDX files, a CIFAR archive, a folder of images, or a zip of one
    of those. Without a test set, a seeded fifth of each class is held out as one.

    Args:
        source: a name or a path.
        test: a path to the test set.
        label: a table's column of labels, by name or by position from 0. By default the last.
        ignore: columns to leave out.
        categorical: columns to read as categories, though they hold numbers.
        header: whether a table's first row has the names. By default it is worked out.
        image_size: resizes images to this many pixels a side. By default they keep
            their size, or become 64 if they are large or differ.
        task_column: a table's column that names each row's task, for `by_task`.
        task_folders: reads each folder or file inside the path as a task, in order of name.
        encoding: of a text table. By default it is worked out.
        delimiter: between its cells. By default it is worked out.
        decimal: its decimal mark, "." or ",". The other may then separate thousands.
        keep: columns to learn from as they are, though they look like identifiers or times, or
            hold codes such as -999.
        sheet: which of a workbook's to read, by name.
        class_level: how many folders down an image set has its classes. The first is 1.
        text_column: a table's column of sentences, to learn from alone. By default it is found.
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"load takes a name or a path, not {type(source).__name__}. Give numbers to "
            "from_arrays, or save a table with text columns as CSV or Parquet"
        )
    reading = ReadOptions.of(
        label=label,
        ignore=ignore,
        categorical=categorical,
        header=header,
        image_size=image_size,
        keep=keep,
        sheet=sheet,
        class_level=class_level,
        text_column=text_column,
        task_column=task_column,
        task_folders=task_folders,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
    )
    return read(source, test, reading)


def read(
    source: str | os.PathLike[str],
    test: str | os.PathLike[str] | None,
    reading: ReadOptions,
    expected: Expected = ANYTHING,
) -> Dataset:
    limits.require_image_size(reading.image_size)
    if reading.task_folders:
        data = _read_tasks(existing(source), test, reading, expected)
    elif is_path(source):
        data = _read_own(source, test, reading, expected)
    else:
        data = _read_named(source, test, reading, expected)
    return reconcile(source, data, expected.form)


def first_form(source: str, reading: ReadOptions) -> InputForm:
    """Of a path's inputs, without the work of choosing a test set."""
    path = existing(source)
    if reading.task_folders and path.is_dir():
        path = min(folders.tasks_in(path), default=path)
    return next(iter(read_parts(path, reading).values())).form


def reconcile(name: object, data: Dataset, like: InputForm | None) -> Dataset:
    """Checks that the data has the given form, if there is one, or a form that grew from it."""
    if like is None:
        return data
    if data.schema and like.schema:
        for column in like.schema.inputs:
            old, new = (schema.rules.get(column, {}) for schema in (like.schema, data.schema))
            if old.get("offset") != new.get("offset") and not old.get("unseen"):
                raise InputError(
                    f"{name} centres {column!r} unlike the model; give its path instead"
                )
        if data.schema.extends(like.schema) and data.form.columns == data.schema.width():
            return data
    if data.pixels and data.pixels.levels not in (None, like.pixels and like.pixels.levels):
        raise InputError(f"{name} was read at other levels than the model's; give its path instead")
    if str(data.form) != str(like):
        raise InputError(f"{name} has inputs of {data.form}, but they must be {like}")
    if like.schema and not data.schema:
        source = {id(s.source): like.as_read(s.source, name) for s in (data.train, data.test)}
        data = data.map(lambda split: split._replace(source=source[id(split.source)]))
    return dataclasses.replace(data, schema=like.schema, pixels=like.pixels)


def is_path(source: str | os.PathLike[str]) -> bool:
    """Whether a source names a file or folder. A TFDS name may have a slash: emnist/letters."""
    text = os.fspath(source)
    return (
        not isinstance(source, str)
        or text.startswith((".", "/", "~"))
        or text.endswith("/")
        or Path(text).suffix[1:].isalpha()
        or (text not in BUILT_IN and os.path.exists(text))  # noqa: PTH110 (never raises)
    )


def _read_named(
    name: str | os.PathLike[str], test: object, reading: ReadOptions, expected: Expected
) -> Dataset:
    if test is not None:
        raise InputError(f"--test goes with your own data, but {name} has its own test set")
    reading.refuse(name, but=[] if name == "digits" else ["image_size"])
    reading = expected.passed_on(reading._replace(pixels=None))  # benchmarks crop their images
    if name == "digits":
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        return seeded_benchmark(np.asarray(x) / 16, y)
    if name == "miniimagenet":
        root = Path(os.environ.get("MINIIMAGENET_DIR") or "~/miniimagenet").expanduser()
        if not root.is_dir():
            raise InputError(
                f"there is no folder {root}. MiniImageNet falls under ImageNet's terms, so it is "
                "not downloaded: set MINIIMAGENET_DIR to your copy"
            )
        parts = folders.read_folder(root, reading._replace(image_size=reading.image_size or 84))
        return assemble(root, parts, folders.FEW_SHOT_SHARE)
    if name in REPOSITORIES:
        copy = os.environ.get(f"{str(name).upper()}_PATH")
        return (
            _read_own(Path(copy), None, reading, expected)
            if copy
            else load_cifar(str(name), reading)
        )
    return load_tfds(str(name), reading)


def _read_own(
    source: str | os.PathLike[str],
    test: str | os.PathLike[str] | None,
    reading: ReadOptions,
    expected: Expected,
) -> Dataset:
    path = existing(source)
    parts = read_parts(path, reading, expected)
    if test is not None:
        if parts.keys() != {"train"}:
            raise InputError(f"{path} has a test set of its own, so it takes no --test")
        other = existing(test)
        sheet = reading.sheet if other.suffix.lower() in _WORKBOOKS else None
        later = reading._replace(ignore=(), categorical=(), keep=(), header=None, image_size=None)
        found = read_parts(other, later._replace(sheet=sheet), Expected(parts["train"].form))
        if len(found) > 1:
            raise InputError(f"--test takes one set of examples, but {other} has several splits")
        (parts["test"],) = found.values()
    data = assemble(path, parts, may_share_no_class=expected.form is not None)  # on a later day
    if len(data.classes) < 2 and expected.form is None and path.is_dir() and not data.schema:
        note = f"{path} has only the class {min(data.classes)!r}; are the classes a level down?"
        return dataclasses.replace(data, notes=(*data.notes, note))
    return data


def _read_tasks(root: Path, test: object, reading: ReadOptions, expected: Expected) -> Dataset:
    if test is not None or reading.task_column is not None or not root.is_dir():
        raise InputError("--task-folders needs a folder of tasks, and no --test or --task-column")
    # So that task2 comes before task10.
    paths = folders.tasks_in(root)
    paths.sort(key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name))
    if not paths:
        raise InputError(f"{root} is empty")
    for path in paths if expected.growing else ():  # so that all are then read to one width
        expected = expected._replace(form=_read_own(path, None, reading, expected).form)
    tasks = [_read_own(paths[0], None, reading, Expected(expected.form))]
    tasks += [_read_own(path, None, reading, Expected(tasks[0].form)) for path in paths[1:]]
    note = f"The tasks are {listed([path.name for path in paths])}."
    return dataclasses.replace(data := concatenated(tasks), notes=(*data.notes, note))
