"""Images: from files or arrays to pixels of a set shape."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ccgjax.checks import InputError
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.forms import Reading
from ccgjax.data.lazy import Lazy

_LARGEST_KEPT = 128
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# Pillow would hand some others, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")


class Picture(NamedTuple):
    """An encoded image, and how to tell a user where it is."""

    file: Path | BinaryIO
    where: str


def read_files(key: Any, files: Sequence[Path], reading: Reading) -> Lazy:
    """Image files, decoded once. `key` names the collection in the cache."""

    def pictures() -> Iterator[Picture]:
        return (Picture(file, str(file)) for file in files)

    about = key, choices(reading)
    return cached("images", about, files, lambda: decoding(pictures, len(files), reading))[0]


def choices(reading: Reading) -> Any:
    """The options that decide the pixels."""
    return reading.image_size, reading.mixed_size, reading.like


def decoding(pictures: Callable[[], Iterable[Picture]], length: int, reading: Reading) -> Decoding:
    shape = wanted_shape(reading) or (*_common_size(pictures(), reading.mixed_size), 3)
    blocks = (fit(read_image(picture), shape)[None] for picture in pictures())
    return Decoding(shape, np.uint8, length, blocks, {})


def wanted_shape(reading: Reading) -> tuple[int, ...] | None:
    if like := reading.like:
        if like.dtype != "uint8" or like.shape[2:] not in [(), *zip(_MODES)] or len(like.shape) < 2:
            wanted = "the rows of a table" if like.schema else like
            raise InputError(f"these are images, but the inputs must be {wanted}")
        return like.shape
    return (reading.image_size, reading.image_size, 3) if reading.image_size else None


def fitted_shape(stored: tuple[Any, ...], reading: Reading) -> tuple[int, ...]:
    """The shape to give images that are stored in this one, in which None is a side that varies."""
    if reading.like:
        return wanted_shape(reading) or stored
    side = reading.image_size or (reading.mixed_size if None in stored else None)
    return (side, side, stored[2] or 3) if side else stored


def fit(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Crops the middle to the shape's proportions, and resizes it."""
    if pixels.shape == shape:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    height, width, channels = [*shape, 1][:3]
    return np.asarray(ImageOps.fit(image.convert(_MODES[channels]), (width, height))).reshape(shape)


def read_image(picture: Picture) -> np.ndarray:
    """RGB pixels as a viewer shows them: upright, and on white where they are transparent."""
    with _opened(picture) as stored:
        image = ImageOps.exif_transpose(stored) or stored
        if image.mode[0] in "IF":  # 16 bits or floats, which converting would clip and not scale
            values, white = np.asarray(image), 1 if image.mode == "F" else 65535
            if not (values.min() >= 0 and values.max() <= white):
                raise ValueError(f"its values must lie from 0 to {white}")
            image = Image.fromarray(np.rint(values / white * 255).astype(np.uint8))
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def _common_size(pictures: Iterable[Picture], mixed: int) -> tuple[int, int]:
    """The one small size that all have, from their headers."""
    sizes = set()
    for picture in pictures:
        with _opened(picture) as image:
            small = max(image.size) <= _LARGEST_KEPT
            sideways = small and image.getexif().get(0x0112) in (5, 6, 7, 8)
            # Pillow reports some formats' sizes upright already.
            sizes.add(((ImageOps.exif_transpose(image) or image) if sideways else image).size[::-1])
        if len(sizes) > 1 or not small:
            return mixed, mixed
    return sizes.pop()


@contextlib.contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # ours is below
            with Image.open(picture.file, formats=formats) as image:
                if image.width * image.height > limits.IMAGE_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"the image {picture.where} has over {limits.IMAGE_PIXELS:,} pixels"
        ) from None
    except Image.UnidentifiedImageError:
        kinds = ", ".join(formats)
        raise InputError(f"cannot read the image {picture.where}: it is none of {kinds}") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read the image {picture.where}: {error}") from None
