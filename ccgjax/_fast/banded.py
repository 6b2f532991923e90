"""The twins of `nets.operations` for a narrow network on an accelerator.

Each row of pixels is one vector, so activations are (images, height, width × channels), and a
convolution is one product with a banded matrix. That does about width / 3 times the arithmetic.
But it fills the matrix units, which a few channels do not, and under `vmap` it is one batched
product, where cuDNN would take the runs in turn.
"""

import jax
import jax.numpy as jnp
from jax import Array

#: The most numbers in a row of pixels. Beyond it, the band's zeros cost more than it saves.
LONGEST_ROW = 1000


def pack(images: Array) -> Array:
    """From (images, height, width, channels) to the layout of the functions below."""
    count, height, width, channels = images.shape
    return images.reshape(count, height, width * channels)


def conv(x: Array, kernel: Array, stride: int) -> Array:
    """Convolves with a (size, size, in, out) kernel, padding each side with size // 2 zeros."""
    size, (count, height, length) = len(kernel), x.shape
    x = jnp.pad(x, [(0, 0), (size // 2, size // 2), (0, 0)])
    shifted = [
        jax.lax.slice(x, (0, i, 0), (count, i + height, length), (1, stride, 1))
        for i in range(size)
    ]
    factors = jnp.concatenate(shifted, -1), _band(kernel, length // kernel.shape[2], stride)
    # Fusing what comes before into the product makes XLA's Triton pass abort on some shapes.
    return jnp.matmul(*jax.lax.optimization_barrier(factors))


def _band(kernel: Array, width: int, stride: int) -> Array:
    """The matrix that takes `size` rows of pixels, laid end to end, to one row of the result."""
    size, _, old, new = kernel.shape
    places, padded = -(-width // stride), width + size - 1
    # Copies of the kernel, laid end to end and then cut into shorter lines, each start a stride
    # later than the one before. The gradient undoes that, and so reads only the band itself.
    line = jnp.pad(kernel, [(0, 0), (0, padded + stride - size), (0, 0), (0, 0)])
    copies = jnp.tile(line, (1, places, 1, 1))[:, : places * padded]
    lines = copies.reshape(size, places, padded, old, new)[:, :, size // 2 : size // 2 + width]
    return lines.transpose(0, 2, 3, 1, 4).reshape(size * width * old, places * new)


def max_pool(x: Array, channels: int) -> Array:
    """The maximum of each 2×2 block. An odd side gets a last block of its own."""
    count, height, width = len(x), x.shape[1], x.shape[2] // channels
    padding = [(0, 0), (0, height % 2), (0, width % 2 * channels)]
    blocks = jnp.pad(x, padding, constant_values=-jnp.inf)
    blocks = blocks.reshape(count, -(-height // 2), 2, -(-width // 2), 2, channels)
    top, bottom = (_larger(blocks[:, :, i, :, 0], blocks[:, :, i, :, 1]) for i in range(2))
    return pack(_larger(top, bottom))


def _larger(first: Array, second: Array) -> Array:
    """In a tie the first gets the whole gradient, as it does in XLA's pooling."""
    return jnp.where(first < second, second, first)


def spatial_mean(x: Array, channels: int) -> Array:
    """The mean over pixels, (images, channels)."""
    return x.mean(1).reshape(len(x), x.shape[2] // channels, channels).mean(1)


def affine(x: Array, scale: Array, shift: Array) -> Array:
    """x * scale + shift, both of which are (images, channels)."""
    scale, shift = (jnp.tile(a, x.shape[2] // a.shape[1])[:, None] for a in (scale, shift))
    return x * scale + shift
