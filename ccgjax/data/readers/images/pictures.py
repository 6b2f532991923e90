"""Opening one encoded image, with errors that say which."""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import Image, ImageOps

from ccgjax.checks import InputError
from ccgjax.data import limits

# Pillow would hand some others, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "HEIF")


class Picture(NamedTuple):
    """An encoded image or an opened one, and how to tell a user where it is."""

    file: Path | BinaryIO | Image.Image
    where: str


@contextlib.contextmanager
def opened(picture: Picture) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # ours is below
            with _open(picture.file) as image:
                if image.width * image.height > limits.IMAGE_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"the image {picture.where} has over {limits.IMAGE_PIXELS:,} pixels"
        ) from None
    except Image.UnidentifiedImageError:
        problem = f"it is none of {', '.join(formats())}"
        if "HEIF" not in formats() and picture.where.lower().endswith((".heic", ".heif", ".hif")):
            problem = 'HEIC needs the heic extra, as in pip install ".[heic]" in the clone'
        raise InputError(f"cannot read the image {picture.where}: {problem}") from None
    except (EOFError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read the image {picture.where}: {error}") from None


def _open(file: Path | BinaryIO | Image.Image) -> contextlib.AbstractContextManager[Image.Image]:
    if isinstance(file, Image.Image):  # which is its owner's to close
        file.load()
        return contextlib.nullcontext(file)
    return Image.open(file, formats=formats())


def upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image) or image


@functools.cache
def formats() -> list[str]:
    """Those that can be read here."""
    Image.init()
    with contextlib.suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]
