"""Images in a folder: in class folders, labelled by a table, or in MiniImageNet's pickles."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.dataset import Split, hold_out
from ccgjax.data.forms import SPLITS, WARNING, Part, Reading, split_named
from ccgjax.data.lazy import Lazy, Source
from ccgjax.data.readers import images, pickles
from ccgjax.data.readers.files import Listing, files_under, visible

FEW_SHOT_SHARE = 1 / 6  # MiniImageNet tests on 100 of each class's 600
_TABLES = (".csv", ".tsv", ".txt", ".xlsx")


def read_folder(root: Path, reading: Reading) -> dict[str, Part]:
    """Its splits, all with images of one shape."""
    notes: list[str] = []
    if files := sorted(root.glob("mini-imagenet-cache-*.pkl")):
        reading.refuse(root, but=["image_size"])
        caches = {file.stem.rpartition("-")[2]: file for file in files}
        x, labels = pickles.read_mini_imagenet(caches, reading)
    else:
        if not (listings := _from_tables(root, reading, notes)):
            reading.refuse(root, but=["image_size"])
            listings = _from_class_folders(root, notes)
        # macOS spells an accented name with other code points than other systems do.
        rows = {
            name: sorted((_nfc(label), _nfc(str(file)), file) for file, label in listing)
            for name, listing in sorted(listings.items())
        }
        labels = {name: [label for label, *_ in listed] for name, listed in rows.items()}
        limits.require_few_classes(root, len(set().union(*labels.values())))
        files = [file for listed in rows.values() for *_, file in listed]
        x = images.read_files(("labelled", root.resolve()), files, reading)
    return {k: p._replace(notes=[*p.notes, *notes]) for k, p in _parts(x, labels).items()}


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _parts(x: Source, labels: Mapping[str, list[str]]) -> dict[str, Part]:
    """Cuts the images of all splits, which come one split after another, apart again."""
    every = np.array([label for listed in labels.values() for label in listed])
    names = np.repeat(list(labels), [len(listed) for listed in labels.values()])

    def part(rows: np.ndarray) -> Part:
        return Part.labelled(Lazy(len(rows), lambda at: x[rows[at]]), every[rows].tolist())

    if len(labels) == 3 and sum(len(set(listed)) for listed in labels.values()) == len(set(every)):
        # A few-shot set's splits share no class, so none can test another. They are merged by
        # class, so that every form of the same data gives the same split.
        order = np.argsort(every, stable=True)
        y = np.unique(every, return_inverse=True)[1][order]
        train, test = hold_out(Split(x, order, y), FEW_SHOT_SHARE, 0)
        note = "The three splits share no class, so a sixth of each class was held out to test on."
        return {"train": part(train.rows)._replace(notes=[note]), "test": part(test.rows)}
    return {name: part(np.flatnonzero(names == name)) for name in labels}


def _from_class_folders(root: Path, notes: list[str]) -> dict[str, Listing]:
    def listing(folder: Path) -> Listing:
        if table := next(folder.glob("*_annotations.txt"), None):  # Tiny-ImageNet's val
            return _listing(table, _images_under(folder), Reading(label=1)) or []
        classes = [path for path in visible(folder) if path.is_dir()]
        if not classes:
            raise InputError(f"{folder} needs a folder of images for each class, but has none")
        loose = [f for f in visible(folder) if f.suffix.lower() in (".jpg", ".jpeg", ".png")]
        if loose:
            raise InputError(f"{loose[0]} is in no class's folder")
        found = {c: [f for f in files_under(c) if f.name != f"{c.name}_boxes.txt"] for c in classes}
        if empty := [path for path, files in found.items() if not files]:
            raise InputError(f"the class folder {empty[0]} has no images")
        return [(file, path.name) for path, files in found.items() for file in files]

    folders = [path for path in visible(root) if path.is_dir()]
    if not any(SPLITS.get(path.name.lower()) == "train" for path in folders):
        if {"train", "test"} <= {split_named(Path(path.name)) for path in folders} and len(
            folders
        ) < 4:
            names = " and ".join(path.name for path in folders)
            raise InputError(
                f"in {root}, {names} look like splits, but no table labels their images"
            )
        return {"train": listing(root)}
    splits = {SPLITS.get(path.name.lower()): path for path in folders}
    if None in splits and not any(path.is_dir() for path in visible(splits["train"])):
        return {"train": listing(root)}  # a class that is called "train"
    if None in splits or len(splits) < len(folders):
        names = ", ".join(path.name for path in folders)
        raise InputError(f"beside train, {root} may hold one test and one val, but it has {names}")
    inside = visible(splits["test"]) if "test" in splits else []
    if inside and {f.name for f in inside if f.is_dir() or f.suffix == ".txt"} <= {"images"}:
        notes.append(f"The images in {splits.pop('test')} have no labels, so they were left out.")
    return {str(name): listing(path) for name, path in splits.items()}


def _from_tables(root: Path, reading: Reading, notes: list[str]) -> dict[str, Listing]:
    """The splits that the tables in the folder list. Empty if class folders say as much."""
    tables = [
        p
        for p in visible(root)
        if p.suffix.lower() in _TABLES and "submission" not in p.name.lower()
    ]
    files, found = _images_under(root) if tables else [], {}
    several_folders = len({f.parent for f in files if not split_named(Path(f.parent.name))}) > 1
    for table in tables if files else ():
        try:
            listing = _listing(table, files, reading)
        except InputError as error:
            if reading.label is not None or not (several_folders or table.suffix == ".txt"):
                raise
            notes += [f"{WARNING}a table was not used, as {error}."] * (table.suffix != ".txt")
            continue
        split = split_named(Path(table.name)) or "train"
        if listing and split in found:
            raise InputError(f"several tables in {root} label its {split} images; keep one")
        if listing:
            found[split] = listing
            notes.append(f"The labels of {len(listing):,} images are from {table.name}.")
    pairs = {(file.parent.name, label) for listing in found.values() for file, label in listing}
    same = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}) > 1
    if same and reading.label is None and not (root / "images").is_dir():
        notes.clear()
        return {}
    return {"train": found.popitem()[1]} if len(found) == 1 else found


def _listing(table: Path, files: list[Path], reading: Reading) -> Listing | None:
    from ccgjax.data.readers.image_tables import read_listing  # imports pandas, which is slow

    return read_listing(table, files, reading)


def _images_under(folder: Path) -> list[Path]:
    suffixes = Image.registered_extensions()
    return [file for file in files_under(folder) if file.suffix.lower() in suffixes]
