"""Images in a folder: in class folders, listed in CSV files, or in MiniImageNet's pickles."""

import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.dataset import Split, hold_out
from ccgjax.data.forms import SPLITS, Part, Reading
from ccgjax.data.lazy import Lazy, Source
from ccgjax.data.readers import images, pickles

FEW_SHOT_SHARE = 1 / 6  # MiniImageNet tests on 100 of each class's 600
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir"}

#: (file, label) for each image
Listing = list[tuple[Path, str]]


def read_folder(root: Path, reading: Reading) -> dict[str, Part]:
    """Its splits, all with images of one shape."""
    if files := sorted(root.glob("mini-imagenet-cache-*.pkl")):
        caches = {file.stem.rpartition("-")[2]: file for file in files}
        x, labels = pickles.read_mini_imagenet(caches, reading)
    else:
        listings = _from_csv(root) or _from_class_folders(root)
        # macOS spells an accented name with other code points than other systems do.
        rows = {
            name: sorted((_nfc(label), _nfc(str(file)), file) for file, label in listing)
            for name, listing in sorted(listings.items())
        }
        labels = {name: [label for label, *_ in listed] for name, listed in rows.items()}
        limits.require_few_classes(root, len(set().union(*labels.values())))
        files = [file for listed in rows.values() for *_, file in listed]
        x = images.read_files(("labelled", root.resolve()), files, reading)
    return _parts(x, labels)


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


def visible(folder: Path) -> list[Path]:
    found = sorted(folder.iterdir())
    return [f for f in found if not f.name.startswith(".") and f.name.lower() not in _CLUTTER]


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in above:
        raise InputError(f"{folder} is a link to a folder that holds it")
    for path in visible(folder):
        if not path.exists():
            raise InputError(f"{path} is a link that leads nowhere")
        yield from files_under(path, (*above, folder.resolve())) if path.is_dir() else [path]


def _from_class_folders(root: Path) -> dict[str, Listing]:
    def listing(folder: Path) -> Listing:
        classes = [path for path in visible(folder) if path.is_dir()]
        if not classes:
            raise InputError(f"{folder} needs a folder of images for each class, but has none")
        loose = [f for f in visible(folder) if f.suffix.lower() in (".jpg", ".jpeg", ".png")]
        if loose:
            raise InputError(f"{loose[0]} is in no class's folder")
        found = {path: list(files_under(path)) for path in classes}
        if empty := [path for path, files in found.items() if not files]:
            raise InputError(f"the class folder {empty[0]} has no images")
        return [(file, path.name) for path, files in found.items() for file in files]

    folders = [path for path in visible(root) if path.is_dir()]
    if not any(SPLITS.get(path.name.lower()) == "train" for path in folders):
        return {"train": listing(root)}
    splits = {SPLITS.get(path.name.lower()): path for path in folders}
    if None in splits and not any(path.is_dir() for path in visible(splits["train"])):
        return {"train": listing(root)}  # a class that is called "train"
    if None in splits or len(splits) < len(folders):
        names = ", ".join(path.name for path in folders)
        raise InputError(f"beside train, {root} may hold one test and one val, but it has {names}")
    return {str(name): listing(path) for name, path in splits.items()}


def _from_csv(root: Path) -> dict[str, Listing]:
    """train.csv and the like, which name the files in images/."""
    tables = [p for p in visible(root) if p.suffix.lower() == ".csv" and p.stem.lower() in SPLITS]
    if not (root / "images").is_dir():
        return {}
    return {SPLITS[table.stem.lower()]: _read_listing(table, root / "images") for table in tables}


def _read_listing(table: Path, folder: Path) -> Listing:
    from ccgjax.data.readers.delimited import rows_of  # imports Arrow, which is slow

    for delimiter in ",;\t":
        rows = rows_of(table, delimiter)
        headers = ([cell.lower() for cell in row] for _, row in rows)
        if header := next((h for h in headers if {"filename", "label"} <= set(h)), None):
            break
    else:
        raise InputError(f"{table} needs a header with the columns filename and label")
    found = []
    for line, row in rows:
        cells = dict(zip(header, row, strict=False))
        if not cells.get("label"):
            raise InputError(f"{table}, line {line}: there is no label")
        if not (file := folder / cells.get("filename", "")).is_file():
            raise InputError(f"{table}, line {line}: there is no image {file}")
        found.append((file, cells["label"]))
    if not found:
        raise InputError(f"{table} lists no images")
    return found
