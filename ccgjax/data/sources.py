"""Finding a data set by name or path, and choosing its reader."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.cifar import REPOSITORIES, load_cifar
from ccgjax.data.dataset import Dataset, assemble, listed, seeded_benchmark
from ccgjax.data.domains import concatenated
from ccgjax.data.forms import TEXT_OPTIONS, InputForm, Part, Reading, split_named
from ccgjax.data.readers import cifar, folders, idx
from ccgjax.data.readers.archives import unzipped
from ccgjax.data.readers.image_lists import root_of_list
from ccgjax.data.readers.libsvm import is_libsvm, read_libsvm
from ccgjax.data.readers.npz import read_npz
from ccgjax.data.readers.tfds import load_tfds

BUILT_IN = ("digits", "miniimagenet", "cifar10", "cifar100")
_WORKBOOKS = (".xlsx", ".xlsm")
_FORMATS = (
    "CSV, TSV, ARFF, LIBSVM, Parquet, JSON Lines, .xlsx, .npz, IDX, a CIFAR archive or a folder of "
    "images"
)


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
    reading = reading_of(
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
    )
    return read(source, test, reading.with_text(encoding, delimiter, decimal))


def reading_of(**options: Any) -> Reading:
    """From options as `load` takes them, where one column need not be in a list."""
    for name in options.keys() & {"ignore", "categorical", "keep"}:
        options[name] = (c,) if isinstance(c := options[name], str | int) else c
    return Reading(**options).with_text(*map(options.get, TEXT_OPTIONS))


def read(
    source: str | os.PathLike[str], test: str | os.PathLike[str] | None, reading: Reading
) -> Dataset:
    limits.require_image_size(reading.image_size)
    if reading.task_folders:
        return reconcile(source, _read_tasks(existing(source), test, reading), reading.like)
    data = (
        _read_own(source, test, reading) if is_path(source) else _read_named(source, test, reading)
    )
    return reconcile(source, data, reading.like)


def first_form(source: str, reading: Reading) -> InputForm:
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
        if data.schema.extends(like.schema) and data.form.shape == (data.schema.width(),):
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


def existing(source: str | os.PathLike[str]) -> Path:
    if not (path := Path(source).expanduser()).exists():
        raise InputError(f"there is no {'file' if path.suffix else 'folder'} {path}")
    return path


def read_file(path: Path, reading: Reading) -> Part:
    """One file of rows. The readers are imported late, as Arrow and pandas are slow to."""
    from ccgjax.data.readers import arff, delimited, json_lines, parquet, tables, workbooks

    suffix, suffixes = path.suffix.lower(), set(map(str.lower, path.suffixes))
    if suffix in (".parquet", ".pq"):
        return parquet.read_parquet([path], reading)
    if suffix in (".xls", ".ods", ".zip", ".npy"):
        raise InputError(f"cannot read {path}: the data must be {_FORMATS}")
    if suffix in _WORKBOOKS:
        opener, options = workbooks.open_workbook, ["header", "sheet"]
    elif ".arff" in suffixes:
        opener, options = arff.open_arff, ["header"]
    elif {".jsonl", ".ndjson", ".json"} & suffixes:
        opener, options = json_lines.open_json_lines, []
    elif not {".csv", ".tsv"} & suffixes and is_libsvm(path, reading.encoding):
        return read_libsvm(path, reading)
    else:
        opener, options = delimited.open_delimited, ["header"]
    reading.refuse(path, but=[*tables.COLUMN_OPTIONS, *TEXT_OPTIONS, *options])
    return tables.read_table([path], reading, lambda: opener(path, reading))


def _read_named(name: str | os.PathLike[str], test: object, reading: Reading) -> Dataset:
    if test is not None:
        raise InputError(f"--test goes with your own data, but {name} has its own test set")
    reading.refuse(name, but=[] if name == "digits" else ["image_size"])
    reading = reading._replace(pixels=None)  # benchmarks crop their images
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
        return _read_own(Path(copy), None, reading) if copy else load_cifar(str(name), reading)
    return load_tfds(str(name), reading)


def _read_own(
    source: str | os.PathLike[str], test: str | os.PathLike[str] | None, reading: Reading
) -> Dataset:
    path = existing(source)
    parts = read_parts(path, reading)
    if test is not None:
        if parts.keys() != {"train"}:
            raise InputError(f"{path} has a test set of its own, so it takes no --test")
        other = existing(test)
        later = reading._replace(
            like=parts["train"].form, growing=False, header=None, image_size=None
        )
        sheet = reading.sheet if other.suffix.lower() in _WORKBOOKS else None
        found = read_parts(other, later._replace(ignore=(), categorical=(), keep=(), sheet=sheet))
        if len(found) > 1:
            raise InputError(f"--test takes one set of examples, but {other} has several splits")
        (parts["test"],) = found.values()
    data = assemble(path, parts, may_share_no_class=reading.like is not None)  # on a later day
    if len(data.classes) < 2 and reading.like is None and path.is_dir() and not data.schema:
        note = f"{path} has only the class {min(data.classes)!r}; are the classes a level down?"
        return dataclasses.replace(data, notes=(*data.notes, note))
    return data


def _read_tasks(root: Path, test: object, reading: Reading) -> Dataset:
    if test is not None or reading.task_column is not None or not root.is_dir():
        raise InputError("--task-folders needs a folder of tasks, and no --test or --task-column")
    # So that task2 comes before task10.
    paths = folders.tasks_in(root)
    paths.sort(key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name))
    if not paths:
        raise InputError(f"{root} is empty")
    for path in paths if reading.growing else ():  # so that all are then read to one width
        reading = reading._replace(like=_read_own(path, None, reading).form)
    tasks = [_read_own(paths[0], None, reading := reading._replace(growing=False))]
    tasks += [_read_own(path, None, reading._replace(like=tasks[0].form)) for path in paths[1:]]
    note = f"The tasks are {listed([path.name for path in paths])}."
    return dataclasses.replace(data := concatenated(tasks), notes=(*data.notes, note))


def read_parts(path: Path, reading: Reading) -> dict[str, Part]:
    """Its splits, under the names train, test and val."""
    path = unzipped(path) if path.suffix.lower() == ".zip" and path.is_file() else path
    inside = sorted(path.iterdir()) if path.is_dir() else [path]
    if found := [file for file in inside if idx.IMAGES.search(file.name) and file.name[0] != "."]:
        reading.refuse(path)
        return idx.read_idx(found)
    if root_of_list(path, reading):
        return folders.read_folder(path, reading)
    if not path.is_dir():
        if path.suffix.lower() == ".npz":
            reading.refuse(path)
            return read_npz(path)
        if not {".tar", ".tgz"} & set(map(str.lower, path.suffixes)):
            return {"train": read_file(path, reading)}
    if archive := cifar.unpacked_in(path) if path.is_dir() else path:
        reading.refuse(path, but=["image_size"])
        return cifar.read_cifar(archive, reading)
    shards = [f for depth in ("", "*/", "*/*/") for f in sorted(path.glob(f"{depth}*.parquet"))]
    if shards := [f for f in shards if not any(p[0] == "." for p in f.relative_to(path).parts)]:
        return _read_shards(path, shards, reading)
    reading.refuse(path, but=["image_size", "class_level", "label", *TEXT_OPTIONS])
    return folders.read_folder(path, reading)


def _read_shards(root: Path, shards: list[Path], reading: Reading) -> dict[str, Part]:
    from ccgjax.data.readers.parquet import read_parquet, withholds_labels

    groups: dict[str | None, list[Path]] = {}
    for shard in shards:
        groups.setdefault(split_named(shard.relative_to(root)), []).append(shard)
    if None in groups and len(groups) > 1:
        raise InputError(f"the name of {groups[None][0]} does not say if it is train, test or val")
    for files in groups.values():
        if odd := [file for file in files if file.parent != files[0].parent]:
            raise InputError(f"{root} has {files[0]} and {odd[0]}; name the folder of just one")
    if len(groups) == 1:
        return {"train": read_parquet(shards, reading)}
    if "train" not in groups:
        raise InputError(f"{root} has {' and '.join(map(str, groups))}, but no train")
    train = read_parquet(groups["train"], reading)
    for name in ("test", "val"):
        if name in groups and not withholds_labels(groups[name], reading):
            later = reading._replace(like=train.form, growing=False)
            return {"train": train, "test": read_parquet(groups[name], later)}
    return {"train": train}
