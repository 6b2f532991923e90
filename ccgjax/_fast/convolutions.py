"""The operations of `nets/operations.py`, in forms that are faster on a CPU.

- Activations are (height, width, rows × channels). Eleven channels leave vector lanes idle;
  merged with the rows they fill them, and every shift and stride falls on an outer axis.
- 3×3 convolutions are Winograd's F(4×4, 3×3) (Lavin and Gray, 2016): a quarter of the
  multiplications, all in matrix products. That also avoids XLA's own convolution gradients,
  which are ten times slower inside a compiled loop than outside one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ccgjax._fast.backend import unfused

# Along one axis, 4 outputs = _OUT @ ((_KERNEL @ 3 weights) * (_IN @ 6 inputs)). The matrices
# evaluate and interpolate polynomials at 0, ±1, ±2 and infinity.
_POINTS = np.array([0, 1, -1, 2, -2])


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_IN = np.linalg.inv(_evaluation(6)).T.round(12).astype(np.float32)
_KERNEL = _evaluation(3).astype(np.float32)
_OUT = _evaluation(4).T.astype(np.float32)


def _shift(x: Array, axis: int, by: int) -> Array:
    """Entry i of the result is entry i + by, or zero past the edge."""
    edges = [(-by, by, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), edges)


def _mix(matrix: np.ndarray, planes: Sequence[Array], axis: int) -> Array:
    """matrix @ planes as one elementwise pass, with the matrix's rows along a new axis."""
    columns = matrix.T.reshape(*matrix.T.shape, *[1] * (planes[0].ndim - axis))
    terms = [jnp.expand_dims(p, axis) * c for p, c in zip(planes, columns, strict=True)]
    return functools.reduce(jnp.add, terms)


def _spread_axis(x: Array, axis: int, halo: bool) -> Array:
    """Cuts an axis into tiles of 4, and puts each tile's 6 coefficients on a new second axis.

    As the first, it would have XLA read all of x six times over, from beyond the cache.
    """
    tiles = x.reshape(*x.shape[:axis], -1, 4, *x.shape[axis + 1 :])
    planes = list(jnp.moveaxis(tiles, axis + 1, 0))
    if not halo:
        return _mix(_OUT.T, planes, 1)
    return _mix(_IN, [_shift(planes[3], axis, -1), *planes, _shift(planes[0], axis, 1)], 1)


def _gather_axis(x: Array, axis: int, halo: bool) -> Array:
    """The transpose of `_spread_axis`, but for a last reshape. Here coefficients come first."""
    if not halo:
        return _mix(_OUT, list(x), axis + 1)
    # Of a tile's coefficients, only the first and the last involve its neighbours.
    neighbours = np.zeros((4, 2), np.float32)
    neighbours[3, 0], neighbours[0, 1] = _IN[0, 0], _IN[5, 5]
    planes = [*x, _shift(x[0], axis, 1), _shift(x[5], axis, -1)]
    return _mix(np.hstack([_IN.T[1:5], neighbours]), planes, axis + 1)


def _both_axes(matrix: np.ndarray) -> Array:
    """A transform of one axis, applied to both axes of a single tile."""
    return jnp.asarray(np.einsum("ah,bw->abhw", matrix, matrix).reshape(36, -1))


def _pass(f: Callable[..., Array], x: Array, axis: int, halo: bool) -> Array:
    """A pass along the width swaps the first two axes as it reads, which then costs nothing."""
    return unfused(lambda x: f(x.swapaxes(0, 1) if axis else x, axis, halo))(x)


def _spread(x: Array, channels: int, halo: bool) -> Array:
    """From pixels to (36, tiles × rows, channels): inputs if `halo`, or else output gradients."""
    if x.shape[:2] == (4, 4):
        x = _both_axes(_IN[:, 1:5] if halo else _OUT.T) @ x.reshape(16, -1)
    else:
        x = _pass(_spread_axis, _pass(_spread_axis, x, 0, halo), 2, halo)
    return x.reshape(36, -1, channels)


def _gather(x: Array, height: int, width: int, halo: bool) -> Array:
    """The transpose of `_spread`."""
    if (height, width) == (4, 4):
        x = _both_axes(_IN[:, 1:5] if halo else _OUT.T).T @ x.reshape(36, -1)
    else:
        x = _pass(_gather_axis, x.reshape(6, 6, height // 4, width // 4, -1), 2, halo)
        x = _pass(_gather_axis, x.reshape(6, height // 4, width, -1), 0, halo)
    return x.reshape(height, width, -1)


@jax.jit
def _winograd_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    inputs = _spread(x, kernel.shape[2], halo=True)
    weights = (_both_axes(_KERNEL) @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])
    return _gather(inputs @ weights, x.shape[0], x.shape[1], halo=False), (inputs, weights)


@jax.jit
def _winograd_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    inputs, weights = saved
    spread = _spread(grad, weights.shape[2], halo=False)
    d_inputs = jnp.einsum("apo,aio->api", spread, weights)
    d_weights = jnp.einsum("api,apo->aio", inputs, spread)
    d_kernel = (_both_axes(_KERNEL).T @ d_weights.reshape(36, -1)).reshape(3, 3, *weights.shape[1:])
    return _gather(d_inputs, grad.shape[0], grad.shape[1], halo=True), d_kernel


@jax.jit
def _strided_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    (height, width, _), (size, _, old, new) = x.shape, kernel.shape

    def taps(x: Array) -> list[Array]:
        x = jnp.pad(x, [(size // 2, 0), (size // 2, 0), (0, 0)])
        return [
            lax.slice(x, (i, j, 0), (i + height - 1, j + width - 1, x.shape[2]), (2, 2, 1))
            for i, j in np.ndindex(size, size)
        ]

    patches = jnp.concatenate([tap.reshape(-1, old) for tap in unfused(taps)(x)], axis=1)
    y = unfused(jnp.dot)(patches, kernel.reshape(-1, new))
    return y.reshape(height // 2, width // 2, -1), (patches, kernel)


@jax.jit
def _strided_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    patches, kernel = saved
    height, width, _ = grad.shape
    grad = grad.reshape(-1, kernel.shape[3])

    def weave(taps: list[Array], axis: int) -> Array:
        if len(taps) == 1:
            return jnp.stack([taps[0], jnp.zeros_like(taps[0])], axis + 1)
        return jnp.stack([taps[1], taps[2] + _shift(taps[0], axis, 1)], axis + 1)

    taps = [[(grad @ w.T).reshape(height, width, -1) for w in row] for row in kernel]
    d_x = unfused(lambda taps: weave([weave(row, 1) for row in taps], 0))(taps)
    return d_x.reshape(2 * height, 2 * width, -1), (patches.T @ grad).reshape(kernel.shape)


def _with_gradient(forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    f = jax.custom_vjp(lambda *args: forward(*args)[0])
    f.defvjp(forward, backward)
    return f


_winograd = _with_gradient(_winograd_forward, _winograd_backward)
_strided = _with_gradient(_strided_forward, _strided_backward)
_copy = unfused(lambda x: x)
_stored = _with_gradient(lambda x: (_copy(x), None), lambda _, grad: (_copy(grad),))


def pack(images: Array) -> Array:
    """From (rows, height, width, channels) to (height, width, rows × channels)."""
    return images.transpose(1, 2, 0, 3).reshape(*images.shape[1:3], -1)


def conv(x: Array, kernel: Array, stride: int) -> Array:
    """A 3×3 or 1×1 kernel, at stride 1 or 2."""
    if len(kernel) == stride == 1:
        return (x.reshape(-1, kernel.shape[2]) @ kernel[0, 0]).reshape(*x.shape[:2], -1)
    (height, width, _), tile = x.shape, 4 if stride == 1 else 2
    x = jnp.pad(x, [(0, -height % tile), (0, -width % tile), (0, 0)])
    return _winograd(x, kernel)[:height, :width] if stride == 1 else _strided(x, kernel)


def max_pool(x: Array, channels: int) -> Array:
    """The maximum of each 2×2 block. An odd side gets a last block of its own."""
    x = jnp.pad(x, [(0, x.shape[0] % 2), (0, x.shape[1] % 2), (0, 0)], constant_values=-jnp.inf)
    x = x.reshape(x.shape[0] // 2, 2, x.shape[1] // 2, 2, -1)
    return jnp.maximum(*(jnp.maximum(x[:, i, :, 0], x[:, i, :, 1]) for i in range(2)))


def spatial_mean(x: Array, channels: int) -> Array:
    """The mean over pixels, (rows, channels)."""
    return _stored(x.sum((0, 1))).reshape(-1, channels) / (x.shape[0] * x.shape[1])


def affine(x: Array, scale: Array, shift: Array) -> Array:
    """x * scale + shift, both of which are (rows, channels)."""
    return x * _stored(scale.ravel()) + _stored(shift.ravel())
