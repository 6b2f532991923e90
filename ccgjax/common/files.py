"""Reading files with clear errors, and writing them so that a crash leaves the old ones whole."""

import bz2
import codecs
import contextlib
import errno
import functools
import gzip
import json
import lzma
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from ccgjax.checks import InputError, explained

_UNPACKERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `path` only once it is complete and on disk.

    Writers of one path must take turns. They share the partial file's name, so that a killed
    writer's leftovers do not pile up.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # these name no file
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_text(path: Path) -> str:
    """A file that a person saved, with its line ends made alike."""
    return "".join(text_lines(path))


def text_lines(path: Path) -> Iterator[str]:
    """The lines of a file in UTF-8 or UTF-16, or failing those, Windows-1252. It may be packed."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    opener: Any = _UNPACKERS.get(path.suffix.lower(), open)
    try:
        status = path.stat()
        encoding = _encoding(opener, path.resolve(), (status.st_size, status.st_mtime_ns))
        with opener(path, "rt", encoding=encoding) as file:
            for line in file:
                if "\0" in line:
                    raise UnicodeError
                yield line
    except UnicodeError:
        raise InputError(f"{path} is not text; save it as UTF-8") from None
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


@functools.lru_cache(maxsize=8)
def _encoding(opener: Any, path: Path, stamp: Any) -> str:
    with opener(path, "rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
    try:
        with opener(path, "rt", encoding="utf-8") as file:
            while "\0" not in (text := file.read(2**20)) and text:
                pass
    except UnicodeError:
        return "cp1252"
    return "utf-8-sig"


def read_json(path: Path, *required: str) -> dict[str, Any]:
    """One of our own files, which has the required keys."""
    with damaged(path):
        stored = json.loads(path.read_bytes())
        return stored | {key: stored[key] for key in required}


def damaged(path: Path) -> contextlib.AbstractContextManager[None]:
    """Blames the file for any surprise in its contents."""
    return explained(f"{path} is damaged", AttributeError, LookupError, TypeError, ValueError)


def require_format(path: Path, found: Any, newest: int) -> None:
    """Refuses a file that a later ccgjax wrote."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(
            f"{path} has format {found!r}, but this ccgjax reads up to format {newest}; upgrade it"
        )


def cache_dir() -> Path:
    """Where decoded data and compiled programs are kept. It is safe to delete."""
    folder = os.environ.get("CCGJAX_CACHE_DIR") or platformdirs.user_cache_dir("ccgjax", False)
    return Path(folder).expanduser()


def inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value
