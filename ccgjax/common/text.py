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

import chardet

from ccgjax.checks import InputError, explained

_HEAD_BYTES = 2**22
# A table has few words to judge by, so with every code page on offer an é is often misread.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be cp1252 cp1251 cp932 cp949 gb18030"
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
    """Going by its first lines."""
    with open_unpacked(path) as file:
        head = file.read(_HEAD_BYTES)
    found = chardet.detect(head, max_bytes=_HEAD_BYTES, include_encodings=_ENCODINGS.split())
    if found["encoding"] is None:
        raise InputError(f"{path} is not text; if it is, name its --encoding")
    return found["encoding"].replace("ascii", "utf-8")  # which later lines may need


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
