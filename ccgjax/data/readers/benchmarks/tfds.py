"""Finding or preparing a TensorFlow Datasets set by name. TFDS is slow to import, so it waits."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

from filelock import FileLock

from ccgjax.checks import InputError, explained, require_one_of
from ccgjax.data.dataset import Dataset
from ccgjax.data.readers.options import ReadOptions

_INSTALL = "python -m pip install tensorflow"
_PREPARE = """
import sys, tensorflow_datasets as tfds
builder = tfds.builder(sys.argv[1], data_dir=sys.argv[2], try_gcs=False)
builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
"""


def load_tfds(name: str, reading: ReadOptions) -> Dataset:
    """Loads `name`, `name/config` or either with `:version`, preparing it if need be."""
    if not re.fullmatch(r"\w+(/[\w.-]+)?(:[\d.]+)?", name):
        raise InputError(f"{name!r} is neither a TFDS name nor a path")
    if not _installed("tensorflow_datasets"):
        raise InputError(
            f"{name} is no file or folder here, and as a TFDS name it cannot be had: "
            "tensorflow-datasets is not installed. It has no wheels for Python 3.15 or newer, so "
            "use an older Python, or give a path to your own copy"
        )
    builder = _find(_root(), name) or _prepare(_root(), name)
    if lacking := _lacks_reader(builder):
        raise InputError(f"{builder.data_dir} {lacking}")
    from ccgjax.data.readers.benchmarks.tfds_records import decoded

    return decoded(builder, reading)


def read_if_prepared(name: str, reading: ReadOptions) -> Dataset | None:
    """None unless TFDS's folder has the whole set, in a form that can be read here."""
    builder = _installed("tensorflow_datasets") and _find(_root(), name)
    if not builder or _lacks_reader(builder):
        return None
    from ccgjax.data.readers.benchmarks.tfds_records import decoded, shortfall

    if short := shortfall(builder):
        warnings.warn(f"{short}, so it is not used", stacklevel=2)
        return None
    return decoded(builder, reading)


def _root() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


def _installed(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


def _lacks_reader(builder: Any) -> str | None:
    from ccgjax.data.readers.benchmarks.tfds_records import needs_tensorflow

    if needs_tensorflow(builder):
        if not _installed("tensorflow"):
            return f"is in TFRecord format; to read it run: {_INSTALL}"
    elif builder.info.file_format.value == "array_record" and not _installed("array_record"):
        return "is in array_record format; to read it run: python -m pip install array_record"
    return None


def _find(root: Path, name: str) -> Any:
    """The newest prepared version. Unlike `tfds.builder`, this runs none of the set's own code."""
    path, _, version = name.partition(":")
    if not (folder := root / path).is_dir():
        return None
    import tensorflow_datasets as tfds

    default_config = folder / ".config" / "metadata.json"
    with explained(f"cannot read the metadata (dataset_info.json and the like) under {folder}"):
        if default_config.exists():
            folder /= json.loads(default_config.read_bytes())["default_config_name"]
        found = [info.parent for info in folder.glob(f"{version or '*'}/dataset_info.json")]
        found = [f for f in found if tfds.core.Version.is_valid(f.name)]
        if not found:
            return None
        return tfds.builder_from_directory(max(found, key=lambda f: tfds.core.Version(f.name)))


def _prepare(root: Path, name: str) -> Any:
    """In a process of its own, as TFDS's threads outlive Ctrl-C and TensorFlow takes the GPU."""
    import tensorflow_datasets as tfds

    known = ["digits", "miniimagenet", *tfds.list_builders(with_community_datasets=False)]
    require_one_of("data set or path", family := re.split("[/:]", name)[0], known)
    if not _installed("tensorflow"):
        raise InputError(
            f"{name} is not in {root}, and TFDS needs TensorFlow to prepare it; run: {_INSTALL}"
        )
    root.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-c", _PREPARE, name, str(root)]
    with FileLock(root / f".{family}.lock"):  # TFDS takes none
        # Its messages go to standard error, as standard output is for results.
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        subprocess.run(command, stdout=2, env=environment, check=False)
    if (builder := _find(root, name)) is None:
        raise InputError(f"TFDS could not prepare {name} in {root}; its message is above")
    return builder
