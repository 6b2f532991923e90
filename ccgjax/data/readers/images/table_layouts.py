"""Which tables in a folder label its images, and which split each image is in."""

import os
from collections.abc import Sequence
from pathlib import Path

from ccgjax.checks import InputError
from ccgjax.data.notes import WARNING
from ccgjax.data.readers.files import Listing, images_under, is_image, is_metadata
from ccgjax.data.readers.images.class_folders import split_folders
from ccgjax.data.readers.images.image_names import ImageNames
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.splits import split_named

_TABLES = (".csv", ".tsv", ".txt", ".xlsx")
_Rows = list[tuple[Path, str, str | None]]


def read_metadata(
    root: Path, files: Sequence[Path], reading: ReadOptions, notes: list[str]
) -> dict[str, Listing]:
    """Each metadata file labels the images in and below its folder, whatever those are called."""
    rows, tables = [], list(filter(is_metadata, files))
    if len(folders := {table.parent for table in tables}) < len(tables):
        raise InputError(f"a folder of {root} has several tables of metadata; keep one")
    for table in tables:
        names = ImageNames(table.parent, images_under(table.parent))
        rows += _rows(table, names, _split_of(root, table.parent) or "train", reading, notes)
    for file in filter(is_image, files if rows else ()):
        if folders.isdisjoint(file.parents) and _split_of(root, file.parent) in (None, "train"):
            raise InputError(
                f"{tables[0]} labels some images, but no metadata covers {file}. Add it, or give "
                "--class-level if the folders are the classes"
            )
    return _by_split(root, rows)


def read_tables(
    root: Path, files: Sequence[Path], reading: ReadOptions, notes: list[str]
) -> dict[str, Listing]:
    """The splits that the tables in the root list. Empty if class folders say as much."""
    images = list(filter(is_image, files))
    for folder in (root / "val", root):
        if (annotations := folder / "val_annotations.txt").is_file():
            return _read_tiny_imagenet(root, annotations, notes)
    tables = [
        file
        for file in files
        if file.suffix.lower() in _TABLES and file.parent == root and not is_metadata(file)
        if "submission" not in file.name.lower()
    ]
    if not (tables and images):
        return {}
    names, found, said = ImageNames(root, images), {}, []
    filed = [file for file in images if not split_named(Path(file.parent.name))]
    several_folders = len({file.parent for file in filed}) > 1
    for table in tables:
        split, text = split_named(Path(table.name)), table.suffix.lower() == ".txt"
        try:
            rows = _rows(table, names, split or "train", reading, said)
        except InputError as error:
            if reading.label is not None or not (several_folders or text):
                raise
            notes += [f"{WARNING}a table was not used, as {error}."] * (not text)
            continue
        rows = [(file, label, own or split) for file, label, own in rows]
        for name, listing in _by_split(root, rows).items():
            if found.setdefault(name, listing) is not listing:
                raise InputError(f"several tables in {root} label its {name} images; keep one")
    pairs = {(file.parent.name, label) for listing in found.values() for file, label in listing}
    same = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}) > 1
    count = sum(map(len, found.values()))
    if same and reading.label is None and not (root / "images").is_dir():
        if len(found) == 1 and count < len(images):
            return {}
        found = {k: [(f, f.parent.name) for f, _ in listing] for k, listing in found.items()}
    elif several_folders and reading.label is None and 0 < 3 * count < len(filed):
        raise InputError(
            f"a table in {root} labels only {count:,} of its {len(filed):,} images. Name its "
            "--label to use just those, or give --class-level if the folders are the classes"
        )
    notes += said
    return found


def _read_tiny_imagenet(root: Path, annotations: Path, notes: list[str]) -> dict[str, Listing]:
    """Its train has class folders, its val a table, and its test no labels."""
    names = ImageNames(annotations.parent, images_under(annotations.parent))
    rows = _rows(annotations, names, "val", ReadOptions(label=1), notes)
    found = {"val": [(file, label) for file, label, _ in rows]}
    if (train := root / "train").is_dir():
        found["train"] = [(file, file.parts[len(train.parts)]) for file in images_under(train)]
    return found


def _rows(
    table: Path, names: ImageNames, split: str, reading: ReadOptions, notes: list[str]
) -> _Rows:
    from ccgjax.data.readers.images.image_tables import read_rows  # imports pandas, which is slow

    return read_rows(table, names, split, reading, notes)


def _split_of(root: Path, folder: Path) -> str | None:
    splits = (split_named(Path(name)) for name in folder.parts[len(root.parts) :])
    return next(filter(None, splits), None)


def _by_split(root: Path, rows: _Rows) -> dict[str, Listing]:
    """A row that names no split has that of its folder, if the folders are splits."""
    if not rows:
        return {}
    depth = len(Path(os.path.commonpath({file.parent for file, *_ in rows})).parts)
    labels: dict[str, set[str]] = {}
    for file, label, _ in rows:
        labels.setdefault(file.parts[depth], set()).add(label)
    splits = split_folders({file.parts[depth] for file, *_ in rows if len(file.parts) > depth + 1})
    if len(splits) < len(labels) and all(len(labels[name]) == 1 for name in splits):
        splits = {}  # among other classes, one is called train
    found: dict[str, Listing] = {}
    for file, label, split in rows:
        found.setdefault(split or splits.get(file.parts[depth], "train"), []).append((file, label))
    if {label for _, label in found.get("test", ())} <= {"", "-1"}:  # they are withheld
        found.pop("test", None)
    for file, label in (pair for listing in found.values() for pair in listing):
        if not label:
            raise InputError(f"the table in {root} that names {file} gives it no label")
    return found
