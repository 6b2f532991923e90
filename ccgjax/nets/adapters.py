"""A few trainable weights inside a frozen vision transformer."""

import os
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast.frozen import Frozen
from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError, require_at_least, require_one_of
from ccgjax.common.files import file_checksum
from ccgjax.embedding import SOWN, Embedding, from_passes
from ccgjax.nets.backbones import USUAL_SIZE, read_network, weights_file
from ccgjax.nets.transformer import VisionTransformer

Adapter = Literal["lora", "prefix", "bottleneck", "prompt"]
#: Each one's usual rank or number of tokens.
SIZES = {"lora": 16, "prefix": 20, "bottleneck": 64, "prompt": 10}
_PREFIXED_BLOCKS = 5


def adapted(
    backbone: str | os.PathLike[str],
    adapter: Adapter = "lora",
    *,
    size: int = USUAL_SIZE,
    adapter_size: int | None = None,
) -> Embedding:
    """A pretrained transformer of which only an adapter learns.

    Its params are the adapter's. Its stats only refer to the frozen weights, so checkpoints leave
    those out and seeds share them. `train`, `evaluate` and `predict_log_proba` pass them to their
    programs as arguments. Under your own `jax.jit` they are constants, which compile slowly.

    Args:
        backbone: a ViT or a DINOv2, named as for `pretrained`.
        adapter: "lora" adds a low-rank matrix to each block's query and value layers (Hu et al.,
            2022). "prefix" adds keys and values to the attention of the first five blocks (Li and
            Liang, 2021). "bottleneck" adds a narrow MLP beside each block's own (Chen et al.,
            2022). "prompt" adds tokens to the input, and gives the mean of their outputs.
        size: as for `pretrained`.
        adapter_size: the rank, or the number of tokens. By default 16, 20, 64 and 10.
    """
    require_one_of("adapter", adapter, SIZES)
    count = SIZES[adapter] if adapter_size is None else adapter_size
    require_at_least(1, adapter_size=count)
    network = read_network(backbone, size)
    if not isinstance(module := network.module, VisionTransformer):
        raise InputError(f"an adapter needs a transformer, but {backbone} is a ResNet")
    checksum = file_checksum(weights_file(backbone))
    frozen = Frozen(checksum, jax.device_put(network.variables))
    network = network._replace(variables={})  # frees the host's copy

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        return _fresh(key, adapter, count, module.width, module.depth), frozen

    def run(
        sows: bool, params: PyTree, stats: Frozen, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Any, Frozen, PyTree]:
        inputs, mutable = network.inputs(x, mask), [SOWN] if sows else []
        z, sown = module.apply(stats.arrays, inputs, params, mutable=mutable)
        return z, stats, sown.get(SOWN, {})

    return from_passes(init, run)


def _fresh(key: Key, adapter: Adapter, count: int, width: int, depth: int) -> PyTree:
    """With "up" at zero, a network starts as it was pretrained."""
    if adapter == "prompt":
        return {"prompts": 0.01 * jax.random.uniform(key, (count, width))}

    def factors(draws: Array) -> dict[str, Array]:
        return {"down": draws.T * width**-0.5, "up": jnp.zeros((count, width))}

    def block(first: Array, second: Array) -> PyTree:
        if adapter == "prefix":
            return {"prefix": {"key": first, "value": second}}
        if adapter == "lora":
            return {"query": factors(first), "value": factors(second)}
        return {"bottleneck": factors(first)}

    blocks = min(depth, _PREFIXED_BLOCKS) if adapter == "prefix" else depth
    draws = jax.random.uniform(key, (blocks, 2, count, width), minval=-1, maxval=1)
    return {f"block{i}": block(*draws[i]) for i in range(blocks)}
