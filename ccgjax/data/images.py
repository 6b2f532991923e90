"""One image: from a file or an array to pixels of a set shape."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ccgjax.base import InputError

#: The side given to images that differ in size.
MIXED_SIZE = 64


def fit(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Crops the middle to the shape's proportions, and resizes it."""
    if pixels.shape == shape:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image = image.convert({1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[shape[2]])
    return np.asarray(ImageOps.fit(image, (shape[1], shape[0]))).reshape(shape)


def read_image(path: Path) -> np.ndarray:
    """RGB pixels as a viewer shows them: upright, and on white where they are transparent."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored) or stored
        if image.mode.startswith("I"):  # 16 bits, which converting would clip and not scale
            image = Image.fromarray(np.rint(np.asarray(image) / 257).clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def upright_size(path: Path) -> tuple[int, int]:
    """The height and width that `read_image` gives, from the file's header."""
    with _opened(path) as image:
        sideways = image.getexif().get(0x0112) in (5, 6, 7, 8)
        return (image.width, image.height) if sideways else (image.height, image.width)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (Image.DecompressionBombError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None
