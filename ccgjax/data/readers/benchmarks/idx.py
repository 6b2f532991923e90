"""The IDX files of MNIST and its kin."""

import re
from pathlib import Path

import numpy as np

from ccgjax.checks import InputError, explained
from ccgjax.common.text import open_unpacked
from ccgjax.data.part import Part
from ccgjax.data.readers.splits import split_named

IMAGES = re.compile(r"images([-.])idx3-ubyte(\.gz)?$")


def read_idx(files: list[Path]) -> dict[str, Part]:
    """From files of images, each beside its file of labels."""
    parts = {}
    for file in {file.name.removesuffix(".gz"): file for file in files}.values():
        name = IMAGES.sub(r"labels\1idx1-ubyte", file.name)
        if not (labels := next(file.parent.glob(f"{name}*"), None)):
            raise InputError(f"{file} needs its labels beside it, in {name}")
        split = "test" if "t10k" in file.name else split_named(Path(file.name)) or "train"
        if split in parts:
            raise InputError(
                f"{file.parent} has several sets of IDX files; name one, and its --test"
            )
        x, y = read_array(file), read_array(labels)
        if len(x) != len(y):
            raise InputError(f"{file} has {len(x):,} images, but {labels} has {len(y):,} labels")
        parts[split] = Part.labelled(x[..., None], y.tolist())
    return parts if len(parts) > 1 else {"train": parts.popitem()[1]}


def read_array(path: Path) -> np.ndarray:
    with (
        open_unpacked(path) as file,
        explained(f"{path} is no whole IDX file of bytes", LookupError, ValueError),
    ):
        raw = file.read()
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
