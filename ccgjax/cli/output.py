"""What commands print. A user's text stays text, in a terminal and in a spreadsheet."""

import csv
import io
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ccgjax.checks import InputError
from ccgjax.common.files import inert, printable, write_text


def say(message: str) -> None:
    print("ccgjax:", printable(" ".join(message.split())), file=sys.stderr)


def show(*lines: object) -> None:
    print(*(printable(line, but="\n") for line in lines), sep="\n")


def csv_writer(keeps: Callable[[str], Any] = lambda cell: False) -> Callable[[Iterable[Any]], None]:
    """Returns a function that prints a row. It leaves alone the cells that `keeps` is true of."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    return lambda row: writer.writerow(
        c if isinstance(c, str) and keeps(c) else inert(c) for c in row
    )


def require_page(path: Path | None) -> None:
    """So that a slip in the order of the arguments cannot overwrite a model or some data."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html takes a name that ends in .html, not {path}")
    if path and not path.absolute().parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")


def write_page(path: Path | None, result: Any) -> None:
    if path:
        write_text(path, result.html())
        say(f"wrote {path}")
