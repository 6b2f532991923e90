"""Reading files with clear errors, and writing them so that a crash leaves the old ones whole."""

import bz2
import codecs
import contextlib
import errno
import gzip
import io
import json
import lzma
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import charset_normalizer
import platformdirs

from ccgjax.checks import InputError, explained

_HEAD_BYTES = 2**22
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `path` only once it is complete and on disk.

    Writers of one path must take turns. They share the partial file's name, so that a killed
    writer's leftovers do not pile up.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with named_if_full(path), partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def named_if_full(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # these name no file
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_text(path: Path) -> str:
    """A file that a person saved, with its line ends made alike."""
    with open_text(path) as file:
        return file.read()


@contextlib.contextmanager
def open_unpacked(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    faults = EOFError, OSError, lzma.LZMAError, zlib.error
    with (
        explained(f"cannot read {path}", *faults),
        _UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file,
    ):
        yield file


def encoding_of(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, going by its first lines."""
    with open_unpacked(path) as file:
        head = file.read(_HEAD_BYTES)
    head = head.rpartition(b"\n")[0] if len(head) == _HEAD_BYTES else head
    found = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    # Windows-1252 would also take a file that is partly UTF-8, and garble that part.
    if found is None or (found.encoding == "cp1252" and not head.decode(errors="ignore").isascii()):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252; name its --encoding"
        )
    return found.encoding


class _Text(io.TextIOWrapper):
    def read(self, size: int | None = -1) -> str:
        if "\0" in (text := super().read(size)):  # pandas would end a cell there, in silence
            raise UnicodeError("it has zero bytes")
        return text


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    with explained("unknown --encoding", LookupError):
        name = codecs.lookup(encoding or encoding_of(path)).name
    problem = f"{path} is not text in {name}; name its --encoding"
    with open_unpacked(path) as file, explained(problem, UnicodeError):
        yield _Text(file, "utf-8-sig" if name == "utf-8" else name)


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


def writable(folder: Path) -> Path | None:
    """The folder, made if need be, or None if it cannot be written to."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value
