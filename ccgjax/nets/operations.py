"""The networks' array operations, as XLA provides them.

Their twins are in `_fast/convolutions.py` for a CPU, and in `_fast/banded.py` for an accelerator.
"""

import jax
from flax import linen as nn
from jax import Array


def pack(images: Array) -> Array:
    """From (rows, height, width, channels) to the layout of the functions below."""
    return images


def conv(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves with a (size, size, in, out) kernel, padding each side with size // 2 zeros."""
    padding = [(len(kernel) // 2, len(kernel) // 2)] * 2
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layouts)


def max_pool(x: Array, channels: int) -> Array:
    """The maximum of each 2×2 block. An odd side gets a last block of its own."""
    return nn.max_pool(x, (2, 2), (2, 2), "SAME")


def spatial_mean(x: Array, channels: int) -> Array:
    """The mean over pixels, (rows, channels)."""
    return x.mean((1, 2))


def affine(x: Array, scale: Array, shift: Array) -> Array:
    """x * scale + shift, both of which are (rows, channels)."""
    return x * scale[:, None, None] + shift[:, None, None]
