"""TFDS builders for CIFAR that need no TensorFlow, as the stock ones do."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.checksums import UrlInfo
from tensorflow_datasets.core.units import Size

SITE = "https://www.cs.toronto.edu/~kriz/"


class Archive(NamedTuple):
    """A binary CIFAR archive. A record is its label bytes, then red, green and blue planes."""

    url: str
    size: int
    sha256: str
    label_bytes: int  # the last of them is the fine label
    num_classes: int
    names_file: str
    split_files: dict[str, list[str]]


ARCHIVES = {
    "cifar10": Archive(
        SITE + "cifar-10-binary.tar.gz",
        170052171,
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        1,
        10,
        "batches.meta.txt",
        {"train": [f"data_batch_{i}.bin" for i in range(1, 6)], "test": ["test_batch.bin"]},
    ),
    "cifar100": Archive(
        SITE + "cifar-100-binary.tar.gz",
        168513733,
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        2,
        100,
        "fine_label_names.txt",
        {"train": ["train.bin"], "test": ["test.bin"]},
    ),
}


class CcgjaxCifar(tfds.core.GeneratorBasedBuilder):
    """Prepared as ccgjax_cifar/<name>, so that it never takes the stock builder's folder."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ARCHIVES]  # noqa: RUF012

    def __init__(self, *, config: str, data_dir: Path) -> None:
        self.archive = ARCHIVES[config]
        # Parquet, because the usual array_record has no build for Windows.
        super().__init__(config=config, data_dir=data_dir, file_format="parquet")

    @property
    def url_infos(self) -> Any:  # type: ignore[override]
        url, size, sha256, *_ = self.archive
        info = UrlInfo(Size(size), sha256, url.rpartition("/")[2])
        return {url: info}

    def _info(self) -> Any:
        features = {
            "image": tfds.features.Tensor(shape=(32, 32, 3), dtype=np.uint8, encoding="bytes"),
            "label": tfds.features.ClassLabel(num_classes=self.archive.num_classes),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            homepage=SITE + "cifar.html",
        )

    def _split_generators(self, dl_manager: Any) -> Any:
        with tarfile.open(dl_manager.download(self.archive.url)) as tar:
            files = {Path(m.name).name: f.read() for m in tar if (f := tar.extractfile(m))}
        features: Any = self.info.features
        features["label"].names = files[self.archive.names_file].decode().split()
        return {
            split: self._generate_examples(b"".join(files[name] for name in names))
            for split, names in self.archive.split_files.items()
        }

    def _generate_examples(self, content: bytes) -> Iterator[Any]:  # type: ignore[override]
        start = self.archive.label_bytes
        for i, record in enumerate(np.frombuffer(content, np.uint8).reshape(-1, start + 3072)):
            image = record[start:].reshape(3, 32, 32).transpose(1, 2, 0)
            yield i, {"image": np.ascontiguousarray(image), "label": int(record[start - 1])}
