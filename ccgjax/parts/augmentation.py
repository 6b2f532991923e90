"""Random changes to training images, made on the device inside the compiled step."""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, Key
from ccgjax.checks import require_one_of
from ccgjax.common.arrays import HIGHEST
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import as_floats
from ccgjax.parts.auto_augment import auto_augment, luma

#: (key, one image as floats) -> another
Change = Callable[[Key, Array], Array]
Recipe = Literal[
    "crop", "crop-flip", "shift-flip", "zoom-flip", "resized-crop-flip", "strong", "autoaugment"
]


def flip(key: Key, image: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def crop(key: Key, image: Array) -> Array:
    """A shift of up to a tenth of each side, which mirrors the image at its edges."""
    margins = [round(side / 10) for side in image.shape[:2]]
    padded = jnp.pad(image, [*((m, m) for m in margins), (0, 0)], "reflect")
    corner = jax.random.randint(key, (2,), 0, 2 * jnp.array(margins) + 1)
    return jax.lax.dynamic_slice(padded, (*corner, 0), image.shape)


def shift(key: Key, image: Array) -> Array:
    """A shift of up to 4 pixels in 224, with black at the edge. It may be by part of a pixel."""
    by = jax.random.randint(key, (2,), -4, 5) * jnp.array(image.shape[:2]) / 224
    for axis, side in enumerate(image.shape[:2]):
        gaps = jnp.arange(side)[:, None] - by[axis] - jnp.arange(-3, side + 3)
        lanczos = jnp.sinc(gaps) * jnp.sinc(gaps / 3) * (abs(gaps) < 3)  # which hardly blurs
        weights = (lanczos / lanczos.sum(1, keepdims=True))[:, 3:-3]
        moved = jnp.tensordot(weights, image + 1, (1, axis), precision=HIGHEST)  # black is −1
        image = jnp.moveaxis(moved, 0, axis) - 1
    return image


def zoom(key: Key, image: Array) -> Array:
    """A window of 55% to 100% of each side, stretched to the whole."""
    sizes, places = jnp.stack([jax.random.uniform(own, (2,)) for own in jax.random.split(key)], 1)
    return resampled(image, 0.55 + 0.45 * sizes, places)


def resampled(image: Array, sizes: Array, places: Array) -> Array:
    """A window with these shares of the height and width, stretched to the whole image."""

    def weights(size: Array, place: Array, side: int) -> Array:
        sources = place * (1 - size) * (side - 1) + size * (pixels := jnp.arange(side))
        return jnp.maximum(1 - jnp.abs(sources[:, None] - pixels), 0)

    down, across = map(weights, sizes, places, image.shape[:2])
    return jnp.einsum("ah,hwc,bw->abc", down, image, across, precision=HIGHEST)


def resized_crop(key: Key, image: Array, least: float = 0.2) -> Array:
    """A window of this share of the area or more, with an aspect ratio from 3/4 to 4/3."""
    draws = jax.random.uniform(key, (4,))
    area, ratio = least + (1 - least) * draws[0], (4 / 3) ** (2 * draws[1] - 1)
    sizes = jnp.minimum(jnp.sqrt(area * jnp.stack([1 / ratio, ratio])), 1)
    return resampled(image, sizes, draws[2:])


def colour_jitter(key: Key, image: Array) -> Array:
    """Four times in five: brightness, contrast and saturation move by up to 40%, and hue by 10%."""
    chance, *draws = jax.random.uniform(key, (5,))
    brightness, contrast, saturation = (0.6 + 0.8 * draw for draw in draws[:3])
    changed = (image + 1) * brightness - 1  # black is −1
    changed = contrast * changed + (1 - contrast) * luma(changed).mean()
    changed = saturation * changed + (1 - saturation) * luma(changed)
    if image.shape[-1] == 3:  # a turn about the grey axis, by Rodrigues' formula
        angle, grey = 0.4 * jnp.pi * (draws[3] - 0.5), changed.mean(-1, keepdims=True)
        across = (jnp.roll(changed, 1, -1) - jnp.roll(changed, -1, -1)) / 3**0.5
        changed = grey + jnp.cos(angle) * (changed - grey) + jnp.sin(angle) * across
    changed = changed.clip(jnp.minimum(image.min(), -1), jnp.maximum(image.max(), 1))
    return jnp.where(chance < 0.8, changed, image)


def sometimes_grey(key: Key, image: Array) -> Array:
    """One time in five."""
    return jnp.where(jax.random.bernoulli(key, 0.2), luma(image), image)


_RECIPES = {
    "crop": [crop],
    "crop-flip": [crop, flip],
    "shift-flip": [shift, flip],
    "zoom-flip": [zoom, flip],
    "resized-crop-flip": [functools.partial(resized_crop, least=0.05), flip],
    "autoaugment": [shift, flip, auto_augment],
    "strong": [resized_crop, flip, colour_jitter, sometimes_grey],
}


def changing(change: Recipe | Change) -> Callable[[Key, Array], Array]:
    """The function that changes each of a batch's images."""
    if not callable(change):
        require_one_of("augmentation", change, _RECIPES)
    changes = [change] if callable(change) else _RECIPES[change]

    def one(key: Key, image: Array) -> Array:
        shape, image = image.shape, jnp.atleast_3d(image)
        for i, f in enumerate(changes):
            image = f(jax.random.fold_in(key, i), image)
        return image.reshape(shape)

    return lambda key, x: jax.vmap(one)(jax.random.split(key, len(x)), x)


def views(key: Key, rows: Batch, *changes: Recipe | Change | None) -> list[Batch]:
    """One copy of the rows for each change, as `nets.augmented` names them. None changes nothing.

    The inputs become floats, so the copies can be joined. Rows that are no images stay as they are.

    Examples:
        >>> rows = ccgjax.make_batch(jnp.zeros((4, 8, 8, 3), "uint8"), [0, 1, 0, 1])
        >>> plain, strong = views(jax.random.key(0), rows, None, "strong")
        >>> strong.x.shape
        (4, 8, 8, 3)
    """
    x = blank_padding(as_floats(rows.x), rows.mask)
    keys = jax.random.split(key, len(changes))
    return [
        rows._replace(x=x if change is None or x.ndim not in (3, 4) else changing(change)(own, x))
        for own, change in zip(keys, changes, strict=True)
    ]
