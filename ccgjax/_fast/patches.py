"""A convolution whose derivative is matrix products of patches.

On a CPU, XLA's own convolution gradients are ten times slower inside a compiled loop than outside.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax._fast import backend

Convolution = Callable[[Array, Array, int], Array]


def with_patch_gradient(conv: Convolution) -> Convolution:
    """For `nets.operations.conv`. On an accelerator it is returned as it is."""

    def tangent(stride: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
        return jax.jvp(lambda x, kernel: _by_patches(x, kernel, stride), primals, tangents)

    def forward(x: Array, kernel: Array, stride: int) -> Array:
        # XLA falls back to a naive loop for an image that is smaller than the kernel.
        return (_by_patches if min(x.shape[1:3]) < len(kernel) else conv)(x, kernel, stride)

    fast = jax.custom_jvp(forward, nondiff_argnums=(2,))
    fast.defjvp(tangent)
    return fast if backend.tuning().cpu_kernels else conv


def _by_patches(x: Array, kernel: Array, stride: int) -> Array:
    (_, height, width, _), size = x.shape, len(kernel)
    x = jnp.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
    steps = (1, stride, stride, 1)
    taps = [
        jax.lax.slice(x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), steps)
        for i, j in np.ndindex(size, size)
    ]
    return jnp.concatenate(taps, -1) @ kernel.reshape(-1, kernel.shape[3])
