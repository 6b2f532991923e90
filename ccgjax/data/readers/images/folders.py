"""Images in a folder: labelled by tables, lists or folders, or in MiniImageNet's pickles."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ccgjax.data import limits
from ccgjax.data.dataset import Split
from ccgjax.data.held_out import seeded_hold_out
from ccgjax.data.lazy import Lazy, Source
from ccgjax.data.part import Part
from ccgjax.data.readers.benchmarks import pickles
from ccgjax.data.readers.files import Listing, files_under, is_image, visible
from ccgjax.data.readers.images import decoding
from ccgjax.data.readers.images.class_folders import read_class_folders
from ccgjax.data.readers.images.image_lists import read_lists, read_one_list, root_of_list
from ccgjax.data.readers.images.table_layouts import read_metadata, read_tables
from ccgjax.data.readers.options import TEXT_OPTIONS, ReadOptions

FEW_SHOT_SHARE = 1 / 6  # MiniImageNet tests on 100 of each class's 600


def read_folder(root: Path, reading: ReadOptions) -> dict[str, Part]:
    """Reads its splits, all with images of one shape. A list of images may stand for a folder."""
    if files := sorted(root.glob("mini-imagenet-cache-*.pkl")):
        reading.refuse(root, but=["image_size"])
        caches = {file.stem.rpartition("-")[2]: file for file in files}
        return _parts(*pickles.read_mini_imagenet(caches, reading), [])
    notes: list[str] = []
    return _decoded(root, _listings(root, reading, notes), reading, notes)


def read_listed(table: Path, reading: ReadOptions) -> dict[str, Part]:
    """Reads the images that a table names by their paths, and labels."""
    from ccgjax.data.readers.images.image_tables import read_paths  # as pandas is slow to import

    reading.refuse(table, but=["image_size", "label", *TEXT_OPTIONS])
    notes: list[str] = []
    return _decoded(table, read_paths(table, reading, notes), reading, notes)


def _decoded(
    root: Path, listings: Mapping[str, Listing], reading: ReadOptions, notes: list[str]
) -> dict[str, Part]:
    # macOS spells an accented name with other code points than other systems do.
    rows = {
        name: sorted((_nfc(label), _nfc(str(file)), file) for file, label in listing)
        for name, listing in sorted(listings.items())
    }
    labels = {name: [label for label, *_ in listed] for name, listed in rows.items()}
    limits.require_few_classes(root, len(set().union(*labels.values())))
    files = [file for listed in rows.values() for *_, file in listed]
    x, pixels, of_pixels = decoding.read_files(("labelled", root.resolve()), files, reading)
    return {
        name: part._replace(notes=[*part.notes, *notes, *of_pixels], pixels=pixels)
        for name, part in _parts(x, labels, files).items()
    }


def tasks_in(root: Path) -> list[Path]:
    """Each file or folder. Beside folders of images, notes and lists are none."""
    paths = visible(root)
    if not (domains := {p for p in paths if p.is_dir() and any(map(is_image, files_under(p)))}):
        return paths
    return [p for p in paths if p in domains or p.suffix.lower() in (".zip", ".npz", ".parquet")]


def _listings(root: Path, reading: ReadOptions, notes: list[str]) -> dict[str, Listing]:
    """A class level says that folders give the classes. Lists may still give the split."""
    if folder := root_of_list(root, reading):
        reading.refuse(root, but=["image_size", "class_level", "encoding"])
        return read_one_list(folder, root, reading)
    files = list(files_under(root))
    by_folder = reading.class_level is not None and reading.label is None
    for read in [read_lists] if by_folder else [read_metadata, read_lists, read_tables]:
        if found := read(root, files, reading, notes):
            named = {file for listing in found.values() for file, _ in listing}
            if left := [file for file in files if is_image(file) and file not in named]:
                notes.append(f"{len(left):,} unlisted images were left out, such as {left[0]}.")
            return {"train": found.popitem()[1]} if len(found) == 1 else found
    reading.refuse(root, but=["image_size", "class_level"])
    return read_class_folders(root, reading.class_level, notes)


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _parts(x: Source, labels: Mapping[str, list[str]], files: list[Path]) -> dict[str, Part]:
    """Cuts the images of all splits, which come one split after another, apart again."""
    every = np.array([label for listed in labels.values() for label in listed])
    names = np.repeat(list(labels), [len(listed) for listed in labels.values()])

    def part(rows: np.ndarray) -> Part:
        found = Part.labelled(Lazy(len(rows), lambda at: x[rows[at]]), every[rows].tolist())
        return found._replace(names=[str(files[row]) for row in rows if files])

    if len(labels) == 3 and sum(len(set(listed)) for listed in labels.values()) == len(set(every)):
        # A few-shot set's splits share no class, so none can test another. They are merged by
        # class, so that every form of the same data gives the same split.
        order = np.argsort(every, stable=True)
        y = np.unique(every, return_inverse=True)[1][order]
        train, test = seeded_hold_out(Split(x, order, y), FEW_SHOT_SHARE, 0)
        note = "The three splits share no class, so a sixth of each class was held out to test on."
        return {"train": part(train.rows)._replace(notes=[note]), "test": part(test.rows)}
    return {name: part(np.flatnonzero(names == name)) for name in labels}
