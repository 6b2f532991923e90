"""The files in a folder, less those that operating systems leave there."""

from collections.abc import Iterator
from pathlib import Path

from ccgjax.checks import InputError

_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir"}

#: (file, label) for each image
Listing = list[tuple[Path, str]]


def visible(folder: Path) -> list[Path]:
    found = sorted(folder.iterdir())
    return [f for f in found if not f.name.startswith(".") and f.name.lower() not in _CLUTTER]


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in above:
        raise InputError(f"{folder} is a link to a folder that holds it")
    for path in visible(folder):
        if not path.exists():
            raise InputError(f"{path} is a link that leads nowhere")
        yield from files_under(path, (*above, folder.resolve())) if path.is_dir() else [path]
