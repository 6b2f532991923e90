"""Random changes to training images, made on the device inside the compiled step."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError, require_one_of
from ccgjax.common.arrays import HIGHEST
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import Embedding, as_embedding, as_floats

#: (key, one image as floats) -> another
Change = Callable[[Key, Array], Array]


def flip(key: Key, image: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def crop(key: Key, image: Array) -> Array:
    """A shift of up to a tenth of each side, which mirrors the image at its edges."""
    margins = [round(side / 10) for side in image.shape[:2]]
    padded = jnp.pad(image, [*((m, m) for m in margins), (0, 0)], "reflect")
    corner = jax.random.randint(key, (2,), 0, 2 * jnp.array(margins) + 1)
    return jax.lax.dynamic_slice(padded, (*corner, 0), image.shape)


def zoom(key: Key, image: Array) -> Array:
    """A window of 55% to 100% of each side, stretched to the whole."""

    def stretch(key: Key, side: int) -> Array:
        size, place = jax.random.uniform(key, (2,))
        size, pixels = 0.55 + 0.45 * size, jnp.arange(side)
        sources = place * (1 - size) * (side - 1) + size * pixels
        return jnp.maximum(1 - jnp.abs(sources[:, None] - pixels), 0)

    down, across = map(stretch, jax.random.split(key), image.shape[:2])
    return jnp.einsum("ah,hwc,bw->abc", down, image, across, precision=HIGHEST)


_RECIPES = {"crop": [crop], "crop-flip": [crop, flip], "zoom-flip": [zoom, flip]}


def augmented(
    net: Any, change: Literal["crop", "crop-flip", "zoom-flip"] | Change = "crop-flip"
) -> Embedding:
    """A network that changes each image at random in training, and none in inference.

    Args:
        net: a Linen module or an Embedding.
        change: a recipe, or a function of a key and one (height, width, channels) image of floats.
    """
    if not callable(change):
        require_one_of("augmentation", change, _RECIPES)
    embedding, changes = as_embedding(net), [change] if callable(change) else _RECIPES[change]

    def one(key: Key, image: Array) -> Array:
        shape, image = image.shape, jnp.atleast_3d(image)
        for i, f in enumerate(changes):
            image = f(jax.random.fold_in(key, i), image)
        return image.reshape(shape)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        if x.ndim not in (3, 4):
            raise InputError(f"augmentation needs images, not inputs of shape {x.shape[1:]}")
        return embedding.init(key, x)

    def apply(
        params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree]:
        if train:
            key, own = jax.random.split(key)
            x = jax.vmap(one)(jax.random.split(own, len(x)), blank_padding(as_floats(x), mask))
        return embedding.apply(params, stats, x, mask, key, train)

    return Embedding(init, jax.jit(apply, static_argnums=5))
