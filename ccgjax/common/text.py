"""Reading text files as people save them."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

from ccgjax.checks import InputError, explained

_HEAD_BYTES = 2**22
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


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
