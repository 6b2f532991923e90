"""The paper's ResNet18 on the kernels of `layers.c`, for a group of square images at a time."""

import ctypes
import functools
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np

LANES = 16

# Winograd's G, on both axes of a kernel.
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_WINOGRAD = np.kron(_G, _G).astype(np.float32)


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("layers.c"), f"{folder}/layers.so"
        flags = ["-O2", "-march=native", "-fno-math-errno", "-Wno-psabi", "-shared", "-fPIC"]
        subprocess.run(["gcc", *flags, source, "-o", built, "-lm"], check=True)
        return ctypes.CDLL(built)


def call(name, *arguments):
    pointers = (a.ctypes if isinstance(a, np.ndarray) else a for a in arguments)
    getattr(library(), name)(*pointers)


def vectors(*shape):
    """Aligned zeros, with room after them for the kernels' last, partial blocks."""
    size = math.prod(shape) * LANES
    raw = np.zeros(size + 128 * LANES, np.float32)
    start = -raw.ctypes.data % (4 * LANES) // 4
    return raw[start : start + size].reshape(*shape, LANES)


# Arrays are kept from step to step, as fresh memory costs more than the arithmetic.
@functools.cache
def kept_vectors(thread, owner, *shape):
    return vectors(*shape)


class Layer:
    """A convolution and its instance norm, which gathers its gradient over the groups."""

    def __init__(self, params, stride, relu, buffer):
        self.scale, self.offset = np.array(params["scale"]), np.array(params["offset"])
        kernel = np.array(params["kernel"])
        self.size, _, self.old, self.new = kernel.shape
        self.stride, self.relu, self.buffer, self.saved = stride, relu, buffer, {}
        self.is_winograd = self.old == self.new
        if self.is_winograd:
            flipped = kernel[::-1, ::-1].swapaxes(2, 3)
            self.weights, self.reverse = (_WINOGRAD @ k.reshape(9, -1) for k in (kernel, flipped))
            self.matrices = 36, self.old, self.new
        else:
            self.weights = kernel.reshape(-1, self.new)
            self.reverse, self.matrices = self.weights.T.copy(), (1, *self.weights.shape)
        self.blocks = vectors(self.matrices[0], *(-(-n // 4) for n in self.matrices[1:]))
        self.norm_totals = vectors(2, self.new)

    def forward(self, place, x, skip=None):
        """`place` is the group's number and the layer's name."""
        side = -(-len(x) // self.stride)
        y, out = (self.buffer((place, role), side, side, self.new) for role in ("y", "out"))
        if self.is_winograd:
            call("winograd", side, self.new, False, x, self.weights, y)
        else:
            call("direct", len(x), self.old, self.new, self.size, self.stride, x, self.weights, y)
        moments, sizes = self.buffer(place, 2, self.new), (side * side, self.new, self.relu)
        call("normalise", *sizes, y, self.scale, self.offset, skip, moments, out)
        self.saved[place[0]] = x, y, moments, out
        return out

    def backward(self, group, gradient, dx, add):
        """Writes the input's gradient to dx, or adds it, and turns `gradient` into the skip's."""
        x, y, moments, out = self.saved[group]
        dy, sizes = self.buffer("dy", *y.shape[:-1]), (len(y) ** 2, self.new, self.relu)
        arrays = y, self.scale, moments, out, gradient, dy, self.norm_totals
        call("normalise_gradient", *sizes, *arrays)
        if self.is_winograd:
            call("winograd_weight_gradient", len(x), self.new, x, dy, self.blocks)
            call("winograd", len(x), self.new, add, dy, self.reverse, dx)
            return
        if dx is not None and not add:
            dx.fill(0)
        sizes = len(x), self.old, self.new, self.size, self.stride
        call("direct_gradient", *sizes, x, self.reverse, dy, dx, self.blocks)

    def gradient(self):
        (count, old, new), (_, down, across, _) = self.matrices, self.blocks.shape
        blocks = self.blocks.reshape(count, down, across, 4, 4).swapaxes(2, 3)
        kernel = blocks.reshape(count, 4 * down, 4 * across)[:, :old, :new].reshape(count, -1)
        kernel = _WINOGRAD.T @ kernel if self.is_winograd else kernel
        scale, offset = self.norm_totals.sum(-1)
        shape = self.size, self.size, self.old, self.new
        return {"kernel": kernel.reshape(shape), "scale": scale, "offset": offset}


class ResNet:
    """One forward and one backward pass, with the parameters of `ccgjax.nets.ResNet18()`."""

    def __init__(self, params, thread):
        self.layers, self.buffer = {}, functools.partial(kept_vectors, thread)
        for name, layer in params.items():
            old, new = layer["kernel"].shape[2:]
            stride = 1 if name == "stem" else new // old
            self.layers[name] = Layer(layer, stride, not name.endswith("skip"), self.buffer)

    def forward(self, images):
        groups = range(0, len(images), LANES)
        return np.vstack([self._forward(first, images[first : first + LANES]) for first in groups])

    def backward(self, z_gradient):
        for first in range(0, len(z_gradient), LANES)[::-1]:
            self._backward(first, z_gradient[first : first + LANES])
        return {name: layer.gradient() for name, layer in self.layers.items()}

    def _forward(self, group, images):
        def layer(name, x, skip=None):
            return self.layers[name].forward((group, name), x, skip)

        x = self.buffer(group, *images.shape[1:])
        x[..., : len(images)] = np.moveaxis(images, 0, -1)
        x /= np.float32(127.5)
        x -= 1
        x = layer("stem", x)
        for block in (f"block{i}" for i in range(8)):
            skip = layer(f"{block}_skip", x) if f"{block}_skip" in self.layers else x
            x = layer(f"{block}_second", layer(f"{block}_first", x), skip)
        return x.mean((0, 1)).T[: len(images)]

    def _backward(self, group, z_gradient):
        last = self.layers["block7_second"].saved[group][-1]
        gradient = self.buffer("outer", *last.shape[:-1])
        gradient[:] = np.pad(z_gradient, [(0, LANES - len(z_gradient)), (0, 0)]).T / len(last) ** 2
        for block in (f"block{i}" for i in range(8)[::-1]):
            first, second = self.layers[f"{block}_first"], self.layers[f"{block}_second"]
            inner = self.buffer("inner", *gradient.shape[:-1])
            second.backward(group, gradient, inner, add=False)
            if skip := self.layers.get(f"{block}_skip"):
                below = self.buffer("outer", *first.saved[group][0].shape[:-1])
                skip.backward(group, gradient, below, add=False)
                gradient = below
            first.backward(group, inner, gradient, add=True)
        self.layers["stem"].backward(group, gradient, None, add=False)
