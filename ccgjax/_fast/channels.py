"""The operations of `nets/operations.py`, on channels padded with zeros to a multiple of 8.

Tensor cores need such widths, and the paper's ResNet has 11, 22 and 44.
"""

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class PaddedChannels(NamedTuple):
    plain: ModuleType

    def pack(self, images: Array) -> Array:
        return _padded(images, -1)

    def conv(self, x: Array, kernel: Array, stride: int) -> Array:
        return self.plain.conv(x, _padded(_padded(kernel, -1), -2), stride)

    def max_pool(self, x: Array) -> Array:
        return self.plain.max_pool(x)

    def spatial_mean(self, x: Array, channels: int) -> Array:
        return self.plain.spatial_mean(x, channels)[:, :channels]

    def affine(self, x: Array, scale: Array, shift: Array) -> Array:
        return self.plain.affine(x, _padded(scale, -1), _padded(shift, -1))


def _padded(array: Array, axis: int) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % 8)
    return jnp.pad(array, widths)
