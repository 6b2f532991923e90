"""The file formats of tables. Each module here is one, and has a `FORMAT` that describes it."""

import functools
import importlib
import pkgutil
from pathlib import Path

from ccgjax.data.readers.tables.cells import TableFormat

_DEFAULT = "delimited"


@functools.cache
def formats() -> dict[str, TableFormat]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").FORMAT for name in names}


def declared_format(path: Path) -> TableFormat | None:
    """Returns the format that a file's name declares. In "rows.csv.gz", that is CSV."""
    by_suffix = {suffix: each for each in formats().values() for suffix in each.suffixes}
    suffixes = [suffix.lower() for suffix in reversed(path.suffixes)]
    return next((by_suffix[suffix] for suffix in suffixes if suffix in by_suffix), None)


def format_of(path: Path) -> TableFormat:
    """Returns a file's format, which is delimited text unless its name declares another."""
    return declared_format(path) or formats()[_DEFAULT]
