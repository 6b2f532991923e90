"""The vision transformer (Dosovitskiy et al., 2021), with places for adapters.

DINOv2 (Oquab et al., 2023) is the same network, with a learnt gain on each branch.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ccgjax._fast import backend
from ccgjax._fast.products import wide_product
from ccgjax.common.arrays import widened
from ccgjax.embedding import SOWN
from ccgjax.nets.resize import bicubic

#: The usual size of a head.
HEAD = 64


def attention(query: Array, key: Array, value: Array) -> Array:
    """Of (rows, heads, tokens, size) arrays. JAX's own takes twice as long on a CPU."""
    # JAX's takes its softmax in float32, whatever it is given.
    if not backend.tuning().cpu_kernels and query.dtype != jnp.float64:
        by_token = (a.swapaxes(1, 2) for a in (query, key, value))
        kind = "cudnn" if backend.has_fused_attention(query.dtype, query.shape[-1]) else None
        return jax.nn.dot_product_attention(*by_token, implementation=kind).swapaxes(1, 2)
    scores = query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1])
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return weights @ value / weights.sum(-1, keepdims=True)


class Block(nn.Module):
    """Attention, then an MLP. Only the first `outputs` tokens are computed, if that is given.

    `adapter` may hold the factors of a change to the "query" or the "value" layer, a "prefix" of
    keys and values, or a "bottleneck" beside the MLP.
    """

    heads: int
    hidden: int
    gated: bool
    gains: bool
    epsilon: float
    dtype: Any
    outputs: int | None

    @nn.compact
    def __call__(self, x: Array, adapter: Mapping[str, Any]) -> Array:
        width, asked = x.shape[-1], slice(self.outputs)
        # An accelerator is faster if results stay in bfloat16, as their gradients then do too.
        product = wide_product if backend.tuning().cpu_kernels else None
        dense = functools.partial(nn.Dense, dtype=self.dtype, dot_general=product)

        def through(name: str, part: str, x: Array) -> Array:
            return x.astype(self.dtype) @ adapter[name][part].astype(self.dtype)

        def heads(name: str, x: Array) -> Array:
            h = dense(width, name=name)(x)
            if name in adapter:
                h += through(name, "up", through(name, "down", x))
            if name in adapter.get("prefix", ()):
                h = _prepended(adapter["prefix"][name], h)
            return h.reshape(*h.shape[:2], self.heads, width // self.heads).swapaxes(1, 2)

        def gain(name: str) -> Array | float:
            return self.param(name, nn.initializers.ones, (width,)) if self.gains else 1.0

        h = nn.LayerNorm(self.epsilon, name="norm1")(x)
        x, query = x[:, asked], heads("query", h[:, asked])
        h = attention(query, heads("key", h), heads("value", h)).swapaxes(1, 2)
        x += gain("gain1") * dense(width, name="dense")(h.reshape(x.shape))
        h = dense(self.hidden, name="fc1")(nn.LayerNorm(self.epsilon, name="norm2")(x))
        if self.gated:
            gate, h = jnp.split(h, 2, -1)
            h *= nn.silu(gate)
        else:
            h = nn.gelu(widened(h), approximate=False)
        if "bottleneck" in adapter:
            x += 0.1 * through("bottleneck", "up", nn.relu(through("bottleneck", "down", x)))
        return x + gain("gain2") * dense(width, name="fc2")(h)


class VisionTransformer(nn.Module):
    """Gives the class token, or if the adapter has "prompts", the mean of their outputs.

    Attributes:
        hidden: the outputs of each MLP's first layer.
        gated: the MLPs are SwiGLUs.
        grid: the side of the stored position embeddings, in patches.
        resizing: how those are fitted to another size.
        registers: how many tokens follow the class token.
    """

    width: int
    depth: int
    heads: int
    hidden: int
    gated: bool
    gains: bool
    epsilon: float
    patch: int
    grid: int
    resizing: Literal["direct", "smoothed", "by training grids"]
    registers: int

    @nn.compact
    def __call__(self, x: Array, adapter: Mapping[str, Any] = {}) -> Array:
        rows, side, dtype = x.shape[0], x.shape[1] // self.patch, x.dtype
        patches = x.reshape(rows, side, self.patch, side, self.patch, 3).swapaxes(2, 3)
        patches = patches.reshape(rows, side * side, 3 * self.patch**2)
        x = nn.Dense(self.width, dtype=dtype, dot_general=wide_product, name="patch")(patches)
        x += self._positions(side).reshape(side * side, self.width)
        if self.registers:
            x = _prepended(self._weights("registers", self.registers, self.width), x)
        x = _prepended(self._weights("token", self.width)[None], x)
        outputs = 1
        if "prompts" in adapter:
            x, outputs = _prepended(adapter["prompts"], x), adapter["prompts"].shape[-2]
        sizes = self.heads, self.hidden, self.gated, self.gains, self.epsilon, dtype
        for i in range(self.depth):
            block = Block(*sizes, outputs if i == self.depth - 1 else None, name=f"block{i}")
            x = block(x, adapter.get(f"block{i}", {}))
            self.sow(SOWN, f"hidden{i}", x)
        return nn.LayerNorm(self.epsilon, name="norm")(x).mean(1)

    def _weights(self, name: str, *shape: int) -> Array:
        return self.param(name, nn.initializers.zeros, shape)

    def _positions(self, side: int) -> Array:
        positions = self._weights("positions", 1, self.grid, self.grid, self.width)
        if self.resizing == "smoothed":
            return jax.image.resize(positions, (1, side, side, self.width), "cubic")
        if self.resizing == "by training grids":
            # Below 16×16 DINOv2 was trained only at 7×7. Sampling other small grids aliases.
            positions = bicubic(positions, 7 if side < 12 else max(side, 16))
        return bicubic(positions, side)


def _prepended(tokens: Array, x: Array) -> Array:
    """The tokens are the same for all rows, or each row's own."""
    each = jnp.broadcast_to(tokens, (x.shape[0], *tokens.shape[-2:]))
    return jnp.concatenate([each.astype(x.dtype), x], 1)
