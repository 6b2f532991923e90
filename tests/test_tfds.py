"""Reading and preparing TFDS sets, all of them made here and served from 127.0.0.1."""

import functools
import hashlib
import http.server
import io
import os
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from ccgjax import InputError
from ccgjax.data import cifar, cifar_files, decode, load
from ccgjax.data import tfds as finder

REAL = Path(os.environ.get("TFDS_DATA_DIR", "unset"))


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(finder, "_has_tensorflow", lambda: False)
    return tmp_path / "tfds"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves a small archive in a CIFAR's layout, and returns its images and labels by split."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(name, **changes):
        archive, rng, truth = cifar.ARCHIVES[name], np.random.default_rng(0), {}
        edition = cifar_files.EDITIONS[name == "cifar100"]
        names = "".join(f"class{i}\n" for i in range(archive.num_classes)) + "\n"
        files = {edition.names: names.encode()}
        for split in ("train", "test"):
            for part in getattr(edition, split):
                images = rng.integers(0, 256, (4, 32, 32, 3), np.uint8)
                labels = rng.integers(0, archive.num_classes, (4, edition.label_bytes), np.uint8)
                planes = [images[..., colour].reshape(4, -1) for colour in range(3)]
                files[part] = np.hstack([labels, *planes]).tobytes()
                truth.setdefault(split, set()).update(as_set(images, labels[:, -1]))
        path = tmp_path / f"{name}.tar.gz"
        with tarfile.open(path, "w:gz") as tar:
            for part, content in files.items():
                info = tarfile.TarInfo(f"folder/{part}")
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
        local = {
            "url": f"http://127.0.0.1:{server.server_port}/{path.name}",
            "size": path.stat().st_size,
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        }
        monkeypatch.setitem(cifar.ARCHIVES, name, archive._replace(**local | changes))
        return truth

    yield publish
    server.shutdown()
    server.server_close()


def as_set(images, labels):
    return {(image.tobytes(), int(label)) for image, label in zip(images, labels, strict=True)}


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_downloads_without_tensorflow(name, serve, tmp_path, monkeypatch, capsys):
    truth, data = serve(name), load(name)
    assert as_set(data.train.inputs(), data.train.y) == truth["train"]
    assert as_set(data.test.inputs(), data.test.y) == truth["test"]
    assert data.classes[:2] == ("class0", "class1")
    assert "tensorflow" not in sys.modules and not capsys.readouterr().out

    monkeypatch.setattr(finder, "_prepare", None)  # the second load neither downloads nor decodes
    monkeypatch.setattr(decode, "_examples", None)
    assert load(name).fingerprint() == data.fingerprint()


def test_a_wrong_checksum_is_refused(serve, data_dir):
    serve("cifar10", sha256="0" * 64)
    with pytest.raises(InputError, match=r"(?s)could not download cifar10.*checksum"):
        load("cifar10")
    assert not list(data_dir.rglob("dataset_info.json"))


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_our_checksums_are_those_of_tfds(name):
    listed = Path(tfds.__file__).parent / "url_checksums" / f"{name}.txt"
    assert listed.read_text().split()[:3] == [str(v) for v in cifar.ARCHIVES[name][:3]]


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


def test_a_damaged_cache_is_rebuilt(swatches, tmp_path, monkeypatch):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    load("swatches")
    cached = max(tmp_path.glob("cache/data/*.bin"), key=lambda file: file.stat().st_size)
    whole = cached.read_bytes()
    cached.unlink()
    cached.write_bytes(whole[:500])
    assert len(load("swatches").train.y) == 6 and cached.read_bytes() == whole


def test_other_sets_say_how_to_install_tensorflow(swatches):
    with pytest.raises(InputError, match="python -m pip install tensorflow importlib_resources"):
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
