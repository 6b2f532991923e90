"""The slim ResNet18 of the continual-learning literature."""

import functools
import math
from types import ModuleType

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ccgjax.base import InputError, Key, require_at_least, require_one_of
from ccgjax.nets import cpu, stock

NORMS = ("instance", "batch", "layer")


@functools.partial(jax.jit, static_argnums=1)
def _initial_kernel(key: Key, shape: tuple[int, ...]) -> Array:
    # Under normalisation the weights' scale sets the effective step size. This is PyTorch's
    # scale, for which published learning rates were chosen. A flat draw compiles much sooner.
    draws = jax.random.uniform(key, (math.prod(shape),), minval=-1).reshape(shape)
    return draws * jnp.sqrt(3 * jnp.float32(1 / 3 / math.prod(shape[:-1])))


class ConvNorm(nn.Module):
    """A convolution, then a normalisation with a learnt scale and offset."""

    shape: tuple[int, int, int, int]
    stride: int
    norm: str
    ops: ModuleType

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        channels = self.shape[-1:]
        x = self.ops.conv(x, self.param("kernel", _initial_kernel, self.shape), self.stride)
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
def _image_moments(ops: ModuleType, x: Array, channels: int) -> Array:
    """Each image's first two moments in each channel. Every normalisation starts from them."""
    return jnp.stack([ops.spatial_mean(a, channels) for a in (x, x * x)])


@functools.partial(jax.jit, static_argnums=0)
def _normalise(ops: ModuleType, x: Array, moments: Array, scale: Array, offset: Array) -> Array:
    mean, square = moments
    scale = scale * jax.lax.rsqrt(jnp.maximum(square - mean * mean, 0) + 1e-5)
    return ops.affine(x, scale, offset - mean * scale)


class ResNet18(nn.Module):
    """A 3×3 stem, eight residual blocks and a global average, giving 8 × width features.

    Attributes:
        width: channels in the first stage. The paper's "six times fewer filters" than 64 is 11.
        norm: "instance" (the paper's), "batch" or "layer".
        fast: whether to use the operations tuned for CPUs. By default, only on a CPU. They have
            the same parameters and results, but no forward-mode derivative.
    """

    width: int = 11
    norm: str = "instance"
    fast: bool | None = None

    @nn.compact
    def __call__(self, x: Array, mask: Array | None = None, train: bool = False) -> Array:
        require_at_least(1, width=self.width)
        require_one_of("norm", self.norm, NORMS)
        x = x[..., None] if x.ndim == 3 else x
        if x.ndim != 4:
            raise InputError(f"ResNet18 needs images, not inputs of shape {x.shape[1:]}")
        if self.norm == "instance" and max(x.shape[1:3]) <= 8:
            raise InputError(
                f"images of {x.shape[1]}×{x.shape[2]} shrink to one pixel, which instance norm "
                "would erase; use the MLP or another norm"
            )
        mask = jnp.ones(len(x), bool) if mask is None else mask
        fast = jax.default_backend() == "cpu" if self.fast is None else self.fast
        ops = cpu if fast and not self.is_initializing() else stock  # stock traces sooner

        def layer(name: str, x: Array, size: int, old: int, new: int, stride: int = 1) -> Array:
            return ConvNorm((size, size, old, new), stride, self.norm, ops, name=name)(
                x, mask, train
            )

        old = self.width
        x = nn.relu(layer("stem", ops.pack(x), 3, x.shape[-1], old))
        for block in range(8):
            new = self.width << block // 2
            stride = new // old
            skip = x if stride == 1 else layer(f"block{block}_skip", x, 1, old, new, stride)
            x = nn.relu(layer(f"block{block}_first", x, 3, old, new, stride))
            x = nn.relu(layer(f"block{block}_second", x, 3, new, new) + skip)
            old = new
        return ops.spatial_mean(x, old)
