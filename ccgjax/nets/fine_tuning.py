"""Training a pretrained network without undoing its pretraining."""

from typing import Any

import jax
from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.checks import require_share
from ccgjax.common.arrays import unit_length
from ccgjax.embedding import Embedding, around, as_embedding

# Long enough for unit Gaussians to tell classes apart, and short enough for a layer at SGD's 0.1.
_LENGTH = 5


def slowed(net: Any, factor: float = 0.003) -> Embedding:
    """A pretrained network that learns slowly, under an output layer that learns at the full rate.

    Its features are scaled to one length, so that the same rates suit every backbone.

    Args:
        net: a Linen module or an Embedding.
        factor: the state holds the weights divided by this. So a step of Adam or Muon changes the
            network by this share of the usual, and one of SGD by its square.
    """
    require_share("(]", factor=factor)
    embedding = as_embedding(net)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = embedding.init(key, x)
        return jax.tree.map(lambda a: a / factor, params), stats

    def apply(
        inner: Any, params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Any, ...]:
        params = jax.tree.map(lambda a: a * factor, params)
        z, *rest = inner(params, stats, x, mask, key, train)
        return _LENGTH * unit_length(z), *rest

    return around(embedding, apply, init)
