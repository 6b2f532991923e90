"""A shallow, wide network for small images, which learns much more than a ResNet in one pass."""

import functools

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from ccgjax.common.arrays import widened
from ccgjax.embedding import SOWN
from ccgjax.nets.layers import ConvNorm, checked_images, choose_operations


class ConvNet(nn.Module):
    """Three stages of two layers, each with a skip, and a global average: 4 × width features.

    The first layer reads whitened 4×4 patches at stride 2, and the later stages start with a
    max-pool. The attributes are those of `ResNet18`.
    """

    width: int = 32
    norm: str = "batch"
    fast: bool | None = None

    @nn.compact
    def __call__(self, x: Array, mask: Array | None = None, train: bool = False) -> Array:
        x = checked_images(x, "ConvNet", self.width, self.norm)
        mask = jnp.ones(len(x), bool) if mask is None else mask

        def layer(name: str, x: Array, size: int, old: int, new: int, pool: bool = False) -> Array:
            unit = ConvNorm((size, size, old, new), 1, self.norm, ops, pool, name=name)
            return nn.relu(unit(x, mask, train))

        patches = (_patches(x) @ _whitening(x.shape[-1])).astype(x.dtype)
        *_, side, old = patches.shape
        ops = choose_operations(self, x, self.fast, side * max(self.width, old))
        x = ops.pack(patches)
        for stage in range(3):
            new = self.width << stage
            x = layer(f"stage{stage}_first", x, 3 if stage else 1, old, new, pool=stage > 0)
            x, old = x + layer(f"stage{stage}_second", x, 3, new, new), new
            if self.is_mutable_collection(SOWN):
                self.sow(SOWN, f"hidden{stage}", ops.spatial_mean(widened(x), new))
        return ops.spatial_mean(widened(x), old)


def _patches(x: Array) -> Array:
    height, width = (side + side % 2 for side in x.shape[1:3])
    x = jnp.pad(x, [(0, 0), (1, height + 1 - x.shape[1]), (1, width + 1 - x.shape[2]), (0, 0)])
    return jnp.concatenate(
        [x[:, i : i + height : 2, j : j + width : 2] for i, j in np.ndindex(4, 4)], -1
    )


@functools.cache
def _whitening(channels: int) -> np.ndarray:
    """Σ^(−1/2) for a model of natural images, so it needs no data.

    Neighbouring pixels correlate at 0.92 and channels at 0.85. Without this, nearly all of a
    patch's variance is in its mean, and edges are learnt slowly.
    """
    places = np.array(list(np.ndindex(4, 4)))
    distances = np.linalg.norm(places[:, None] - places, axis=-1)
    variances, axes = np.linalg.eigh(
        0.25 * np.kron(0.92**distances, 0.85 + 0.15 * np.eye(channels))
    )
    return (axes / np.sqrt(variances + 0.005) @ axes.T).astype(np.float32)
