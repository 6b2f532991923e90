"""Flax NNX modules as embeddings."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.embedding import Embedding, as_vectors, from_passes, module_inputs, require_known_mode


def from_nnx(build: Callable[[Any], Any]) -> Embedding:
    """Adapts an NNX module, given a function that builds it from an `nnx.Rngs`.

    Examples:
        >>> from flax import nnx
        >>> net = from_nnx(lambda rngs: nnx.Linear(4, 8, rngs=rngs))
    """
    from flax import nnx  # imported late, as it is slow

    def variables(module: Any) -> tuple[PyTree, PyTree]:
        _, params, _, stats = nnx.split(module, nnx.Param, nnx.RngState, ...)
        return nnx.to_pure_dict(params), nnx.to_pure_dict(stats)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        module = build(nnx.Rngs(key))
        params, stats = variables(module)
        require_known_mode(
            module,
            functools.partial(run, False),
            (params, stats, x),
            bool(nnx.state(module, nnx.BatchStat)),
        )
        return params, stats

    def run(
        sows: bool,
        params: PyTree,
        stats: PyTree,
        x: Array,
        mask: Array,
        key: Key,
        train: bool,
        **others: bool,
    ) -> tuple[Array, PyTree, PyTree]:
        # Building anew seeds dropout from this step's key; jit drops the unused initial weights.
        module = build(nnx.Rngs(key))
        nnx.update(module, params, stats)
        module.train() if train else module.eval()
        x, extras = module_inputs(module, x, mask, train)
        z = as_vectors(module, module(x, **extras, **others), len(x))
        sown = nnx.to_pure_dict(nnx.pop(module, nnx.Intermediate))
        return z, variables(module)[1] if train else stats, sown

    return from_passes(jax.jit(init), run)


def from_nnx_instance(module: Any) -> Embedding:
    """Every seed starts from the module's own weights, but draws its own dropout."""
    from flax import nnx

    graph, keys, rest = nnx.split(module, nnx.RngKey, ...)

    def build(rngs: Any) -> Any:
        fresh = jax.tree.map(lambda _: rngs(), keys), jax.tree.map(lambda a: a, rest)
        return nnx.merge(graph, *fresh)

    return from_nnx(build)
