"""Images that text files list: one list for each split, or CUB's numbered ones."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from ccgjax.checks import InputError
from ccgjax.common.text import open_text
from ccgjax.data.readers.files import Listing, images_under, is_image
from ccgjax.data.readers.images.class_folders import labelled_by_folder
from ccgjax.data.readers.images.image_names import ImageNames
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.readers.splits import SPLITS, split_named

_NUMBERED = ("images.txt", "image_class_labels.txt")
_GAP = re.compile(r"\s+|$")
_LONGEST_PATH = 1024


def read_lists(
    root: Path, files: Sequence[Path], reading: ReadOptions, notes: list[str]
) -> dict[str, Listing]:
    """From all files under the root. Empty if none is such a list."""
    images = list(filter(is_image, files))
    if all((root / name).is_file() for name in _NUMBERED):
        notes.append(f"The images and labels are from {' and '.join(_NUMBERED)}.")
        return _read_numbered(root, ImageNames(root, images), reading)
    if reading.label is not None or not (lists := _candidates(root, files)):
        return {}
    names, found, used, said = ImageNames(root, images), {}, {}, []
    for path in lists:
        split = str(split_named(Path(path.name)))
        if (listing := _read_list(path, split, names, reading)) is None and split == "train":
            return {}
        if listing:
            if split in found:
                raise InputError(
                    f"{used[split]} and {path} both list {split} images. Name one list as the "
                    "data, and one as --test; or give --task-folders if each is a domain's"
                )
            found[split], used[split] = listing, path
            said.append(f"{path.name} lists {len(listing):,} images.")
    for path in lists if found and "train" not in found else ():
        if split_named(Path(path.name)) == "train":
            raise InputError(f"{path} names none of the images in {root}")
    notes += said
    return _with_labels(root, found, images, reading)


def root_of_list(path: Path, reading: ReadOptions) -> Path | None:
    """If the file is a list: its folder or the one above, whichever has its first image."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return None
    line = next(_lines(path, reading), (0, ""))[1].replace("\\", "/")[:_LONGEST_PATH]
    names = [line[: gap.start()] + end for gap in _GAP.finditer(line) for end in ("", ".jpg")]
    for root in (path.parent, path.resolve().parent.parent):
        places = (root / folder / name for folder in ("", "images", "Images") for name in names)
        if any(map(os.path.isfile, filter(is_image, places))):  # which takes any name
            return root
    return None


def read_one_list(root: Path, path: Path, reading: ReadOptions) -> dict[str, Listing]:
    names = ImageNames(root, images_under(root))
    if not (listing := _read_list(path, split_named(Path(path.name)) or "train", names, reading)):
        raise InputError(f"each line of {path} must have an image's path, and at most one label")
    return _with_labels(root, {"train": listing}, [], reading)


def _with_labels(
    root: Path, found: dict[str, Listing], images: Sequence[Path], reading: ReadOptions
) -> dict[str, Listing]:
    """Folders give those that the lists lack. With no training list, the rest are to train on."""
    labelled = {split: listing for split, listing in found.items() if listing[0][1]}
    if not found or ("train" in labelled and reading.class_level is None):
        bare = {k: [f for f, _ in v] for k, v in found.items() if k not in labelled}
        return _with_folders_names(labelled) | _labelled_like(labelled, bare)
    splits = {split: [file for file, _ in listing] for split, listing in found.items()}
    if "train" not in splits:
        if labelled:
            return _with_folders_names(labelled)
        held = {file for listed in splits.values() for file in listed}
        if rest := [file for file in images if file not in held]:
            splits["train"] = rest
    return labelled_by_folder(root, {k: (root, v) for k, v in splits.items()}, reading.class_level)


def _candidates(root: Path, files: Sequence[Path]) -> list[Path]:
    """Text files with a split's name: in the root, or in a folder such as meta that has no images.

    DomainNet has clipart_train.txt beside the folder clipart.
    """
    depth, folder = len(root.parts), root.resolve()
    with_images = {file.parts[depth] for file in files if is_image(file)}
    inside = [f for f in files if f.suffix.lower() == ".txt" and f.parts[depth] not in with_images]
    beside = (folder.parent / f"{folder.name}_{word}.txt" for word in SPLITS)
    return [f for f in inside if split_named(Path(f.name))] or [f for f in beside if f.is_file()]


def _lines(path: Path, reading: ReadOptions) -> Iterator[tuple[int, str]]:
    with open_text(path, reading.encoding) as file:
        for number, line in enumerate(file, 1):
            if text := line.strip().strip("\x1a"):  # which ends a file of DOS
                yield number, text


def _cut(line: str, names: ImageNames) -> tuple[str, str] | None:
    """The image's name and its label, either of which may hold spaces."""
    for gap in reversed(list(_GAP.finditer(line[:_LONGEST_PATH]))):  # "1 (2).jpg" before "1"
        if names.matching(name := line[: gap.start()].strip('"')):
            return name, line[gap.end() :].strip('"')
    return None


def _read_list(path: Path, split: str, names: ImageNames, reading: ReadOptions) -> Listing | None:
    """Its labels are all empty if it has only paths. None if the file is a table."""
    rows = [(number, line, _cut(line, names)) for number, line in _lines(path, reading)]
    rows = [(number, line, cut) for number, line, cut in rows if cut or line[0] != "#"]
    labels = [cut[1] for *_, cut in rows if cut]
    start = next((i for i, (_, line, cut) in enumerate(rows) if cut or _is_path(line)), len(rows))
    # A table has further columns. Below a header, they would pass for a label of several words.
    further = r"\s" if start else r"\t|^[-\d.]+\s+[-\d.]+(\s|$)"
    if any(re.search(further, label) for label in labels):
        return None
    if not labels:
        return []
    listing, labelled = [], any(labels)
    for number, line, cut in rows[start:]:
        try:
            name, label = cut or (line, "")
            listing.append((names.one(name, split), unicodedata.normalize("NFC", label)))
            if labelled and not label:
                raise InputError("there is no label")
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return listing


def _is_path(line: str) -> bool:
    return any(is_image(Path(word)) for word in line.split()) or "/" in line.split()[0]


def _with_folders_names(found: dict[str, Listing]) -> dict[str, Listing]:
    """Numbers that only count the class folders give way to their names."""
    pairs = {(file.parent.name, label) for listing in found.values() for file, label in listing}
    labels = {label for _, label in pairs}
    if not (len(pairs) == len(dict(pairs)) == len(labels) > 1 and all(map(str.isdecimal, labels))):
        return found
    return {k: [(file, file.parent.name) for file, _ in listing] for k, listing in found.items()}


def _labelled_like(labelled: dict[str, Listing], bare: dict[str, list[Path]]) -> dict[str, Listing]:
    """Lists of paths beside a labelled one. They have labels only if their folders are classes."""
    classes = {label for rows in _with_folders_names(labelled).values() for _, label in rows}
    return {
        split: [(file, file.parent.name) for file in files]
        for split, files in bare.items()
        if all(file.parent.name in classes for file in files)
    }


def _read_numbered(root: Path, names: ImageNames, reading: ReadOptions) -> dict[str, Listing]:
    """Each line of each file is an image's or a class's number, and then one fact about it."""

    def facts(name: str) -> dict[str, str] | None:
        if not (root / name).is_file():
            return None
        found = {}
        for number, line in _lines(root / name, reading):
            key, *fact = line.split(maxsplit=1)
            if not fact or found.setdefault(key, fact[0]) != fact[0]:
                raise InputError(f"{root / name}, line {number}: {key} needs exactly one value")
        if not found:
            raise InputError(f"{root / name} is empty")
        return found

    def fact(name: str, key: str, otherwise: str = "") -> str:
        if (known := every[name]) is not None and key not in known:
            raise InputError(f"{root / name} has no line for {key}")
        return known[key] if known else otherwise

    every = {name: facts(name) for name in (*_NUMBERED, "classes.txt", "train_test_split.txt")}
    found: dict[str, Listing] = {}
    for key, name in (every["images.txt"] or {}).items():
        label = fact("image_class_labels.txt", key)
        if not (split := {"1": "train", "0": "test"}.get(fact("train_test_split.txt", key, "1"))):
            raise InputError(f"{root / 'train_test_split.txt'} must give image {key} a 1 or a 0")
        try:
            file = names.one(name, split)
        except InputError as error:
            raise InputError(f"{root / 'images.txt'}, image {key}: {error}") from None
        found.setdefault(split, []).append((file, fact("classes.txt", label, label)))
    return found
