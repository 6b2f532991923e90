"""Images in a folder: in class folders, listed in CSV files, or in MiniImageNet's pickles."""

import csv
import io
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ccgjax.base import InputError, require_at_least
from ccgjax.data import pickles
from ccgjax.data.cache import Examples, cached
from ccgjax.data.dataset import HELD_OUT_SHARE, Dataset, Split, from_splits, hold_out
from ccgjax.data.images import MIXED_SIZE, fit, read_image, upright_size
from ccgjax.files import read_text

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
}
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx"}
_LARGEST_KEPT = 128
_MINI_SHARE = 1 / 6  # 100 of each class's 600

#: (file, label) for each image
Listing = list[tuple[Path, str]]


def load_folder(root: Path, size: int | None, held_out: float = HELD_OUT_SHARE) -> Dataset:
    """The training split, and `test` or else `val`. Without either, a share is held out."""
    if size is not None:
        require_at_least(1, image_size=size)
    root = root.resolve()
    if files := sorted(root.glob("mini-imagenet-cache-*.pkl")):
        listing = {file.stem.rpartition("-")[2]: file for file in files}
        return _assemble(root, *pickles.read_mini_imagenet(listing, size), held_out)
    listings = _from_csv(root) or _from_class_folders(root)
    return _assemble(root, *_decode(listings, size), held_out)


def load_mini_imagenet(root: Path, size: int | None) -> Dataset:
    return load_folder(root, 84 if size is None else size, _MINI_SHARE)


def _assemble(
    root: Path, records: np.ndarray, classes: list[str], counts: dict[str, int], held_out: float
) -> Dataset:
    if len(classes) < 2:
        raise InputError(f"{root} has only the class {classes[0]!r}; are the classes a level down?")
    whole = Split.whole(records["x"], np.asarray(records["y"]))
    names = np.repeat(list(counts), list(counts.values()))
    splits = {name: whole.select(names == name) for name in counts}
    # The three splits of a few-shot set share no class, so none of them can test another.
    if sum(len(np.unique(split.y)) for split in splits.values()) == len(classes):
        if len(splits) == 2:
            raise InputError(f"in {root}, {' and '.join(splits)} have no class in common")
        share = _MINI_SHARE if len(splits) > 1 else held_out
        # By class, so that every form of the same data gives the same split.
        whole = whole.select(np.argsort(whole.y, stable=True))
        return Dataset(*hold_out(whole, share, 0), tuple(classes), "held-out")
    if "train" not in splits:
        raise InputError(f"{root} has {' and '.join(splits)}, but no train")
    return from_splits([splits["train"], splits.get("test") or splits["val"]], classes)


def _decode(
    listings: Mapping[str, Listing], size: int | None
) -> tuple[np.ndarray, list[str], dict[str, int]]:
    # macOS spells an accented name with other code points than other systems do.
    listings = {
        name: [(file, unicodedata.normalize("NFC", label)) for file, label in listing]
        for name, listing in listings.items()
    }
    rows = [row for name in sorted(listings) for row in sorted(listings[name], key=_by_label)]
    index = {label: i for i, label in enumerate(sorted({label for _, label in rows}))}

    def decode() -> Examples:
        shape = (size, size, 3) if size else (*_common_size([file for file, _ in rows]), 3)
        return Examples(shape, len(rows), ((fit(read_image(f), shape), index[y]) for f, y in rows))

    details = size, [(file.name, label) for file, label in rows]
    records = cached("images", [file for file, _ in rows], details, decode)
    return records, list(index), {name: len(listings[name]) for name in sorted(listings)}


def _by_label(row: tuple[Path, str]) -> tuple[str, str]:
    return row[1], str(row[0])


def _common_size(files: list[Path]) -> tuple[int, int]:
    first = upright_size(files[0])
    keep = max(first) <= _LARGEST_KEPT and all(upright_size(file) == first for file in files)
    return first if keep else (MIXED_SIZE, MIXED_SIZE)


def _visible(folder: Path) -> list[Path]:
    found = sorted(folder.iterdir())
    return [f for f in found if not f.name.startswith(".") and f.name.lower() not in _CLUTTER]


def _files_under(folder: Path) -> Iterator[Path]:
    for path in _visible(folder):
        if not path.exists():
            raise InputError(f"{path} is a link that leads nowhere")
        yield from _files_under(path) if path.is_dir() else [path]


def _from_class_folders(root: Path) -> dict[str, Listing]:
    def listing(folder: Path) -> Listing:
        classes = [path for path in _visible(folder) if path.is_dir()]
        if not classes:
            raise InputError(f"{folder} needs a folder of images for each class, but has none")
        found = {path: list(_files_under(path)) for path in classes}
        if empty := [path for path, files in found.items() if not files]:
            raise InputError(f"the class folder {empty[0]} has no images")
        return [(file, path.name) for path, files in found.items() for file in files]

    folders = [path for path in _visible(root) if path.is_dir()]
    if not any(_SPLITS.get(path.name.lower()) == "train" for path in folders):
        return {"train": listing(root)}
    splits = {_SPLITS.get(path.name.lower()): path for path in folders}
    if None in splits and not any(path.is_dir() for path in _visible(splits["train"])):
        return {"train": listing(root)}  # a class that is called "train"
    if None in splits or len(splits) < len(folders):
        names = ", ".join(path.name for path in folders)
        raise InputError(f"beside train, {root} may hold one test and one val, but it has {names}")
    return {str(name): listing(path) for name, path in splits.items()}


def _from_csv(root: Path) -> dict[str, Listing]:
    """train.csv and the like, which name the files in images/."""
    tables = [p for p in _visible(root) if p.suffix.lower() == ".csv" and p.stem.lower() in _SPLITS]
    if not (root / "images").is_dir():
        return {}
    return {_SPLITS[table.stem.lower()]: _read_listing(table, root / "images") for table in tables}


def _read_listing(table: Path, images: Path) -> Listing:
    text = read_text(table)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        headers = ([cell.lower() for cell in row] for _, row in rows)
        if header := next((h for h in headers if {"filename", "label"} <= set(h)), None):
            break
    else:
        raise InputError(f"{table} needs a header with the columns filename and label")
    found = []
    for line, row in rows:
        if any(row):
            cells = dict(zip(header, row, strict=False))
            if not cells.get("label"):
                raise InputError(f"{table}, line {line}: there is no label")
            if not (file := images / cells.get("filename", "")).is_file():
                raise InputError(f"{table}, line {line}: there is no image {file}")
            found.append((file, cells["label"]))
    if not found:
        raise InputError(f"{table} lists no images")
    return found
