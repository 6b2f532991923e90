"""CIFAR by name: at its real size, from a Hugging Face on 127.0.0.1 that can misbehave."""

import hashlib
import http.server
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import prepare_tfds
from PIL import Image

from ccgjax import InputError
from ccgjax.data import cifar, load

# Noise, which PNG cannot shrink, so the files are larger than the real ones.
IMAGES = np.random.default_rng(0).integers(0, 256, (101, 32, 32, 3), np.uint8)
NAMES = {
    "cifar10": ["airplane", *(f"class{i}" for i in range(8)), "truck"],
    "cifar100": ["apple", *(f"class{i:02}" for i in range(97)), "cra", "worm"],
}


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def parquet(name, count, names=None, images=IMAGES, skew=0):
    """Example i has image i and class -i, each modulo their number."""
    names, label = names or NAMES[name], cifar.REPOSITORIES[name].label
    pictures = pa.array(map(png, images)).take(np.arange(count) % len(images))
    columns = {"img": pictures, label: np.maximum(-np.arange(count), skew - count) % len(names)}
    features = {label: {"names": names, "_type": "ClassLabel"}}
    if name == "cifar100":
        columns["coarse_label"], features["coarse_label"] = np.zeros(count, int), {"names": ["all"]}
    table = pa.table(
        columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    pq.write_table(table, file := io.BytesIO(), use_dictionary=False, compression="none")
    return file.getvalue()


def address(name, split):
    source = cifar.REPOSITORIES[name]
    file = f"{source.folder}/{split}-00000-of-00001.parquet"
    return f"/datasets/{source.name}/resolve/{source.revision}/{file}"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves its `files`. Its `faults` befall the next downloads, which `starts` lists."""
    closing = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            if (content := site.files.get(self.path)) is None:
                return self.send_error(404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", self.path.split("/")[5])
            self.end_headers()
            return content, start

        def do_GET(self):
            if found := self.do_HEAD():
                (content, start), fault = found, site.faults.pop(0) if site.faults else None
                site.starts.append(start / len(content))
                self.wfile.write(content[start : len(content) * 3 // 5 if fault else None])
                if fault == "stall":
                    closing.wait(120)

        def log_message(self, *_): ...

    site = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    site.files, site.faults, site.starts = {}, [], []
    threading.Thread(target=site.serve_forever, daemon=True).start()
    use_hub(f"http://127.0.0.1:{site.server_port}", tmp_path, monkeypatch)
    yield site
    closing.set()
    site.shutdown()
    site.server_close()


def use_hub(endpoint, folder, monkeypatch):
    """For this process, which has read the variables already, and for those that it starts."""
    for name, value in [("HF_ENDPOINT", endpoint), ("no_proxy", "127.0.0.1")]:
        monkeypatch.setenv(name, value)
    for name in ("HF_HUB_CACHE", "TFDS_DATA_DIR", "CCGJAX_CACHE_DIR"):
        monkeypatch.setenv(name, str(folder / name))
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", os.environ["HF_HUB_CACHE"])


@pytest.fixture
def small(hub, monkeypatch):
    monkeypatch.setattr(cifar, "_EXAMPLES", {"train": 200, "test": 100})
    hub.files = {address("cifar10", k): parquet("cifar10", n) for k, n in cifar._EXAMPLES.items()}
    return hub


def started(out):
    line = "-m ccgjax run --data cifar100 --method class-means --per-class 1 --eval-every 0 --out"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([sys.executable, *line.split(), out], stderr=subprocess.PIPE, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_the_real_size_after_ctrl_c_and_a_cut_with_two_runs_at_once(hub, tmp_path):
    hub.files = {address("cifar100", k): parquet("cifar100", n) for k, n in cifar._EXAMPLES.items()}
    hub.faults, process = ["stall", "cut"], started(tmp_path / "a")
    while not hub.starts:
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 130

    hub.starts.clear()
    for process in [started(tmp_path / out) for out in "ab"]:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    # The training file was cut past its middle, and its first half did not come again.
    assert len(hub.starts) == 3 and 0.5 < hub.starts[1] <= 0.6

    hub.files.clear()
    data = load("cifar100")
    assert data.classes == (*NAMES["cifar100"][:-2], "crab", "worm")
    for split, count in [(data.train, 50_000), (data.test, 10_000)]:
        np.testing.assert_array_equal(split.y, -np.arange(count) % 100)
        assert all((p.inputs() == IMAGES[p.rows % len(IMAGES)]).all() for p in split.pieces())


def test_cifar10_and_another_image_size(small, capsys):
    data = load("cifar10", image_size=4)
    assert data.train.source.shape == (200, 4, 4, 3) and list(data.classes) == NAMES["cifar10"]
    assert len(small.starts) == 2 and not capsys.readouterr().out


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"count": 90}, r"shape \(90, 32, 32, 3\)"),
        ({"images": IMAGES[:, :28, :28]}, r"shape \(100, 28, 28, 3\)"),
        ({"names": list("abcdefghij")}, "10 classes, from 'a' to 'j'"),
        ({"skew": 5}, "differ in size"),
    ],
)
def test_other_data_is_refused(small, wrong, message):
    small.files[address("cifar10", "test")] = parquet("cifar10", **{"count": 100} | wrong)
    with pytest.raises(InputError, match=f"is not cifar10's test set.*{message}.*CIFAR10_PATH"):
        load("cifar10", image_size=4)


def test_with_no_network_the_error_says_what_to_set(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited to try again"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # and never listens
        use_hub(f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path, monkeypatch)
        with pytest.raises(InputError, match=r"could not download.*CIFAR100_PATH.*HF_ENDPOINT"):
            load("cifar100")


def test_an_archive_that_is_in_the_cache_is_used(small):
    records = [np.append(np.uint8(i % 10), IMAGES[i].transpose(2, 0, 1)) for i in range(20)]
    files = [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"]
    contents = dict.fromkeys(files, np.array(records).tobytes())
    contents["batches.meta.txt"] = "\n".join(NAMES["cifar10"]).encode()
    (folder := Path(os.environ["CCGJAX_CACHE_DIR"], "downloads/cifar10")).mkdir(parents=True)
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as tar:
        for name, content in contents.items():
            (info := tarfile.TarInfo(f"folder/{name}")).size = len(content)
            tar.addfile(info, io.BytesIO(content))
    test = load("cifar10").test
    assert (test.inputs() == IMAGES[:20]).all() and (test.y == np.arange(20) % 10).all()
    assert not small.starts


@pytest.mark.parametrize("name", ["cifar10", "ccgjax_cifar/cifar10"])
def test_a_copy_in_the_folder_of_tfds_is_used_if_whole_and_left_alone_if_short(small, name):
    folder = prepare_tfds(name, IMAGES[:50], 10, "parquet")
    assert len(load("cifar10").train.y) == 50 and not small.starts
    (file,) = folder.glob("*train.parquet*")
    pq.write_table(pq.read_table(file)[:20], file)
    with pytest.warns(UserWarning, match="has 20 of its 50 train examples"):
        assert len(load("cifar10").train.y) == 200
    assert file.exists()


def test_without_tfds_cifar_still_comes_and_another_name_says_why_not(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    assert len(load("cifar10").train.y) == 200
    with pytest.raises(InputError, match=r"not installed. It has no wheels for Python 3\.15"):
        load("fashion_mnist")
