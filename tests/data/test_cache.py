"""What stays in the cache, and emptying it."""

import shutil
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import save_photos
from PIL import Image

from ccgjax import InputError, cli
from ccgjax.data import load
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.clearing import clear_cache
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.readers.images import decoding
from ccgjax.data.readers.options import Pixels

PHOTOS = InputForm((16, 16, 3), "uint8", None, Pixels(whole=True))


@pytest.fixture(autouse=True)
def cache(workplace, tmp_path, monkeypatch):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    save_photos("photos", ["red", "blue"], 5)
    shutil.make_archive("photos", "zip", "photos")


def contents():
    return {path.as_posix() for path in Path("cache").glob("*/**/*")}


def inputs(source, form=PHOTOS):
    names, x, _ = read_inputs(source, form)
    return list(names), x


@pytest.mark.parametrize("source", ["photos", "photos.zip", "photos/red/0.png"])
def test_predicted_photos_leave_nothing(source):
    Path("photos/red/0.AAE").touch()
    names, x = inputs(source)
    assert not contents()
    assert all(name.startswith(source) for name in names)
    assert x[[len(x) - 1]].mean((0, 1, 2)).argmax() == 0


def test_predicted_tables_and_arrays_leave_nothing():
    Path("rows").mkdir()
    Path("rows/t.csv").write_text("size,kind\n" + "1.5,a\n4,b\n2,a\n7,b\n" * 5)
    form, before = load("rows/t.csv").form, contents()
    np.savez("a.npz", x=np.tile([[1.5], [4]], (5, 1)))
    for source in ("rows/t.csv", "a.npz", shutil.make_archive("rows", "zip", "rows")):
        assert inputs(source, form)[1][[0, 1]].tolist() == [[1.5], [4]]
    assert before and contents() == before


@pytest.mark.parametrize("source", ["photos", "photos.zip"])
@pytest.mark.parametrize("error", [InputError, KeyboardInterrupt])
def test_nothing_stays_after_an_error(source, error, monkeypatch):
    def read_image(picture, *options, read=decoding.read_image):
        if "red" in Path(picture.where).parts:
            raise error
        return read(picture, *options)

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(decoding, "read_image", read_image)
        inputs(source)
    assert not contents()
    load("photos/")
    assert contents()


def test_predicted_photos_need_not_fit_in_memory():
    for number in range(100):
        Image.new("RGB", (8, 8)).save(f"photos/{number}.png")
    tracemalloc.start()
    _, x = inputs("photos", PHOTOS._replace(shape=(512, 512, 3)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.prod(x.shape) / 5


def test_clearing_deletes_only_what_can_be_made_again(capsys):
    def make(*names):
        for path in (Path("cache", name) for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(bytes(1000))

    make("thesis.txt", "downloads/cifar10/a.tar.gz", "compiled/mine.so", "data/mine.bin")
    make(f"data/{'a' * 24}/mine.txt", f"data/{'b' * 24}")
    others = contents()
    load("photos.zip")
    make(f"compiled/jit_step-{'0' * 64}-cache", f"data/.{'c' * 24}.bin.partial")
    size = sum(Path(path).stat().st_size for path in contents() - others if Path(path).is_file())
    assert cli.main(["clear-cache"]) == 0
    assert f"Freed {size / 1000:.1f}kB in" in capsys.readouterr().out
    assert contents() == others and Path("cache/thesis.txt").exists()
    assert clear_cache() == 0


def test_clearing_spares_an_entry_that_is_being_written():
    assert clear_cache() == 0 and not Path("cache").exists()
    load("photos/")
    (entry,) = Path("cache/data").glob("*.bin")
    with FileLock(entry.with_suffix(".lock")):
        assert clear_cache() == 0 and entry.exists()


def test_the_cache_keeps_to_its_size_by_dropping_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CCGJAX_CACHE_GB", "0.001")
    decoded = []

    def read(key):
        def decode():
            decoded.append(key)
            return Decoding((100,), np.float32, 1000, [np.full((1000, 100), key)], {})

        time.sleep(0.02)  # for the files' times to differ
        return cached("rows", key, [], decode)[0]

    first, second, *_ = map(read, [1, 2, 1, 3, 1, 2])
    assert decoded == [1, 2, 3, 2] and len(list(tmp_path.glob("data/*.bin"))) == 2
    assert (first[[0]][0, 0], second[[0]][0, 0]) == (1, 2)
