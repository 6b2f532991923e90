"""Resizing as PyTorch does it, since that is what pretrained weights expect."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.common.arrays import HIGHEST


def bicubic(x: Array, side: int) -> Array:
    """(rows, height, width, channels) to side × side. `jax.image` uses another cubic."""
    down, across = (_weights(old, side) for old in x.shape[1:3])
    return jnp.einsum("ah,nhwc,bw->nabc", down, x, across, precision=HIGHEST).astype(x.dtype)


def _weights(old: int, new: int) -> np.ndarray:
    """Keys' kernel at a = −0.75, with the edge pixels repeated."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t = np.abs(centres - taps)
    kernel = np.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    weights = np.zeros((new, old), np.float32)
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1)), kernel)
    return weights


def central_square(x: Array, side: int) -> Array:
    """The middle of each image, at side × side. Shrinking smooths first, as Pillow does."""
    short = min(x.shape[1:3])
    top, left = ((length - short) // 2 for length in x.shape[1:3])
    x = x[:, top : top + short, left : left + short]
    return jax.image.resize(x, (x.shape[0], side, side, x.shape[3]), "cubic")
