"""Networks. This is the only package that imports Flax."""

from ccgjax._fast.devices import split_over_cores, split_over_devices
from ccgjax.nets.adapters import adapted
from ccgjax.nets.augment import augmented, mirrored
from ccgjax.nets.backbones import pretrained
from ccgjax.nets.convnet import ConvNet
from ccgjax.nets.fine_tuning import slowed
from ccgjax.nets.mlp import MLP
from ccgjax.nets.nnx import from_nnx
from ccgjax.nets.precision import mixed_precision
from ccgjax.nets.resnet import ResNet18
from ccgjax.nets.sentences import sentence_encoder

__all__ = [
    "MLP",
    "ConvNet",
    "ResNet18",
    "adapted",
    "augmented",
    "from_nnx",
    "mirrored",
    "mixed_precision",
    "pretrained",
    "sentence_encoder",
    "slowed",
    "split_over_cores",
    "split_over_devices",
]
