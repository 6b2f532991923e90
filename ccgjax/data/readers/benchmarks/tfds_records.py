"""Decoding a prepared TFDS set once, into uint8 arrays that are cached on disk."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from ccgjax.checks import InputError, explained
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.dataset import HELD_OUT_SHARE, Dataset
from ccgjax.data.held_out import seeded_hold_out
from ccgjax.data.lazy import Lazy
from ccgjax.data.readers.images.decoding import fit, fitted_shape
from ccgjax.data.readers.options import ReadOptions
from ccgjax.data.split import Split


def needs_tensorflow(builder: Any) -> bool:
    return builder.info.file_format not in tfds.core.FileFormat.with_random_access()


def shortfall(builder: Any) -> str | None:
    """How a set's files fall short of its metadata. TFDS 4.9's Parquet writer drops rows."""
    if builder.info.file_format != tfds.core.FileFormat.PARQUET:
        return None
    from pyarrow.parquet import read_metadata

    for name, split in builder.info.splits.items():
        with _blaming(split):
            stored = sum(read_metadata(str(file)).num_rows for file in split.filepaths)
        if stored != split.num_examples:
            return (
                f"{builder.data_dir} has {stored:,} of its {split.num_examples:,} {name} examples"
            )
    return None


def decoded(builder: Any, reading: ReadOptions) -> Dataset:
    """The `train` split, and the first labelled one of `test` and `validation`."""
    if short := shortfall(builder):
        raise InputError(f"{short}; prepare it again in the array_record or tfrecord format")
    keys = _feature_keys(builder.info)
    image, label = (builder.info.features[key] for key in keys)
    shape = fitted_shape(tuple(image.shape), reading)
    if "train" not in builder.info.splits:
        raise InputError(f"{builder.name} has no train split, only {list(builder.info.splits)}")

    splits = []
    for name in ("train", "test", "validation"):
        if name in builder.info.splits and len(splits) < 2:
            x, y = _cached(builder, name, keys, shape, reading.resizes_whole)
            if (y >= 0).all():  # TFDS gives a withheld label as -1
                splits.append(Split.whole(x, y))
            elif name == "train":
                raise InputError(f"some training examples of {builder.name} have no label")
    if len(splits) == 2:
        return Dataset(splits[0], splits[1], tuple(label.names))
    return Dataset(*seeded_hold_out(splits[0], HELD_OUT_SHARE, 0), tuple(label.names), "held-out")


def _feature_keys(info: Any) -> tuple[str, str]:
    for keys in (info.supervised_keys, ("image", "label")):
        if keys and len(keys) == 2 and all(isinstance(k, str) and k in info.features for k in keys):
            image, label = (info.features[key] for key in keys)
            pixels = getattr(image, "np_dtype", None) == np.uint8 and len(image.shape) == 3
            if pixels and isinstance(label, tfds.features.ClassLabel):
                return keys
    raise InputError(
        f"{info.name} is not an image-classification set: it needs a uint8 image and one class "
        f"label, and has {', '.join(info.features.keys())}"
    )


def _cached(
    builder: Any, split: str, keys: tuple[str, str], shape: tuple[int, ...], whole: bool
) -> tuple[Lazy, np.ndarray]:
    labels: list[int] = []

    def blocks() -> Iterator[np.ndarray]:
        for row in _examples(builder, split):
            labels.append(int(row[keys[1]]))
            yield fit(row[keys[0]], shape, whole)[None]

    folder, length = Path(builder.data_dir).resolve(), builder.info.splits[split].num_examples
    decoding = Decoding(shape, np.uint8, length, blocks(), {"y": labels})
    key, files = (folder, split, shape, whole), sorted(folder.iterdir())
    x, notes = cached(f"{builder.name}-{split}", key, files, lambda: decoding)
    return x, np.array(notes["y"])


def _examples(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    with _blaming(builder.info.splits[split]):
        if needs_tensorflow(builder):
            _hide_accelerators_from_tensorflow()
            yield from tfds.as_numpy(builder.as_dataset(split=split))  # type: ignore[misc]
        else:
            source = builder.as_data_source(split=split)
            for start in range(0, len(source), 256):
                yield from source.__getitems__(range(start, min(start + 256, len(source))))


def _blaming(split: Any) -> Any:
    files = ", ".join(map(str, split.filepaths[:3]))  # each record format raises its own kind
    return explained(f"cannot read the {split.name} split ({files})")


def _hide_accelerators_from_tensorflow() -> None:
    """It would take a GPU's memory from JAX."""
    tensorflow = importlib.import_module("tensorflow")
    with contextlib.suppress(RuntimeError):  # the user's program has started it already
        tensorflow.config.set_visible_devices([], "GPU")
