"""Text that is not in a table: a folder of .txt files for each class, or fastText's lines."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.text import open_text
from ccgjax.data.part import Part
from ccgjax.data.readers.files import files_under, is_image, visible
from ccgjax.data.readers.images.class_folders import split_folders
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.sentences import as_rows

_MARK = "__label__"


def documents_in(folder: Path) -> list[Path]:
    """Returns a folder's .txt files. Beside images they are only notes, so then there are none."""
    found = []
    for file in files_under(folder):
        if is_image(file):
            return []
        found += [file] if file.suffix.lower() == ".txt" else []
    return found


def read_documents(files: Sequence[Path], reading: ReadOptions) -> np.ndarray:
    def text(file: Path) -> str:
        if not file.stat().st_size:
            return ""
        with open_text(file, reading.encoding) as opened:
            return opened.read()

    return as_rows(map(text, files))


def read_class_documents(root: Path, reading: ReadOptions) -> dict[str, Part]:
    """Reads a folder for each class, perhaps inside folders for the training and test sets."""
    reading.refuse(root, but=["encoding"])
    named = split_folders(path.name for path in visible(root) if path.is_dir())
    tops = {split: root / name for name, split in named.items()} or {"train": root}

    def part(top: Path) -> Part:
        files = [f for folder in visible(top) if folder.is_dir() for f in files_under(folder)]
        if not files:
            raise InputError(f"{top} needs a folder of .txt files for each class, or else --class")
        if odd := [file for file in files if file.suffix.lower() != ".txt"]:
            raise InputError(f"{odd[0]} is among the documents of a class, but is no .txt file")
        found = Part.labelled(
            read_documents(files, reading), (f.parts[len(top.parts)] for f in files)
        )
        return found._replace(names=list(map(str, files))).without_blanks(top)

    return {split: part(top) for split, top in tops.items()}


def is_fasttext(path: Path, reading: ReadOptions) -> bool:
    with open_text(path, reading.encoding) as file:
        lines = itertools.islice(filter(str.strip, file), 100)  # the first may be a title
        return any(word.startswith(_MARK) for line in lines for word in line.split())


def read_fasttext(path: Path, reading: ReadOptions) -> Part:
    """Reads lines such as "__label__tea how long to steep"."""
    reading.refuse(path, but=["encoding"])
    texts, labels, numbers = [], [], []
    with open_text(path, reading.encoding) as file:
        for number, line in enumerate(file, 1):
            if not (words := line.split()):
                continue
            own = {word.removeprefix(_MARK) for word in words if word.startswith(_MARK)}
            if reading.labelled and len(own) != 1:
                raise InputError(
                    f"{path}, line {number}: it has {len(own)} labels, but an example "
                    "takes one label"
                )
            texts.append(" ".join(word for word in words if not word.startswith(_MARK)))
            labels.append(min(own, default=""))
            numbers.append(number)
    part = Part.labelled(as_rows(texts), labels)._replace(rows=np.array(numbers))
    return part.without_blanks(path) if reading.labelled else part
