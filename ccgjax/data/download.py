"""Downloading CIFAR-10 and CIFAR-100 from their authors."""

from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ccgjax.checks import explained
from ccgjax.common.files import cache_dir
from ccgjax.data.dataset import Dataset, Split
from ccgjax.data.forms import Reading
from ccgjax.data.readers.cifar import read_cifar

SITE = "https://www.cs.toronto.edu/~kriz/"
SILENT_SECONDS = 30
RETRIES = 4


class Archive(NamedTuple):
    file: str
    sha256: str


ARCHIVES = {
    "cifar10": Archive(
        "cifar-10-binary.tar.gz", "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    ),
    "cifar100": Archive(
        "cifar-100-binary.tar.gz",
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
}


def load_cifar(name: str, reading: Reading) -> Dataset:
    parts = read_cifar(download(name), reading)
    train, test = (Split.whole(parts[split].x, parts[split].y) for split in ("train", "test"))
    return Dataset(train, test, tuple(parts["train"].classes))


def download(name: str) -> Path:
    """The archive, with its checksum verified. Processes that start together take turns."""
    import pooch  # imported late, as it is slow

    (file, sha256), folder = ARCHIVES[name], cache_dir() / "downloads" / name
    folder.mkdir(parents=True, exist_ok=True)
    store = pooch.create(folder, SITE, registry={file: sha256}, retry_if_failed=RETRIES)
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=SILENT_SECONDS)
    with FileLock(folder / ".lock"):
        for left_by_a_kill in folder.glob("tmp*"):
            left_by_a_kill.unlink()
        with explained(f"could not download {SITE}{file} (if you have it, put it in {folder})"):
            return Path(store.fetch(file, downloader=downloader))  # type: ignore[arg-type]
