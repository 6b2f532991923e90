"""Choosing the reader for a file or a folder, and passing what it finds on to be encoded."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.late import pd
from ccgjax.data.forms import ANYTHING, Expected
from ccgjax.data.part import Part
from ccgjax.data.preprocess.sparse_rows import read_libsvm
from ccgjax.data.readers import documents
from ccgjax.data.readers.archives import unzipped
from ccgjax.data.readers.benchmarks import cifar, idx
from ccgjax.data.readers.files import is_image
from ccgjax.data.readers.formats import declared_format, format_of, formats
from ccgjax.data.readers.images import folders
from ccgjax.data.readers.images.image_lists import root_of_list
from ccgjax.data.readers.libsvm import is_libsvm
from ccgjax.data.readers.npz import read_npz
from ccgjax.data.readers.options import COLUMN_OPTIONS, TEXT_OPTIONS, ReadOptions
from ccgjax.data.readers.splits import split_named
from ccgjax.data.readers.tables.cells import distinct
from ccgjax.data.readers.tables.numerals import is_amount

_NO_TABLES = (".npy", ".npz", ".zip")


def existing(source: str | os.PathLike[str]) -> Path:
    if not (path := Path(source).expanduser()).exists():
        raise InputError(f"there is no {'file' if path.suffix else 'folder'} {path}")
    return path


def read_parts(path: Path, reading: ReadOptions, expected: Expected = ANYTHING) -> dict[str, Part]:
    """Reads the splits of a file or a folder, under the names train, test and val."""
    path = unzipped(path) if path.suffix.lower() == ".zip" and path.is_file() else path
    inside, reading = (
        sorted(path.iterdir()) if path.is_dir() else [path],
        expected.passed_on(reading),
    )
    if found := [file for file in inside if idx.IMAGES.search(file.name) and file.name[0] != "."]:
        reading.refuse(path)
        return idx.read_idx(found)
    if _lists_images(path, reading, expected):
        return folders.read_listed(path, reading)
    if root_of_list(path, reading):
        expected.require_images()
        return folders.read_folder(path, reading)
    if not path.is_dir():
        if path.suffix.lower() == ".npz":
            reading.refuse(path)
            return read_npz(path)
        if not {".tar", ".tgz"} & set(map(str.lower, path.suffixes)):
            return {"train": read_file(path, reading, expected)}
    if archive := cifar.unpacked_in(path) if path.is_dir() else path:
        reading.refuse(path, but=["image_size"])
        return cifar.read_cifar(archive, reading)
    shards = [f for depth in ("", "*/", "*/*/") for f in sorted(path.glob(f"{depth}*.parquet"))]
    if shards := [f for f in shards if not any(p[0] == "." for p in f.relative_to(path).parts)]:
        return _read_shards(path, shards, reading, expected)
    if documents.documents_in(path):
        return documents.read_class_documents(path, reading)
    reading.refuse(path, but=["image_size", "class_level", "label", *TEXT_OPTIONS])
    expected.require_images()
    return folders.read_folder(path, reading)


def read_file(path: Path, reading: ReadOptions, expected: Expected = ANYTHING) -> Part:
    """Reads one file of rows."""
    from ccgjax.data.preprocess.tables import read_table  # imported late, as pandas is slow

    if path.suffix.lower() in (".xls", ".ods", ".zip", ".npy"):
        tables = ", ".join(each.name for each in formats().values())
        others = "LIBSVM, .npz, IDX, a CIFAR archive or a folder of images"
        raise InputError(f"cannot read {path}: the data must be {tables}, {others}")
    if not declared_format(path) and documents.is_fasttext(path, reading):
        return documents.read_fasttext(path, reading)
    if not declared_format(path) and is_libsvm(path, reading.encoding):
        reading.refuse(path)
        return read_libsvm(path, expected.form)
    if (kind := format_of(path)) is formats()["parquet"]:
        return _read_parquet([path], reading, expected)
    reading = expected.passed_on(reading)
    reading.refuse(path, but=[*COLUMN_OPTIONS, *kind.options])
    return read_table([path], lambda: kind.open(path, reading), reading, expected)


def cells_of(path: Path, reading: ReadOptions, expected: Expected = ANYTHING) -> Any:
    """Returns a table's cells as a DataFrame of text, or None if the file holds something else."""
    from ccgjax.data.preprocess.tables import cleaned

    holds_lines = path.suffix.lower() == ".txt" and not (
        expected.form and not expected.form.is_text
    )
    if (
        existing(path).is_dir()
        or is_image(path)
        or holds_lines
        or path.suffix.lower() in _NO_TABLES
    ):
        return None
    reading = expected.passed_on(reading._replace(labelled=False))
    sheet, _ = cleaned(format_of(path).open(existing(path), reading), reading, expected)
    places, blocks = range(len(sheet.names)), []
    for block in sheet.blocks(places):
        columns = (
            np.array(texts, object)[codes] for codes, texts in (distinct(block, i) for i in places)
        )
        blocks.append(pd.DataFrame(dict(zip(sheet.names, columns, strict=True))))
    if not blocks:
        raise InputError(f"{path} has no rows below its header")
    cells = pd.concat(blocks, ignore_index=True)
    return cells.map(_with_a_decimal_point) if sheet.decimal[0] == "," else cells


def _with_a_decimal_point(cell: str) -> str:
    """A few rows, taken from their table, may not show that their commas are decimal marks."""
    return cell.replace(".", "").replace(",", ".") if is_amount(cell) else cell


def _lists_images(path: Path, reading: ReadOptions, expected: Expected) -> bool:
    """Whether a table's first column names images. Options for its columns say that it does not."""
    if not path.is_file() or declared_format(path) in (None, formats()["parquet"]):
        return False
    if expected.form:
        return expected.form.has_pixels
    from ccgjax.data.readers.images.image_tables import names_images  # as pandas is slow to import

    asked = reading.ignore, reading.keep, reading.categorical, reading.text_column is not None
    return not any(asked) and names_images(path, reading)


def _read_parquet(files: Sequence[Path], reading: ReadOptions, expected: Expected) -> Part:
    """Reads the shards of one split, which may hold a table or images."""
    from ccgjax.data.preprocess.tables import read_table  # imported late, as Arrow is slow
    from ccgjax.data.readers.formats.parquet import open_shards
    from ccgjax.data.readers.images.parquet_images import image_columns, read_images

    reading = expected.passed_on(reading)
    if image_columns(files):
        expected.require_images()
        return read_images(files, reading)
    reading.refuse(files[0], but=COLUMN_OPTIONS)
    return read_table(files, lambda: open_shards(files, reading), reading, expected)


def _read_shards(
    root: Path, shards: list[Path], reading: ReadOptions, expected: Expected
) -> dict[str, Part]:
    from ccgjax.data.readers.formats.parquet import withholds_labels

    groups: dict[str | None, list[Path]] = {}
    for shard in shards:
        groups.setdefault(split_named(shard.relative_to(root)), []).append(shard)
    if None in groups and len(groups) > 1:
        raise InputError(f"the name of {groups[None][0]} does not say if it is train, test or val")
    for files in groups.values():
        if odd := [file for file in files if file.parent != files[0].parent]:
            raise InputError(f"{root} has {files[0]} and {odd[0]}; name the folder of just one")
    if len(groups) == 1:
        return {"train": _read_parquet(shards, reading, expected)}
    if "train" not in groups:
        raise InputError(f"{root} has {' and '.join(map(str, groups))}, but no train")
    train = _read_parquet(groups["train"], reading, expected)
    for name in ("test", "val"):
        if name in groups and not withholds_labels(groups[name], reading):
            test = _read_parquet(groups[name], reading, Expected(train.form))
            return {"train": train, "test": test}
    return {"train": train}
