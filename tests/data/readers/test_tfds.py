"""Reading TFDS sets, all of them made here."""

import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ccgjax import InputError
from ccgjax.data import load
from ccgjax.data.readers.benchmarks import tfds as finder

tfds = pytest.importorskip("tensorflow_datasets")

REAL = Path(os.environ.get("TFDS_DATA_DIR", "unset"))


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(finder, "_installed", lambda *modules: "tensorflow" not in modules)
    return tmp_path / "tfds"


class Swatches(tfds.core.GeneratorBasedBuilder):
    """Images of mixed sizes under unusual keys, with a test split whose labels are withheld."""

    VERSION = tfds.core.Version("1.2.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="plain"),)

    def _info(self):
        features = {
            "photo": tfds.features.Image(),
            "kind": tfds.features.ClassLabel(names=["b", "a"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("photo", "kind"),
        )

    def _split_generators(self, dl_manager):
        sizes = {"train": 6, "test": 3, "validation": 2}
        return {split: self._generate_examples(split, size) for split, size in sizes.items()}

    def _generate_examples(self, split, size):
        for i in range(size):
            photo = Image.new("RGB", (10 + i, 20), (100 * (i % 2), 5, 6))
            yield i, {"photo": photo, "kind": -1 if split == "test" else i % 2}


@pytest.fixture
def swatches(data_dir):
    builder = Swatches(data_dir=data_dir, file_format="parquet")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return Path(builder.data_dir)


@pytest.mark.parametrize("name", ["swatches", "swatches/plain", "swatches/plain:1.2.0"])
def test_any_prepared_set_loads_by_name(swatches, name):
    data = load(name, image_size=12)
    assert data.classes == ("b", "a") and (len(data.train.y), len(data.test.y)) == (6, 2)
    np.testing.assert_array_equal(data.train.inputs()[:, 3, 3, 0], 100 * data.train.y)
    assert data.train.source.shape == (6, 12, 12, 3) and load(name).train.source.shape[1] == 64


@pytest.mark.parametrize("pattern", ["*train.parquet*", "dataset_info.json"])
def test_a_file_cut_short_is_named(swatches, pattern):
    load("swatches")  # a cached copy must not hide the damage
    (file,) = swatches.glob(pattern)
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match=file.name):
        load("swatches")


def test_a_set_with_fewer_rows_than_its_metadata_is_refused(swatches):
    (file,) = swatches.glob("*train.parquet*")
    pq.write_table(pq.read_table(file)[:4], file)
    with pytest.raises(InputError, match="has 4 of its 6 train examples"):
        load("swatches")


def test_a_damaged_cache_is_rebuilt(swatches, tmp_path, monkeypatch):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    load("swatches")
    cached = max(tmp_path.glob("cache/data/*.bin"), key=lambda file: file.stat().st_size)
    whole = cached.read_bytes()
    cached.unlink()
    cached.write_bytes(whole[:500])
    assert len(load("swatches").train.y) == 6 and cached.read_bytes() == whole


def test_other_sets_say_how_to_install_tensorflow(swatches):
    with pytest.raises(InputError, match="python -m pip install tensorflow"):
        load("mnist")
    info = swatches / "dataset_info.json"
    info.write_text(info.read_text().replace('"parquet"', '"tfrecord"'))
    with pytest.raises(InputError, match=r"TFRecord format.*pip install tensorflow"):
        load("swatches")


def test_a_mistyped_name():
    with pytest.raises(InputError, match="did you mean 'cifar100'"):
        load("cifr100")


@pytest.mark.skipif(not (REAL / "cifar10").is_dir(), reason="TFDS_DATA_DIR holds no cifar10")
def test_the_real_cifar10(monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(REAL))
    data = load("cifar10")
    assert data.classes[0] == "airplane" and np.bincount(data.test.y).tolist() == [1000] * 10
    assert data.test.inputs().mean((0, 1, 2)) == pytest.approx([126, 124, 115], abs=1)
