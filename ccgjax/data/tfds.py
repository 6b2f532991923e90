"""Finding or preparing a TensorFlow Datasets set by name."""

import contextlib
import importlib.util
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from ccgjax.base import InputError, require_one_of
from ccgjax.data.cifar import ARCHIVES, CcgjaxCifar
from ccgjax.data.dataset import Dataset
from ccgjax.data.decode import decoded, needs_tensorflow
from ccgjax.data.forms import Reading

INSTALL = "python -m pip install tensorflow importlib_resources"


def load_tfds(name: str, reading: Reading) -> Dataset:
    """Loads `name`, `name/config` or either with `:version`, preparing it if need be."""
    if not re.fullmatch(r"\w+(/[\w.-]+)?(:[\d.]+)?", name):
        raise InputError(f"{name!r} is neither a TFDS name nor a path")
    root = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    builder = _find(root, name)
    if builder is not None and needs_tensorflow(builder) and not _has_tensorflow():
        if name not in ARCHIVES:
            raise InputError(f"{builder.data_dir} is in TFRecord format; to read it run: {INSTALL}")
        builder = None
    if builder is None and name in ARCHIVES:
        builder = _find(root, f"{CcgjaxCifar.name}/{name}")
    return decoded(builder or _prepare(root, name), reading)


def _has_tensorflow() -> bool:
    return all(importlib.util.find_spec(name) for name in ("tensorflow", "importlib_resources"))


def _find(root: Path, name: str) -> Any:
    """The newest prepared version. Unlike `tfds.builder`, this runs none of the set's own code."""
    path, _, version = name.partition(":")
    folder = root / path
    default_config = folder / ".config" / "metadata.json"
    try:
        if default_config.exists():
            folder /= json.loads(default_config.read_bytes())["default_config_name"]
        found = [info.parent for info in folder.glob(f"{version or '*'}/dataset_info.json")]
        found = [f for f in found if tfds.core.Version.is_valid(f.name)]
        if not found:
            return None
        return tfds.builder_from_directory(max(found, key=lambda f: tfds.core.Version(f.name)))
    except Exception as error:  # TFDS has no error type of its own for bad metadata
        raise InputError(
            f"cannot read the metadata (dataset_info.json and the like) under {folder}: {error}"
        ) from error


def _prepare(root: Path, name: str) -> Any:
    if name not in ARCHIVES:
        known = ["digits", "miniimagenet", *tfds.list_builders(with_community_datasets=False)]
        require_one_of("data set or path", re.split("[/:]", name)[0], known)
        if not _has_tensorflow():
            raise InputError(
                f"{name} is not in {root}, and TFDS needs TensorFlow to prepare it; run: {INSTALL}"
            )
    try:
        if name in ARCHIVES:
            builder = CcgjaxCifar(config=name, data_dir=root)
        else:
            builder = tfds.builder(name, data_dir=root, try_gcs=False)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for results
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # the network, a checksum, the disk, or a builder's own needs
        raise InputError(f"could not download {name} into {root}: {error}") from error
    return tfds.builder_from_directory(builder.data_dir)
