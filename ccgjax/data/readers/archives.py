"""Zip archives, unpacked once into the cache."""

import hashlib
import shutil
import zipfile
from pathlib import Path

from filelock import FileLock

from ccgjax.checks import InputError, explained
from ccgjax.data import limits
from ccgjax.data.cache import data_cache
from ccgjax.data.readers.files import visible


def unzipped(path: Path) -> Path:
    """The archive's one file, or its innermost folder that holds all of it."""
    folder = data_cache() / hashlib.sha256(bytes(path.resolve())).hexdigest()[:24]
    status = path.stat()
    done = folder / f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    with FileLock(folder.with_suffix(".lock")):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            (folder / path.name).mkdir(parents=True)
            with explained(f"cannot read {path}"), zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
                limits.require_room(str(path), [size], "uint8", folder)
                archive.extractall(folder / path.name)
            done.touch()
    found = folder / path.name
    while found.is_dir() and len(inside := visible(found)) == 1:
        found = inside[0]
    if found.is_dir() and not visible(found):
        raise InputError(f"{path} is empty")
    return found
