"""Running a network in bfloat16."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast import backend
from ccgjax.base import Key, PyTree
from ccgjax.embedding import Embedding, around, as_embedding, as_floats


def mixed_precision(net: Any) -> Embedding:
    """Gives a network its inputs and parameters as bfloat16, which accelerators multiply faster.

    The stored weights, their gradients, the normalisation's moments and the embeddings that come
    out stay float32, and so does all Bayesian maths. On most CPUs it is slower.
    """
    embedding = as_embedding(net)

    def apply(
        inner: Any, params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Any, ...]:
        params, x = jax.tree.map(_halved, (params, as_floats(x)))
        z, new, *hidden = inner(params, stats, x, mask, key, train)
        z, hidden = jax.tree.map(lambda a: a.astype(jnp.float32), (z, hidden))
        return z, jax.tree.map(lambda a, old: a.astype(old.dtype), new, stats), *hidden

    return around(embedding, apply)


def frozen_in_bfloat16(net: Any) -> Embedding:
    """`mixed_precision` for a network that will not train, so its weights are rounded only once."""
    mixed = mixed_precision(net)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = mixed.init(key, x)
        return jax.tree.map(_halved, params), stats

    def apply(*arguments: Any) -> tuple[Array, PyTree]:
        with backend.tuned(backend.tuning()._replace(frozen=True)):
            return mixed.apply(*arguments)

    return Embedding(init, apply)


def _halved(array: Array) -> Array:
    return array.astype(jnp.bfloat16) if array.dtype == jnp.float32 else array
