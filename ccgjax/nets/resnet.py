"""The slim ResNet18 of the continual-learning literature."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ccgjax.common.arrays import widened
from ccgjax.embedding import SOWN
from ccgjax.nets.layers import ConvNorm, checked_images, choose_operations


class ResNet18(nn.Module):
    """A 3×3 stem, eight residual blocks and a global average, giving 8 × width features.

    Attributes:
        width: channels in the first stage. The paper's "six times fewer filters" than 64 is 11.
        norm: "instance" (the paper's), "batch" or "layer".
        fast: False uses XLA's own convolutions, and True those tuned for CPUs, which have no
            forward-mode derivative. By default it uses what suits the device. The parameters
            and the results are the same.
    """

    width: int = 11
    norm: str = "instance"
    fast: bool | None = None

    @nn.compact
    def __call__(self, x: Array, mask: Array | None = None, train: bool = False) -> Array:
        x = checked_images(x, "ResNet18", self.width, self.norm)
        ops = choose_operations(self, x, self.fast, x.shape[2] * max(self.width, x.shape[3]))
        mask = jnp.ones(len(x), bool) if mask is None else mask

        def layer(name: str, x: Array, size: int, old: int, new: int, stride: int = 1) -> Array:
            unit = ConvNorm((size, size, old, new), stride, self.norm, ops, name=name)
            return unit(x, mask, train)

        old = self.width
        x = nn.relu(layer("stem", ops.pack(x), 3, x.shape[-1], old))
        for block in range(8):
            new = self.width << block // 2
            stride = new // old
            skip = x if stride == 1 else layer(f"block{block}_skip", x, 1, old, new, stride)
            x = nn.relu(layer(f"block{block}_first", x, 3, old, new, stride))
            x = nn.relu(layer(f"block{block}_second", x, 3, new, new) + skip)
            old = new
            if block % 2 and self.is_mutable_collection(SOWN):
                self.sow(SOWN, f"hidden{block // 2}", ops.spatial_mean(widened(x), new))
        return ops.spatial_mean(widened(x), old)
