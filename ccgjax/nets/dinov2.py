"""DINOv2's vision transformer (Oquab et al., 2023), and its weights as transformers stores them."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from ccgjax.nets.resize import bicubic

PATCH, HEAD = 14, 64


class Block(nn.Module):
    """Attention, then an MLP. With `first_only`, just the first token's output is computed."""

    first_only: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, asked = x.shape[-1], slice(1 if self.first_only else None)

        def heads(name: str, x: Array) -> Array:
            return nn.Dense(width, name=name)(x).reshape(len(x), -1, width // HEAD, HEAD)

        def gain(name: str) -> Array:
            return self.param(name, nn.initializers.ones, (width,))

        h = nn.LayerNorm(1e-6, name="norm1")(x)
        x, query = x[:, asked], heads("query", h[:, asked])
        h = jax.nn.dot_product_attention(query, heads("key", h), heads("value", h))
        x += gain("gain1") * nn.Dense(width, name="dense")(h.reshape(x.shape))
        h = nn.Dense(4 * width, name="fc1")(nn.LayerNorm(1e-6, name="norm2")(x))
        return x + gain("gain2") * nn.Dense(width, name="fc2")(nn.gelu(h, approximate=False))


class DINOv2(nn.Module):
    """Gives the class token. `grid` is the side of the stored position embeddings, in patches."""

    width: int = 384
    depth: int = 12
    grid: int = 37

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows, side, zeros = len(x), x.shape[1] // PATCH, nn.initializers.zeros
        patches = x.reshape(rows, side, PATCH, side, PATCH, 3).swapaxes(2, 3)
        x = nn.Dense(self.width, name="patch")(patches.reshape(rows, side * side, -1))
        positions = self.param("positions", zeros, (1, self.grid, self.grid, self.width))
        # Below 16×16 it was trained only at 7×7. Sampling other small grids directly aliases.
        positions = bicubic(positions, 7 if side < 12 else max(side, 16))
        x += bicubic(positions, side).reshape(side * side, -1)
        token = self.param("token", zeros, (self.width,))
        x = jnp.concatenate([jnp.broadcast_to(token, (rows, 1, self.width)), x], 1)
        for i in range(self.depth):
            x = Block(first_only=i == self.depth - 1, name=f"block{i}")(x)
        return nn.LayerNorm(1e-6, name="norm")(x[:, 0])


def convert(weights: Mapping[str, np.ndarray]) -> tuple[nn.Module, dict[str, Any]]:
    """The module that fits the weights, and its variables."""

    def layer(name: str) -> dict[str, np.ndarray]:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if weight.ndim == 4:
            weight = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        return {"scale" if weight.ndim == 1 else "kernel": weight.T, "bias": bias}

    def block(at: str) -> dict[str, Any]:
        names = ["norm1", "norm2", "mlp.fc1", "mlp.fc2", "attention.output.dense"]
        names += [f"attention.attention.{name}" for name in ("query", "key", "value")]
        gains = {f"gain{i}": weights[f"{at}.layer_scale{i}.lambda1"] for i in (1, 2)}
        return gains | {name.rpartition(".")[2]: layer(f"{at}.{name}") for name in names}

    positions = weights["embeddings.position_embeddings"][0]
    width, grid = positions.shape[1], math.isqrt(len(positions) - 1)
    depth = sum(name.endswith("norm1.bias") for name in weights)
    params = {f"block{i}": block(f"encoder.layer.{i}") for i in range(depth)} | {
        "patch": layer("embeddings.patch_embeddings.projection"),
        "positions": positions[1:].reshape(1, grid, grid, width),
        "token": weights["embeddings.cls_token"][0, 0] + positions[0],
        "norm": layer("layernorm"),
    }
    return DINOv2(width, depth, grid), {"params": params}
