"""Networks that augment their images, in training or in inference."""

from typing import Any

import jax
from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import Embedding, around, as_embedding, as_floats
from ccgjax.parts.augmentation import Change, Recipe, changing


def augmented(net: Any, change: Recipe | Change = "crop-flip") -> Embedding:
    """A network that changes each image at random in training, and none in inference.

    Args:
        net: a Linen module or an Embedding.
        change: a recipe, or a function of a key and one (height, width, channels) image of floats.
            "strong" is a resized crop, a flip, colour jitter and sometimes grey.
    """
    embedding, changed = as_embedding(net), changing(change)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        if x.ndim not in (3, 4):
            raise InputError(f"augmentation needs images, not inputs of shape {x.shape[1:]}")
        return embedding.init(key, x)

    def apply(
        inner: Any, params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Any, ...]:
        if train:
            key, own = jax.random.split(key)
            x = changed(own, blank_padding(as_floats(x), mask))
        return inner(params, stats, x, mask, key, train)

    return around(embedding, apply, init)


def mirrored(net: Any) -> Embedding:
    """A network that in inference gives the mean embedding of each image and its mirror image.

    That doubles the cost of predicting. It suits a network that was trained with flips.
    """
    embedding = as_embedding(net)

    def apply(
        inner: Any, params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Any, ...]:
        if x.ndim not in (3, 4):
            raise InputError(f"mirroring needs images, not inputs of shape {x.shape[1:]}")
        z, *rest = inner(params, stats, x, mask, key, train)
        return z if train else (z + embedding.infer(params, stats, x[:, :, ::-1])) / 2, *rest

    return around(embedding, apply)
