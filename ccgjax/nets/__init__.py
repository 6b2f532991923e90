"""Networks. This is the only package that imports Flax."""

from ccgjax.nets.cpu import split_over_cores
from ccgjax.nets.mlp import MLP
from ccgjax.nets.nnx import from_nnx
from ccgjax.nets.resnet import ResNet18

__all__ = ["MLP", "ResNet18", "from_nnx", "split_over_cores"]
