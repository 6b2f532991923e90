"""Reading files with clear errors, and writing them so that a crash leaves the old ones whole."""

import contextlib
import errno
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ccgjax.checks import InputError, explained

_CONTROLS = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u202a-\\u202e\\u2066-\\u2069]")
_FORMULA = re.compile(r"\s*[=+@-]|\t")


def file_checksum(path: Path, checksum: int = 0) -> int:
    """Continues a CRC-32 over a file, in pieces, as weights are slow to read whole."""
    with path.open("rb") as file:
        while piece := file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `path` only once it is complete and on disk.

    Writers of one path must take turns. They share the partial file's name, so that a killed
    writer's leftovers do not pile up.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with named_if_full(path), partial.open("wb") as file:
            with contextlib.suppress(OSError):  # a private file stays private
                shutil.copymode(path, partial)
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
    import platformdirs  # imported late, as a checkpoint needs none

    folder = os.environ.get("CCGJAX_CACHE_DIR") or platformdirs.user_cache_dir("ccgjax", False)
    return Path(folder).expanduser()


def writable(folder: Path) -> Path | None:
    """The folder, made if need be, or None if it cannot be written to."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def printable(value: Any, but: str = "") -> str:
    """Writes out the characters that would steer a terminal, or reorder the text around them."""
    return _CONTROLS.sub(lambda found: c if (c := found[0]) in but else ascii(c)[1:-1], str(value))


def inert(value: Any) -> Any:
    """Makes a CSV cell of a value. A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value, but="\t\n")
    return f"'{text}" if _FORMULA.match(text) else text


def from_inert(cell: str) -> str:
    """Takes off the apostrophe that `inert` put on."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell
