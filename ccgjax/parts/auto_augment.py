"""AutoAugment's policy for CIFAR-10 (Cubuk et al., 2019), with torchvision's magnitudes.

Each operation takes an image of whole numbers from 0 to 255, a level from 0 to 9, and a sign.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import Key

# Each line is one choice: two operations, each with its chance and its level.
_POLICY = """
invert .1 0 contrast .2 6
rotate .7 2 translate_x .3 9
sharpness .8 1 sharpness .9 3
shear_y .5 8 translate_y .7 9
autocontrast .5 0 equalise .9 0
shear_y .2 7 posterise .3 7
colour .4 3 brightness .6 7
sharpness .3 9 brightness .7 9
equalise .6 0 equalise .5 0
contrast .6 7 sharpness .6 5
colour .7 7 translate_x .5 8
equalise .3 0 autocontrast .4 0
translate_y .4 3 sharpness .2 6
brightness .9 6 colour .2 8
solarise .5 2 invert 0 0
equalise .2 0 autocontrast .6 0
equalise .2 0 equalise .6 0
colour .9 9 equalise .6 0
autocontrast .8 0 solarise .2 8
brightness .1 3 colour .7 0
solarise .4 5 autocontrast .9 0
translate_y .9 9 translate_y .7 9
autocontrast .9 0 solarise .8 3
equalise .8 0 invert .1 0
translate_y .7 9 autocontrast .9 0
"""
_WARPS = ("rotate", "shear_y", "translate_x", "translate_y")


def auto_augment(key: Key, image: Array) -> Array:
    """Changes one image of floats from −1 to 1 by one of the policy's 25 choices."""
    words = np.array(_POLICY.split()).reshape(-1, 2, 3)
    numbers = np.vectorize(OPERATIONS.index)(words[..., 0])
    choice_key, draw_key = jax.random.split(key)
    choice = jax.random.randint(choice_key, (), 0, len(words))
    steps = (jnp.asarray(a)[choice] for a in (numbers, np.float32(words[..., 1:])))

    def step(pixels: Array, drawn: tuple[Array, ...]) -> tuple[Array, None]:
        number, (chance, level), (luck, side) = drawn
        changed = operate(number, pixels, level, jnp.where(side < 0.5, -1, 1))
        return jnp.where(luck < chance, changed, pixels), None

    pixels = _whole((image + 1) * 127.5)
    return jax.lax.scan(step, pixels, (*steps, jax.random.uniform(draw_key, (2, 2))))[0] / 127.5 - 1


def operate(number: Array, pixels: Array, level: Array, sign: Array) -> Array:
    """Applies the operation at this place in `OPERATIONS`."""
    # Under vmap every branch runs, so the warps share one, as each needs a slow gather.
    amounts = (jnp.arange(len(_WARPS)) == number) * sign * level / 9
    branches = [lambda *_: _warped(pixels, *amounts), *_OF_COLOURS.values()]
    branch = jnp.maximum(number - len(_WARPS) + 1, 0)
    found = [each(pixels, level, sign) for each in branches]
    return _whole(jax.lax.select_n(branch, *(a.astype(pixels.dtype) for a in found)))


def luma(image: Array) -> Array:
    """Returns each pixel's grey, as one channel."""
    if image.shape[-1] != 3:
        return image
    return (image * jnp.array([0.299, 0.587, 0.114])).sum(-1, keepdims=True)


def _warped(pixels: Array, turn: Array, shear: Array, across: Array, down: Array) -> Array:
    """Takes the nearest pixel, or black. An amount of 1 is that operation's strongest."""
    height, width = pixels.shape[:2]
    y, x = jnp.indices((height, width)) + 0.5
    y = y + 0.3 * shear * x - jnp.trunc(down * height * 150 / 331) - height / 2
    x = x - jnp.trunc(across * width * 150 / 331) - width / 2
    cos, sin = jnp.cos(turn * jnp.pi / 6), jnp.sin(turn * jnp.pi / 6)
    sources = cos * y + sin * x + height / 2, cos * x - sin * y + width / 2
    rows, columns = (jnp.floor(a).astype(int) for a in sources)
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return jnp.where(is_inside[..., None], pixels[rows, columns], 0)


def _away_from(plain: Array, pixels: Array, level: Array, sign: Array) -> Array:
    return plain + (1 + sign * level / 10) * (pixels - plain)


def _blurred(pixels: Array) -> Array:
    """Smooths all but the edges, with a weight of 5 on the pixel and 1 on each neighbour."""
    height, width = (max(side - 2, 0) for side in pixels.shape[:2])
    shifted = [pixels[i : i + height, j : j + width] for i, j in np.ndindex(3, 3)]
    return pixels.at[1 : 1 + height, 1 : 1 + width].set((sum(shifted) + 4 * shifted[4]) / 13)


def _stretched(pixels: Array) -> Array:
    low, high = pixels.min((0, 1)), pixels.max((0, 1))
    return jnp.where(high > low, (pixels - low) * 255 / jnp.maximum(high - low, 1), pixels)


def _equalised(channel: Array) -> Array:
    """Spreads one channel's values evenly, leaving the brightest out of the count."""
    values = channel.astype(int)
    counts = jnp.bincount(values.ravel(), length=256)
    each = (values.size - counts[values.max()]) // 255
    table = (jnp.cumsum(counts) - counts + each // 2) // jnp.maximum(each, 1)
    return jnp.where(each > 0, table[values], channel)


def _posterised(pixels: Array, level: Array) -> Array:
    return pixels - pixels % 2 ** jnp.round(level * 4 / 9)


def _whole(pixels: Array) -> Array:
    return jnp.round(pixels).clip(0, 255)


_OF_COLOURS = {
    "brightness": lambda p, *by: _away_from(0 * p, p, *by),
    "colour": lambda p, *by: _away_from(luma(p), p, *by),
    "contrast": lambda p, *by: _away_from(luma(p).mean(), p, *by),
    "sharpness": lambda p, *by: _away_from(_blurred(p), p, *by),
    "posterise": lambda p, level, _: _posterised(p, level),
    "solarise": lambda p, level, _: jnp.where(p >= 255 * (1 - level / 9), 255 - p, p),
    "autocontrast": lambda p, *_: _stretched(p),
    "equalise": lambda p, *_: jax.vmap(_equalised, -1, -1)(p),
    "invert": lambda p, *_: 255 - p,
}
OPERATIONS = (*_WARPS, *_OF_COLOURS)
