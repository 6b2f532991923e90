"""TFDS builders for CIFAR that need no TensorFlow, as the stock ones do."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.checksums import UrlInfo
from tensorflow_datasets.core.units import Size

from ccgjax.data import cifar_files

SITE = "https://www.cs.toronto.edu/~kriz/"


class Archive(NamedTuple):
    """One of the binary archives."""

    url: str
    size: int
    sha256: str
    num_classes: int


ARCHIVES = {
    "cifar10": Archive(
        SITE + "cifar-10-binary.tar.gz",
        170052171,
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        10,
    ),
    "cifar100": Archive(
        SITE + "cifar-100-binary.tar.gz",
        168513733,
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        100,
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
        path = Path(dl_manager.download(self.archive.url))
        files, features, generators = cifar_files.contents(path), self.info.features, {}
        for split in ("train", "test"):
            features["label"].names, parts = cifar_files.parse(path, files, split)  # type: ignore[index]
            generators[split] = self._generate_examples(parts)
        return generators

    def _generate_examples(self, parts: list[Any]) -> Iterator[Any]:  # type: ignore[override]
        pairs = (pair for images, labels in parts for pair in zip(images, labels, strict=True))
        for i, (image, label) in enumerate(pairs):
            yield i, {"image": np.ascontiguousarray(image), "label": int(label)}
