"""Downloading CIFAR: archives of the real size, from a server on 127.0.0.1 that can misbehave."""

import hashlib
import http.server
import io
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow_datasets as tfds

from ccgjax import InputError
from ccgjax.data import download, load

LAYOUTS = {
    "cifar10": (
        "batches.meta.txt",
        {**{f"data_batch_{i}.bin": 10_000 for i in range(1, 6)}, "test_batch.bin": 10_000},
    ),
    "cifar100": ("fine_label_names.txt", {"train.bin": 50_000, "test.bin": 10_000}),
}
PIXELS = np.random.default_rng(0).integers(0, 256, (60_000 + 31, 32, 3), np.uint8)


def image(number):
    return PIXELS[number : number + 32]


def archive(name):
    """Example i is `image(i)`, and has the label i modulo the number of classes."""
    classes, (names, sizes), start = int(name[5:]), LAYOUTS[name], 0
    files = {names: "".join(f"class{i}\n" for i in range(classes)).encode() + b"\n"}
    for file, size in sizes.items():
        numbers, start = np.arange(start, start + size), start + size
        planes = np.array([image(i).transpose(2, 0, 1).ravel() for i in numbers])
        coarse = [np.full(size, 7, np.uint8)] * (name == "cifar100")
        files[file] = np.column_stack([*coarse, np.uint8(numbers % classes), planes]).tobytes()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as tar:
        for file, content in files.items():
            info = tarfile.TarInfo(f"folder/{file}")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture(scope="module")
def archives():
    return {download.ARCHIVES[name].file: archive(name) for name in LAYOUTS}


@pytest.fixture
def server(archives, tmp_path, monkeypatch):
    """Its `faults` befall the next requests, and `requests` counts them all."""
    closing = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content, fault = archives[self.path[1:]], site.faults.pop(0) if site.faults else None
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            site.requests += 1
            self.wfile.write(content[: 2**22] if fault else content)
            if fault == "stall":
                closing.wait(120)

        def log_message(self, *_): ...

    site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    site.faults, site.requests = [], 0
    threading.Thread(target=site.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "SITE", f"http://127.0.0.1:{site.server_port}/")
    for name, (file, _) in list(download.ARCHIVES.items()):
        local = download.Archive(file, hashlib.sha256(archives[file]).hexdigest())
        monkeypatch.setitem(download.ARCHIVES, name, local)
    yield site
    closing.set()
    site.shutdown()
    site.server_close()
    shutil.rmtree(tmp_path)


def assert_whole(data):
    assert (len(data.train.y), len(data.test.y)) == (50_000, 10_000)
    assert data.classes == tuple(f"class{i}" for i in range(len(data.classes)))
    y = np.r_[data.train.y, data.test.y]
    np.testing.assert_array_equal(y, np.arange(60_000) % len(data.classes))
    inputs = (x for split in (data.train, data.test) for p in split.pieces() for x in p.inputs())
    assert all(np.array_equal(x, image(i)) for i, x in zip(range(60_000), inputs, strict=True))


def in_new_process(out):
    """A run that must import neither TFDS nor TensorFlow."""
    code = f"""
import sys
from ccgjax import cli
from ccgjax.data import download
from ccgjax.data.download import Archive
download.SITE = {download.SITE!r}
download.ARCHIVES.update({download.ARCHIVES!r})
status = cli.main("run --data cifar100 --method class-means --per-class 1 --eval-every 0".split()
                  + ["--out", {str(out)!r}])
sys.exit(status + ("tensorflow_datasets" in sys.modules))
"""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("name", LAYOUTS)
def test_it_arrives_whole_and_once(name, server, capsys):
    assert_whole(load(name))
    assert len(load(name).classes) == int(name[5:])
    assert server.requests == 1 and not capsys.readouterr().out


def test_a_cut_and_a_stalled_connection_are_tried_again(server, monkeypatch):
    monkeypatch.setattr(download, "SILENT_SECONDS", 2)
    server.faults = ["cut", "stall"]
    assert load("cifar10", image_size=4).train.source.shape == (50_000, 4, 4, 3)
    assert server.requests == 3


def test_a_wrong_checksum_is_refused(server, monkeypatch, tmp_path):
    monkeypatch.setattr(download, "RETRIES", 0)
    download.ARCHIVES["cifar10"] = download.ARCHIVES["cifar10"]._replace(sha256="0" * 64)
    with pytest.raises(InputError, match=r"could not download.*put it in.*SHA256"):
        load("cifar10")
    assert [f.name for f in tmp_path.rglob("*") if f.is_file() and f.name != ".lock"] == []


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_ctrl_c_and_a_kill_then_two_runs_at_once(server, tmp_path):
    server.faults = ["stall", "stall"]
    for count, (sent, status) in enumerate([(signal.SIGINT, 130), (signal.SIGKILL, -9)], 1):
        process = in_new_process(tmp_path / "a")
        while server.requests < count:
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate(timeout=20)[1]
        assert process.returncode == status

    for process in [in_new_process(tmp_path / out) for out in "ab"]:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    kept = [f.name for f in tmp_path.glob("cache/downloads/*/[!.]*")]
    assert server.requests == 3 and kept == ["cifar-100-binary.tar.gz"]


class CcgjaxCifar(tfds.core.GeneratorBasedBuilder):
    """Leaves a folder like that of ccgjax 0.1."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="cifar10"),)

    def _info(self):
        features = {
            "image": tfds.features.Tensor(shape=(32, 32, 3), dtype=np.uint8, encoding="bytes"),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples() for split in ("train", "test")}

    def _generate_examples(self):
        return ((i, {"image": image(i), "label": i % 10}) for i in range(50))


def test_a_folder_of_the_first_release_is_used_if_whole_and_replaced_if_short(server, tmp_path):
    builder = CcgjaxCifar(data_dir=tmp_path / "tfds", file_format="parquet")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    assert len(load("cifar10").train.y) == 50 and server.requests == 0

    (file,) = Path(builder.data_dir).glob("*train.parquet*")
    pq.write_table(pq.read_table(file)[:20], file)
    with pytest.warns(UserWarning, match="has 20 of its 50 train examples"):
        assert_whole(load("cifar10"))
    assert not Path(builder.data_dir).exists()


@pytest.mark.parametrize("name", LAYOUTS)
def test_our_addresses_and_checksums_are_those_of_tfds(name):
    listed = Path(tfds.__file__).parent / "url_checksums" / f"{name}.txt"
    (file, ours), (address, _, theirs) = download.ARCHIVES[name], listed.read_text().split()[:3]
    assert (download.SITE + file, ours) == (address, theirs)
