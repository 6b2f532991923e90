"""A network that scales its own inputs."""

import math
from typing import Any

from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.bayes import scaling
from ccgjax.embedding import Embedding, around, as_embedding


def scaling_its_inputs(net: Any) -> Embedding:
    """Its stats begin with a Scaler, which its owner keeps up to date.

    A memory then holds raw rows, so a change of scale reaches old classes as it does new ones.
    """
    inner = as_embedding(net)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        params, stats = inner.init(key, x)
        return params, (scaling.fresh(math.prod(x.shape[1:]), "robust", sample_rows=0), stats)

    def apply(run: Any, params: PyTree, stats: PyTree, x: Array, *mode: Any) -> tuple[Any, ...]:
        z, changed, *hidden = run(params, stats[1], scaling.standardise(stats[0], x), *mode)
        return z, (stats[0], changed), *hidden

    return around(inner, apply, init)
