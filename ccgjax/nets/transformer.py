"""The vision transformer (Dosovitskiy et al., 2021), and its weights as transformers stores them.

DINOv2 (Oquab et al., 2023) is the same network, with a learnt gain on each branch.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from ccgjax.nets.resize import bicubic

HEAD = 64

# With bfloat16 inputs, the sums stay float32. That is also the form that a CPU's matrix unit takes.
_product = functools.partial(jax.lax.dot_general, preferred_element_type=jnp.float32)


def attention(query: Array, key: Array, value: Array) -> Array:
    """Of (rows, heads, tokens, HEAD) arrays. JAX's own takes twice as long on a CPU."""
    scores = query @ key.swapaxes(2, 3) / math.sqrt(HEAD)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return weights @ value / weights.sum(-1, keepdims=True)


class Block(nn.Module):
    """Attention, then an MLP. With `first_only`, just the first token's output is computed."""

    first_only: bool
    gains: bool
    epsilon: float
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, asked = x.shape[-1], slice(1 if self.first_only else None)
        dense = functools.partial(nn.Dense, dtype=self.dtype, dot_general=_product)

        def heads(name: str, x: Array) -> Array:
            return (
                dense(width, name=name)(x).reshape(len(x), -1, width // HEAD, HEAD).swapaxes(1, 2)
            )

        def gain(name: str) -> Array | float:
            return self.param(name, nn.initializers.ones, (width,)) if self.gains else 1.0

        h = nn.LayerNorm(self.epsilon, name="norm1")(x)
        x, query = x[:, asked], heads("query", h[:, asked])
        h = attention(query, heads("key", h), heads("value", h)).swapaxes(1, 2)
        x += gain("gain1") * dense(width, name="dense")(h.reshape(x.shape))
        h = dense(4 * width, name="fc1")(nn.LayerNorm(self.epsilon, name="norm2")(x))
        return x + gain("gain2") * dense(width, name="fc2")(nn.gelu(h, approximate=False))


class VisionTransformer(nn.Module):
    """Gives the class token. `grid` is the side of the stored position embeddings, in patches."""

    width: int
    depth: int
    patch: int
    grid: int
    dinov2: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows, side, zeros, dtype = len(x), x.shape[1] // self.patch, nn.initializers.zeros, x.dtype
        patches = x.reshape(rows, side, self.patch, side, self.patch, 3).swapaxes(2, 3)
        patches = patches.reshape(rows, side * side, -1)
        x = nn.Dense(self.width, dot_general=_product, name="patch")(patches)
        positions = self.param("positions", zeros, (1, self.grid, self.grid, self.width))
        if self.dinov2:
            # Below 16×16 it was trained only at 7×7. Sampling other small grids directly aliases.
            positions = bicubic(positions, 7 if side < 12 else max(side, 16))
        x += bicubic(positions, side).reshape(side * side, -1)
        token = self.param("token", zeros, (self.width,))
        x = jnp.concatenate([jnp.broadcast_to(token, (rows, 1, self.width)), x], 1)
        epsilon = 1e-6 if self.dinov2 else 1e-12
        for i in range(self.depth):
            x = Block(i == self.depth - 1, self.dinov2, epsilon, dtype, name=f"block{i}")(x)
        return nn.LayerNorm(epsilon, name="norm")(x[:, 0])


def convert(weights: Mapping[str, np.ndarray]) -> tuple[nn.Module, dict[str, Any]]:
    """The module that fits the weights, and its variables. An output layer is left out."""
    weights = {name.removeprefix("vit."): array for name, array in weights.items()}
    if "embeddings.register_tokens" in weights:
        raise ValueError("it has register tokens, which are not supported")
    dinov2 = "encoder.layer.0.layer_scale1.lambda1" in weights
    names = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
    names |= {"dense": "attention.output.dense"}
    if dinov2:
        names |= {"norm1": "norm1", "norm2": "norm2", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}
    else:
        names |= {"norm1": "layernorm_before", "norm2": "layernorm_after"}
        names |= {"fc1": "intermediate.dense", "fc2": "output.dense"}

    def layer(name: str) -> dict[str, np.ndarray]:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if weight.ndim == 4:
            weight = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        return {"scale" if weight.ndim == 1 else "kernel": weight.T, "bias": bias}

    def block(at: str) -> dict[str, Any]:
        gains = {f"gain{i}": weights[f"{at}.layer_scale{i}.lambda1"] for i in (1, 2) if dinov2}
        return gains | {ours: layer(f"{at}.{theirs}") for ours, theirs in names.items()}

    positions = weights["embeddings.position_embeddings"][0]
    width, grid = positions.shape[1], math.isqrt(len(positions) - 1)
    if not dinov2 and width not in (192, 768, 1024):
        # The file does not say how many heads there are, and other widths come with several counts.
        raise ValueError(f"it is a ViT of width {width}, whose number of heads is not known")
    depth = sum(name.endswith("query.bias") for name in weights)
    params = {f"block{i}": block(f"encoder.layer.{i}") for i in range(depth)} | {
        "patch": layer("embeddings.patch_embeddings.projection"),
        "positions": positions[1:].reshape(1, grid, grid, width),
        "token": weights["embeddings.cls_token"][0, 0] + positions[0],
        "norm": layer("layernorm"),
    }
    patch = weights["embeddings.patch_embeddings.projection.weight"].shape[-1]
    return VisionTransformer(width, depth, patch, grid, dinov2), {"params": params}
