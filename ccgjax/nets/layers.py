"""What the convolutional networks are made of."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ccgjax._fast import backend, banded, convolutions
from ccgjax.base import Key
from ccgjax.checks import InputError, require_at_least, require_one_of
from ccgjax.common.arrays import widened
from ccgjax.nets import operations

NORMS = ("instance", "batch", "layer")


@functools.partial(jax.jit, static_argnums=1)
def _initial_kernel(key: Key, shape: tuple[int, ...]) -> Array:
    # Under normalisation the weights' scale sets the effective step size. This is PyTorch's
    # scale, for which published learning rates were chosen. A flat draw compiles much sooner.
    draws = jax.random.uniform(key, (math.prod(shape),), minval=-1).reshape(shape)
    return draws * jnp.sqrt(3 * jnp.float32(1 / 3 / math.prod(shape[:-1])))


class ConvNorm(nn.Module):
    """A convolution, then a normalisation with a learnt scale and offset.

    With `pool`, a 2×2 maximum comes between the two.
    """

    shape: tuple[int, int, int, int]
    stride: int
    norm: str
    ops: Any
    pool: bool = False

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        channels = self.shape[-1:]
        x = self.ops.conv(x, self.param("kernel", _initial_kernel, self.shape), self.stride)
        x = self.ops.max_pool(x, *channels) if self.pool else x
        scale = self.param("scale", nn.initializers.ones, channels)
        offset = self.param("offset", nn.initializers.zeros, channels)
        moments = _image_moments(self.ops, x, *channels)
        if self.norm == "layer":
            moments = jnp.broadcast_to(moments.mean(-1, keepdims=True), moments.shape)
        elif self.norm == "batch":
            moments = jnp.broadcast_to(self.batch_moments(moments, mask, train), moments.shape)
        return _normalise(self.ops, x, moments, scale, offset)

    def batch_moments(self, moments: Array, mask: Array, train: bool) -> Array:
        """The moments of the real rows in training, and their running average otherwise."""
        unit = jnp.zeros((2, 1, moments.shape[-1])).at[1].set(1)
        running = self.variable("batch_stats", "moments", lambda: unit)
        if not train:
            return running.value
        current = (moments * mask[:, None]).sum(1, keepdims=True) / jnp.maximum(mask.sum(), 1)
        running.value += 0.1 * mask.any() * (current - running.value)
        return current


# These two are jitted so that layers of one shape share a trace, which shortens every start.
@functools.partial(jax.jit, static_argnums=(0, 2))
def _image_moments(ops: Any, x: Array, channels: int) -> Array:
    """Each image's first two moments in each channel. Every normalisation starts from them."""
    x = widened(x)
    return jnp.stack([ops.spatial_mean(a, channels) for a in (x, x * x)])


@functools.partial(jax.jit, static_argnums=0)
def _normalise(ops: Any, x: Array, moments: Array, scale: Array, offset: Array) -> Array:
    mean, square = moments
    scale = scale * jax.lax.rsqrt(jnp.maximum(square - mean * mean, 0) + 1e-5)
    return ops.affine(x, scale, offset - mean * scale).astype(x.dtype)


def are_images(shape: tuple[int, ...]) -> bool:
    """Whether inputs of this shape suit a convolutional network."""
    _require_channels_last(shape)
    return len(shape) in (2, 3) and min(shape[:2]) > 8


def _require_channels_last(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > 8:
        raise InputError(
            f"inputs of shape {list(shape)} look like images with their channels first; put those "
            "last, with x.transpose(0, 2, 3, 1), or in PyTorch x.permute(0, 2, 3, 1)"
        )


def checked_images(x: Array, name: str, width: int, norm: str) -> Array:
    """With a channel axis. Both networks halve an image's sides three times."""
    require_at_least(1, width=width)
    require_one_of("norm", norm, NORMS)
    _require_channels_last(x.shape[1:])
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim != 4:
        raise InputError(f"{name} needs images, not inputs of shape {x.shape[1:]}")
    if norm == "instance" and max(x.shape[1:3]) <= 8:
        raise InputError(
            f"images of {x.shape[1]}×{x.shape[2]} shrink to one pixel, which instance norm "
            "would erase; use the MLP or another norm"
        )
    return x


def choose_operations(module: nn.Module, x: Array, fast: bool | None, row_length: int) -> Any:
    """The plain operations, or twins of theirs that suit the device.

    `row_length` is the network's most numbers in a row of pixels: its width times its channels.
    """
    if module.is_initializing() or fast is False:  # the plain ones trace soonest
        return operations
    tuning = backend.tuning()
    if fast or tuning.cpu_kernels:
        return convolutions if x.dtype == jnp.float32 else operations  # Winograd needs precision
    return banded if tuning.accelerator and row_length <= banded.LONGEST_ROW else operations
