"""The ImageNet ResNet-18 (He et al., 2016), and its weights as timm stores them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import linen as nn
from jax import Array

from ccgjax._fast.patches import with_patch_gradient
from ccgjax.nets import operations


class ImageNetResNet(nn.Module):
    """A 7×7 stem, a max-pool, eight residual blocks and a global average.

    BatchNorm keeps its stored statistics in training too: those of a small batch from a few
    classes would undo the pretraining.
    """

    width: int = 64

    @nn.compact
    def __call__(self, x: Array) -> Array:
        conv = with_patch_gradient(operations.conv)

        def layer(name: str, x: Array, size: int, new: int, stride: int = 1) -> Array:
            shape = (size, size, x.shape[-1], new)
            x = conv(x, self.param(name, nn.initializers.he_normal(), shape), stride)
            return nn.BatchNorm(use_running_average=True, name=f"{name}_norm")(x)

        x = nn.relu(layer("stem", x, 7, self.width, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), [(1, 1), (1, 1)])  # type: ignore[arg-type]
        for block in range(8):
            new = self.width << block // 2
            stride = new // x.shape[-1]
            skip = x if stride == 1 else layer(f"block{block}_skip", x, 1, new, stride)
            x = nn.relu(layer(f"block{block}_first", x, 3, new, stride))
            x = nn.relu(layer(f"block{block}_second", x, 3, new) + skip)
        return x.mean((1, 2))


def convert(weights: Mapping[str, np.ndarray]) -> tuple[nn.Module, dict[str, Any]]:
    """The module that fits the weights, and its variables."""
    layers = {"stem": ("conv1", "bn1")}
    for block in range(8):
        at = f"layer{block // 2 + 1}.{block % 2}"
        layers[f"block{block}_first"] = (f"{at}.conv1", f"{at}.bn1")
        layers[f"block{block}_second"] = (f"{at}.conv2", f"{at}.bn2")
        if block in (2, 4, 6):
            layers[f"block{block}_skip"] = (f"{at}.downsample.0", f"{at}.downsample.1")
    if sum(weight.ndim == 4 for weight in weights.values()) != len(layers):
        raise ValueError("its convolutions are not the 20 of a ResNet-18")

    params, stats = {}, {}
    for name, (conv, norm) in layers.items():
        params[name] = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)
        scale, bias = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
        params[f"{name}_norm"] = {"scale": scale, "bias": bias}
        stats[f"{name}_norm"] = {key: weights[f"{norm}.running_{key}"] for key in ("mean", "var")}
    return ImageNetResNet(len(weights["conv1.weight"])), {"params": params, "batch_stats": stats}
