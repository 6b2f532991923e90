"""Images of 16 bits or floats, which seldom fill their type's range, and how they become 8 bits."""

import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ccgjax.data.readers.images.pictures import Picture, opened, upright

#: The values that become black and white.
Levels = tuple[float, float]

_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: Any) -> bool:
    """For an image that has not been loaded."""
    tiles = getattr(image, "tile", None) or ()
    return image.mode[0] in "IF" or any(_DEEP_COLOUR.search(str(tile[3])) for tile in tiles)


def values_of(picture: Picture, image: Any) -> np.ndarray:
    """All bits of a deep image, upright."""
    values = np.asarray(upright(image))
    if image.mode[0] in "IF":
        return values
    # Pillow keeps only the high byte of a colour. Told the other byte order, it keeps the low one.
    again: Any
    with opened(picture) as again:
        again.tile = [tile._replace(args=_in_other_order(tile.args)) for tile in again.tile]
        return values.astype(np.uint16) << 8 | np.asarray(upright(again))


def range_in_use(pictures: Iterable[Picture]) -> Levels | None:
    """Over all of them that are deep."""
    ranges = []
    for picture in pictures:
        with opened(picture) as image:
            if is_deep(image):
                ranges.append(_ranges(_colours(values_of(picture, image))))
    if not ranges:
        return None
    lows, highs = np.transpose(ranges, (2, 0, 1))
    (low, paired_low), (high, paired_high) = np.fmin.reduce(lows), np.fmax.reduce(highs)
    if 0 < 4 * (paired_high - paired_low) < high - low:  # a sensor's hot or dead pixels
        low, high = paired_low, paired_high
    if low < high:
        return float(low), float(high)
    level = float(np.nan_to_num(low))  # the only one, which becomes grey
    return level - (abs(level) or 1), level + (abs(level) or 1)


def eight_bits(values: np.ndarray, levels: Levels | None) -> np.ndarray:
    """With no levels, white is the most that the type holds, or 1 for floats."""
    if levels is None:
        white = _white(values)
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values must lie from 0 to {white}")
        return np.rint(values / white * 255).astype(np.uint8)
    shares = np.nan_to_num((_colours(values) - levels[0]) / (levels[1] - levels[0])).clip(0, 1)
    if values.shape[2:] == (4,):
        shares = np.dstack([shares, values[..., 3] / 65535])
    return np.rint(shares * 255).astype(np.uint8)


def is_lost(values: np.ndarray, levels: Levels | None) -> bool:
    """Whether 8 bits keep little of it."""
    if levels is None:
        return 0 < values.max() < _white(values) / 16
    colours, margin = _colours(values), (levels[1] - levels[0]) / 10
    return ((colours < levels[0] - margin) | (colours > levels[1] + margin)).mean() > 0.5


def _white(values: np.ndarray) -> int:
    return 1 if values.dtype.kind == "f" else 65535


def _colours(values: np.ndarray) -> np.ndarray:
    """Without opacity, and NaN where there is no data, which maps often mark with a huge value."""
    colours = (values[..., :3] if values.ndim == 3 else values).astype(float)
    return np.where(abs(colours) < 1e30, colours, np.nan)


def _ranges(colours: np.ndarray) -> list[Levels]:
    """That of all values, and that which two neighbours both reach."""
    pairs = (colours[1:], colours[:-1]) if len(colours) > 1 else (colours, colours)
    return [
        (np.fmin.reduce(lows, axis=None), np.fmax.reduce(highs, axis=None))
        for lows, highs in [(colours, colours), (np.maximum(*pairs), np.minimum(*pairs))]
    ]


def _in_other_order(arguments: Any) -> Any:
    """A decoder's arguments are the layout of the bytes, or begin with it."""
    if isinstance(arguments, tuple):
        return _in_other_order(arguments[0]), *arguments[1:]
    return _DEEP_COLOUR.sub(lambda found: found[1] + _OTHER_ORDER[found[2]], arguments)
