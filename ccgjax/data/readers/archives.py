"""Zip archives, unpacked into the cache."""

import contextlib
import hashlib
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from ccgjax.checks import InputError, explained
from ccgjax.data import limits
from ccgjax.data.cache import data_cache
from ccgjax.data.readers.files import is_image, visible, without_sidecars


def unzipped(path: Path) -> Path:
    """The archive's one file, or its innermost folder that holds all of it. It is unpacked once."""
    folder = data_cache() / hashlib.sha256(bytes(path.resolve())).hexdigest()[:24]
    status = path.stat()
    done = folder / f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    with FileLock(folder.with_suffix(".lock")):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            _unpack(path, folder / path.name)
            done.touch()
        folder.touch()  # so that trimming the cache spares what is in use
    return _innermost(path, folder / path.name)


@contextlib.contextmanager
def unzipped_briefly(path: Path) -> Iterator[tuple[Path, Path]]:
    """The folder that stands for the archive, and what `unzipped` gives. Both are then deleted."""
    # Named as the others are, so that clearing the cache finds what a killed process leaves.
    folder = data_cache() / secrets.token_hex(12)
    try:
        _unpack(path, top := folder / path.name)
        yield top, _innermost(path, top)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _unpack(path: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    with explained(f"cannot read {path}"), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.require_room(str(path), [size], "uint8", folder)
        archive.extractall(folder)


def _innermost(path: Path, found: Path) -> Path:
    while found.is_dir() and len(inside := visible(found)) == 1:
        files = without_sidecars(visible(inside[0])) if inside[0].is_dir() else []
        if files and all(map(is_image, files)):  # a lone class, which its folder names
            break
        found = inside[0]
    if found.is_dir() and not visible(found):
        raise InputError(f"{path} is empty")
    return found
