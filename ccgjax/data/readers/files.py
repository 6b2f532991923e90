"""The files in a folder, less those that operating systems and cameras leave there."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ccgjax.checks import InputError

_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir"}
_SIDECARS = {".aae", ".xmp", ".thm", ".pp3", ".dop"}
_IMAGES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif", ".tif"),
    *(".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".avif", ".jp2", ".j2k", ".jpx", ".jpf"),
    *(".heic", ".heif", ".hif"),
}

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


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _IMAGES


def images_under(folder: Path) -> list[Path]:
    return list(filter(is_image, files_under(folder)))


def without_sidecars(files: Iterable[Path]) -> list[Path]:
    """Less those that describe an image, as 1.AAE, 1.MOV and 1.jpg.json do beside 1.jpg."""
    files = list(files)
    images = {(f.parent, name) for f in files if is_image(f) for name in (f.stem, f.name)}

    def is_sidecar(file: Path) -> bool:
        owners = {(file.parent, name) for name in (file.stem, Path(file.stem).stem)}
        described = file.suffix and not images.isdisjoint(owners)
        return bool(described) or file.suffix.lower() in _SIDECARS

    return [file for file in files if is_image(file) or not is_sidecar(file)]


def is_metadata(file: Path) -> bool:
    """Whether it labels the images beside it, as Hugging Face's and Roboflow's tables do."""
    return file.name.lower() in ("metadata.csv", "metadata.jsonl", "_classes.csv")
