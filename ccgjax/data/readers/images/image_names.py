"""Finding the image that a list or a table names."""

import collections
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ccgjax.checks import InputError
from ccgjax.common.files import from_inert
from ccgjax.data.readers.files import is_image
from ccgjax.data.readers.splits import split_named


class ImageNames:
    """A name is a path from the root or from further up, or its end. It needs no suffix."""

    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self._depth = len(root.parts)
        self._paths: dict[str, list[Path]] = collections.defaultdict(list)
        self._ends: dict[str, list[Path]] = collections.defaultdict(list)
        for file in images:
            parts, suffix = file.parts[self._depth :], file.suffix
            for start in range(len(parts)):
                end = unicodedata.normalize("NFC", "/".join(parts[start:]))
                for name in {end, end.removesuffix(suffix)}:
                    (self._ends if start else self._paths)[name].append(file)

    def matching(self, name: str) -> list[Path]:
        name = unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").lstrip("/")
        found = self._paths.get(name) or self._ends.get(name)
        while not found and (name := name.partition("/")[2]):
            found = self._paths.get(name)
        return found or []

    def one(self, name: str, split: str) -> Path:
        found = self.matching(name)
        if len(found) > 1:  # such as train_images/1.jpg and test_images/1.jpg
            found = [file for file in found if split in self._splits(file)] or found
        if len(found) != 1:
            some = f"are {len(found)} images called" if found else "is no image"
            raise InputError(f"there {some} {name}")
        return found[0]

    def _splits(self, file: Path) -> list[str | None]:
        return [split_named(Path(folder)) for folder in file.parts[self._depth : -1]]


class ImagePaths:
    """A name is a path from the table's folder, or else from the working folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def matching(self, name: str) -> list[Path]:
        names = name, name.replace("\\", "/"), from_inert(name)
        paths = (root / each for each in names for root in (self._folder, Path()))
        return [path for path in paths if is_image(path) and os.path.isfile(path)][:1]  # noqa: PTH113 (never raises)

    def one(self, name: str, split: str) -> Path:
        if not (found := self.matching(name)):
            raise InputError(f"there is no image {name}")
        return found[0]
