"""Emptying the cache. Its folder may hold other things, so entries are known by their names."""

import contextlib
import re
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from ccgjax.common.files import cache_dir

_DATA = re.compile(r"\.?([0-9a-f]{24})(\.bin|\.bin\.partial|\.lock)?")
_UNZIPPED = re.compile(r".*\.zip|\d+--?\d+--?\d+", re.IGNORECASE)  # an archive, and its stamp
_COMPILED = re.compile(r".+-[0-9a-f]{64}-(cache|atime)|xla_gpu_\w+_cache_(dir|file)")  # by JAX


def clear_cache() -> int:
    """Returns the bytes freed. Downloads stay, and so does what another process is writing."""
    freed = 0
    for path in sorted((cache_dir() / "data").glob("*")):
        if (name := _DATA.fullmatch(path.name)) and (name[2] or _is_unzipped(path)):
            lock = path.with_name(f"{name[1]}.lock")
            with contextlib.suppress(Timeout):
                with FileLock(lock, timeout=0):
                    freed += 0 if path == lock else _delete(path)
                lock.unlink(missing_ok=True)
    programs = (cache_dir() / "compiled").glob("*")
    return freed + sum(_delete(path) for path in programs if _COMPILED.fullmatch(path.name))


def _is_unzipped(path: Path) -> bool:
    inside = list(path.glob("*"))
    return any(map(Path.is_dir, inside)) and all(_UNZIPPED.fullmatch(p.name) for p in inside)


def _delete(path: Path) -> int:
    if path.is_symlink() or not path.exists():
        return 0
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    return size
