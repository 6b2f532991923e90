"""Images: from files or arrays to pixels of a set shape."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

from ccgjax.data.cache import Decoding, cached, nameless
from ccgjax.data.lazy import Lazy
from ccgjax.data.notes import WARNING
from ccgjax.data.readers.images import deep_images
from ccgjax.data.readers.images.pictures import Picture, opened, upright
from ccgjax.data.readers.options import Pixels, ReadOptions

_LARGEST_KEPT = 128
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class Decoded(NamedTuple):
    x: Lazy
    pixels: Pixels | None
    notes: list[str]

    @classmethod
    def of(cls, x: Lazy, kept: Mapping[str, Any]) -> Self:
        """From the cache's entry for a `decoding`."""
        return cls(x, Pixels.from_json(kept["pixels"]), kept["notes"])


def read_files(key: Any, files: Sequence[Path], reading: ReadOptions) -> Decoded:
    """Image files, decoded once. `key` names the collection in the cache."""

    def pictures() -> Iterator[Picture]:
        return (Picture(file, str(file)) for file in files)

    about = key, choices(reading)
    return Decoded.of(
        *cached("images", about, files, lambda: decoding(pictures, len(files), reading))
    )


def read_pictures(pictures: Sequence[Picture], reading: ReadOptions) -> Decoded:
    """Images that are to stay out of the cache."""
    return Decoded.of(*nameless("images", decoding(lambda: pictures, len(pictures), reading)))


def choices(reading: ReadOptions) -> Any:
    """The options that decide the pixels."""
    return (
        reading.image_size,
        reading.mixed_size,
        reading.image_shape,
        reading.pixels,
        reading.square,
    )


def decoding(
    pictures: Callable[[], Iterable[Picture]], length: int, reading: ReadOptions
) -> Decoding:
    shape = wanted_shape(reading) or (*_common_size(pictures(), reading), 3)
    pixels, notes = reading.pixels, []
    if pixels and not reading.image_shape and (levels := deep_images.range_in_use(pictures())):
        pixels = pixels._replace(levels=levels)
        notes.append(f"In images of over 8 bits, {levels[0]:g} is black and {levels[1]:g} white.")

    def blocks() -> Iterator[np.ndarray]:
        lost: list[str] = []
        for picture in pictures():
            yield fit(read_image(picture, pixels, lost), shape, bool(pixels and pixels.whole))[None]
        if lost:
            notes.append(
                f"{WARNING}{len(lost):,} of the images, such as {lost[0]}, have other levels than "
                "the first training set, so they came out mostly black or white."
            )

    kept = {"pixels": pixels and pixels._asdict(), "notes": notes}
    return Decoding(shape, np.uint8, length, blocks(), kept)


def wanted_shape(reading: ReadOptions) -> tuple[int, ...] | None:
    if reading.image_shape:
        return reading.image_shape
    return (reading.image_size, reading.image_size, 3) if reading.image_size else None


def fitted_shape(stored: tuple[Any, ...], reading: ReadOptions) -> tuple[int, ...]:
    """The shape to give images that are stored in this one, in which None is a side that varies."""
    if reading.image_shape:
        return reading.image_shape
    side = reading.image_size or (reading.mixed_size if None in stored else None)
    return (side, side, stored[2] or 3) if side else stored


def fit(pixels: np.ndarray, shape: tuple[int, ...], whole: bool) -> np.ndarray:
    """Resizes the whole image, or else as much of its middle as has the shape's proportions."""
    if pixels.shape == shape:
        return pixels
    height, width, channels = [*shape, 1][:3]
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    resize = Image.Image.resize if whole else ImageOps.fit
    return np.asarray(resize(image.convert(_MODES[channels]), (width, height))).reshape(shape)


def read_image(
    picture: Picture, pixels: Pixels | None = None, lost: list[str] | None = None
) -> np.ndarray:
    """RGB pixels as a viewer shows them: upright, and on white where they are transparent.

    A deep image that does not suit the form's levels is named in `lost`.
    """
    levels = pixels and pixels.levels
    with opened(picture) as stored:
        # With no levels, the 8 bits that Pillow keeps of a deep colour image are the right ones.
        if deep_images.is_deep(stored) and (levels or stored.mode[0] in "IF"):
            values = deep_images.values_of(picture, stored)
            image = Image.fromarray(deep_images.eight_bits(values, levels))
            if pixels and lost is not None and deep_images.is_lost(values, levels):
                lost.append(picture.where)
        else:
            image = upright(stored)
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def _common_size(pictures: Iterable[Picture], reading: ReadOptions) -> tuple[int, int]:
    """The one small size that all have, from their headers."""
    sizes = set()
    for picture in pictures:
        with opened(picture) as image:
            cropped = reading.square and reading.pixels and image.width != image.height
            kept = max(image.size) <= _LARGEST_KEPT and not cropped
            sideways = kept and image.getexif().get(0x0112) in (5, 6, 7, 8)
            # Pillow reports some formats' sizes upright already.
            sizes.add((upright(image) if sideways else image).size[::-1])
        if len(sizes) > 1 or not kept:
            return reading.mixed_size, reading.mixed_size
    return sizes.pop()
