"""Emptying and trimming the cache. Its folder may hold other things, so entries go by name."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from ccgjax.checks import explained
from ccgjax.common.files import cache_dir

_USUAL_GIGABYTES = 20
_DATA = re.compile(r"\.?([0-9a-f]{24})(\.bin|\.bin\.partial|\.lock)?")
_UNZIPPED = re.compile(r".*\.zip|\d+--?\d+--?\d+", re.IGNORECASE)  # an archive, and its stamp
_COMPILED = re.compile(r".+-[0-9a-f]{64}-(cache|atime)|xla_gpu_\w+_cache_(dir|file)")  # by JAX


def clear_cache() -> int:
    """Returns the bytes freed. Downloads stay, and so does what another process is writing."""
    freed = sum(map(_delete_unless_in_use, _data_entries()))
    programs = (cache_dir() / "compiled").glob("*")
    return freed + sum(_delete(path) for path in programs if _COMPILED.fullmatch(path.name))


def trim_cache(newest: Path) -> None:
    """Deletes the data that was used longest ago, until the rest fits or only `newest` is left."""
    with explained("CCGJAX_CACHE_GB must be a number", ValueError):
        limit = 1e9 * float(os.environ.get("CCGJAX_CACHE_GB") or _USUAL_GIGABYTES)
    with contextlib.suppress(FileNotFoundError):  # another process is trimming it too
        entries = sorted(_data_entries(), key=lambda path: path.stat().st_mtime)
        excess = sum(map(_size, entries)) - limit
        for path in entries:
            if excess > 0 and path != newest and path.suffix != ".lock":
                excess -= _delete_unless_in_use(path)


def _data_entries() -> list[Path]:
    found = ((path, _DATA.fullmatch(path.name)) for path in (cache_dir() / "data").glob("*"))
    return sorted(path for path, name in found if name and (name[2] or _is_unzipped(path)))


def _delete_unless_in_use(path: Path) -> int:
    lock = path.with_name(f"{path.name.lstrip('.').partition('.')[0]}.lock")
    with contextlib.suppress(Timeout, PermissionError):  # Windows keeps a file that is open
        with FileLock(lock, timeout=0):
            freed = 0 if path == lock else _delete(path)
        lock.unlink(missing_ok=True)
        return freed
    return 0


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _is_unzipped(path: Path) -> bool:
    inside = list(path.glob("*"))
    return any(map(Path.is_dir, inside)) and all(_UNZIPPED.fullmatch(p.name) for p in inside)


def _delete(path: Path) -> int:
    if path.is_symlink() or not path.exists():
        return 0
    size = _size(path)
    (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    return size
