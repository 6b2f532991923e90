"""CIFAR-10 and CIFAR-100 by name: from a copy on this machine, or else from Hugging Face."""

from typing import NamedTuple

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.hub import hub_file
from ccgjax.data.dataset import Dataset, assemble
from ccgjax.data.part import Part
from ccgjax.data.readers.benchmarks.cifar import read_cifar
from ccgjax.data.readers.benchmarks.tfds import read_if_prepared
from ccgjax.data.readers.options import ReadOptions
from ccgjax.migrations.cifar import earlier_archive, earlier_tfds_name


class Repository(NamedTuple):
    """Its authors' university publishes it. One revision, so that results do not move."""

    name: str
    revision: str
    folder: str
    label: str
    classes: int
    first_and_last_class: tuple[str, str]


REPOSITORIES = {
    "cifar10": Repository(
        "uoft-cs/cifar10",
        "0b2714987fa478483af9968de7c934580d0bb9a2",
        "plain_text",
        "label",
        10,
        ("airplane", "truck"),
    ),
    "cifar100": Repository(
        "uoft-cs/cifar100",
        "aadb3af77e9048adbea6b47c21a81e47dd092ae5",
        "cifar100",
        "fine_label",
        100,
        ("apple", "worm"),
    ),
}
_EXAMPLES, _SHAPE = {"train": 50_000, "test": 10_000}, (32, 32, 3)
_MISSPELT = {"cra": "crab"}  # in the repository's metadata


def load_cifar(name: str, reading: ReadOptions) -> Dataset:
    """A copy that is here comes first, as the examples' order differs between sources."""
    for prepared in (name, earlier_tfds_name(name)):
        if data := read_if_prepared(prepared, reading):
            return data
    if archive := earlier_archive(name):
        return assemble(name, read_cifar(archive, reading), 0)
    return assemble(name, {split: _downloaded(name, split, reading) for split in _EXAMPLES}, 0)


def _downloaded(name: str, split: str, reading: ReadOptions) -> Part:
    from ccgjax.data.readers.images.parquet_images import read_images  # which is slow to import

    source = REPOSITORIES[name]
    file = f"{source.folder}/{split}-00000-of-00001.parquet"
    otherwise = f"set {name.upper()}_PATH to a copy, or HF_ENDPOINT to a mirror"
    path = hub_file("dataset", source.name, source.revision, file, otherwise=otherwise)
    part = read_images([path], ReadOptions(label=source.label, pixels=None))
    if fault := _fault(part, source, _EXAMPLES[split]):
        raise InputError(
            f"{path} is not {name}'s {split} set, as {fault}. Delete it, and {otherwise}"
        )
    if reading.image_size or reading.image_shape:
        part = read_images([path], reading._replace(label=source.label))
    return part._replace(classes=[_MISSPELT.get(c, c) for c in part.classes], notes=())


def _fault(part: Part, source: Repository, examples: int) -> str | None:
    if part.x.shape != (examples, *_SHAPE):
        return f"its images have shape {part.x.shape}, and not {(examples, *_SHAPE)}"
    ends = min(part.classes), max(part.classes)
    if (len(part.classes), ends) != (source.classes, source.first_and_last_class):
        return f"it has {len(part.classes)} classes, from {ends[0]!r} to {ends[1]!r}"
    return "its classes differ in size" if np.ptp(np.bincount(part.y)) else None
