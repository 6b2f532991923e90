"""Images that their folders label: which folders are splits, and which are classes."""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ccgjax.checks import InputError, require_at_least
from ccgjax.data.dataset import listed
from ccgjax.data.readers.files import (
    Listing,
    files_under,
    is_image,
    is_metadata,
    visible,
    without_sidecars,
)
from ccgjax.data.readers.splits import SPLITS, words_in

#: These say nothing of what a folder's images show.
_FILLERS = {"set", "data", "dataset", "image", "images", "img", "imgs", "photos", "pictures"}


def read_class_folders(root: Path, level: int | None, notes: list[str]) -> dict[str, Listing]:
    folders = _splits(root, level, notes)
    found = {split: _files(folder, notes) for split, folder in folders.items()}
    for split in sorted(found.keys() - {"train"}):
        if {_folders(folders[split], f) for f in found[split] if is_image(f)} <= {(), ("images",)}:
            notes.append(f"{folders[split]} has no images with labels, so it was left out.")
            del found[split]
    if not any(_folders(folders["train"], file) for file in found["train"]):
        empty = [f"; {path} has no images" for path in visible(folders["train"]) if path.is_dir()]
        raise InputError(
            f"{folders['train']} needs a folder of images for each class{''.join(empty[:1])}"
        )
    return labelled_by_folder(root, {k: (folders[k], files) for k, files in found.items()}, level)


def labelled_by_folder(
    root: Path, splits: Mapping[str, tuple[Path, Sequence[Path]]], level: int | None
) -> dict[str, Listing]:
    """From the files of each split, and the folder from which their levels are counted."""
    paths = {k: [(f, _folders(top, f)) for f in files] for k, (top, files) in splits.items()}
    if level is None:
        level = _class_level(root, [p for ps in paths.values() for f, p in ps if is_image(f)])
    require_at_least(1, **{"--class-level": level})
    for file, folders in (pair for pairs in paths.values() for pair in pairs):
        if len(folders) < level and is_image(file):
            raise InputError(f"{file} is in no class's folder, which would be {level} down")
    return {
        split: [(file, folders[level - 1]) for file, folders in pairs if len(folders) >= level]
        for split, pairs in paths.items()
    }


def split_folders(names: Iterable[str]) -> dict[str, str]:
    """The split of those that are one set's: seg_train and seg_test, but not freight_train and
    test_tube. Empty if none is for training."""
    sets: dict[tuple[str, ...], dict[str, str]] = collections.defaultdict(dict)
    for name in names:
        if splits := [SPLITS[word] for word in words_in(name) if word in SPLITS]:
            rest = tuple(w for w in words_in(name) if w not in SPLITS and w not in _FILLERS)
            sets[rest][name] = splits[-1]
    plausible = [
        found
        for rest, found in sets.items()
        if "train" in found.values() and (len(set(found.values())) > 1 or not rest)
    ]
    found = max(plausible, key=len, default={})
    if "test" not in found.values() and list(found.values()).count("val") > 1:
        found |= {name: "test" for name in found if "eval" in words_in(name)}
    return found


def _splits(root: Path, level: int | None, notes: list[str]) -> dict[str, Path]:
    """Each split's folder. Without any, the root is the training set."""
    folders = [path for path in visible(root) if path.is_dir()]
    if not (named := split_folders(path.name for path in folders)):
        return {"train": root}
    splits = {split: _unwrapped(root / name) for name, split in named.items()}
    others = [p for p in folders if p.name not in named and any(map(is_image, files_under(p)))]
    train, names = splits["train"], " and ".join(named)
    if not _has_classes(train):
        if level is None and not (others and all(name.lower() in SPLITS for name in named)):
            raise InputError(
                f"in {root}, the names of {names} suggest splits, but no table labels their "
                "images. If they are classes, give --class-level 1"
            )
        return {"train": root}
    if others and len(named) == 1:
        if level is None:
            raise InputError(
                f"in {root}, {names} could be the training set (name {train} as the data), or a "
                f"class like {others[0].name} (give --class-level 1)"
            )
        return {"train": root}
    if len(splits) < len(named) or any(_has_classes(_unwrapped(path)) for path in others):
        raise InputError(
            f"beside train, {root} may hold one test and one val, but it has "
            f"{', '.join(path.name for path in folders)}. Name one as the data, and one as --test"
        )
    notes += [f"{path} has no images with labels, so it was left out." for path in others]
    return splits


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often doubles its folder, as in seg_train/seg_train."""
    inner = folder / folder.name
    return inner if visible(folder) == [inner] and inner.is_dir() else folder


def _has_classes(folder: Path) -> bool:
    """Whether most of its images are in further folders."""
    depths = [len(_folders(folder, file)) for file in files_under(folder) if is_image(file)]
    return 2 * depths.count(0) < len(depths)


def _files(folder: Path, notes: list[str]) -> list[Path]:
    """Any that is no image stays in, so that decoding names it."""
    files = [
        file
        for file in without_sidecars(files_under(folder))
        if not (is_metadata(file) or file.name.endswith("_boxes.txt"))  # Tiny-ImageNet's
    ]
    used = {name for file in files for name in _folders(folder, file)[:1]}
    if empty := [path.name for path in visible(folder) if path.is_dir() and path.name not in used]:
        notes.append(f"In {folder}, there are no images in {listed(empty)}.")
    return files


def _folders(top: Path, file: Path) -> tuple[str, ...]:
    return file.parts[len(top.parts) : -1]


def _class_level(root: Path, paths: Sequence[tuple[str, ...]]) -> int:
    """The first that names something, unless a deeper one could as well be the classes."""
    level, depths = 1, sorted(map(len, paths)) or [1]
    while level < depths[0] and _say_nothing({path[level - 1] for path in paths}):
        level += 1
    if depths[-1] == level and _are_filler(names := {name for p in paths for name in p[-1:]}):
        raise InputError(
            f"nothing in {root} labels the images in {min(names)!r}. If that is their class, give "
            f"--class-level {level}"
        )
    for deeper in range(level + 1, depths[len(depths) // 2] + 1):
        pairs = {(path[level - 1], path[deeper - 1]) for path in paths if len(path) >= deeper}
        above, below = (sorted(set(names)) for names in zip(*pairs, strict=True))
        lone = len({path[level - 1] for path in paths if len(path) >= level}) == 1
        if len(below) > 1 and (lone or len(pairs) > len(below)) and not _say_nothing(below):
            tasks = ". With --task-folders, each of the first is a task" * (level == 1 and not lone)
            raise InputError(
                f"in {root}, the classes could be {listed(above)} (give --class-level {level}) or "
                f"{listed(below)} (give --class-level {deeper}){tasks}"
            )
    return level


def _say_nothing(names: Collection[str]) -> bool:
    """As a lone folder called images does, or those of the splits."""
    return _are_filler(names) or len(split_folders(names)) == len(names)


def _are_filler(names: Collection[str]) -> bool:
    return len(names) == 1 and min(names).lower() in _FILLERS
