"""Pretrained networks, with weights from Hugging Face or a folder."""

import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError, explained, require_at_least, require_one_of
from ccgjax.common.hub import hub_file
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import Embedding, as_floats
from ccgjax.nets import imagenet, transformer
from ccgjax.nets.resize import central_square

#: Each at one revision, so that a result does not change when its repository does.
REPOSITORIES = {
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "vit-base": ("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"),
}
USUAL_SIZE = 224
_FILE = "model.safetensors"
# Each channel's mean and deviation, for pixels from 0 to 1. The ViT alone was trained without them.
_IMAGENET_STATISTICS = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def pretrained(backbone: str | os.PathLike[str], *, size: int = USUAL_SIZE) -> Embedding:
    """An embedding whose `init` gives pretrained weights, to train further or to keep frozen.

    It takes grey or RGB images of any size, as uint8 or as floats from −1 to 1.

    Args:
        backbone: "resnet18", "dinov2-small" or "vit-base", which are downloaded once; or a folder
            that holds the `model.safetensors` of one of them.
        size: the middle of each image is resized to this many pixels a side. For DINOv2 it must
            be a multiple of 14, and for the ViT of 16.
    """
    require_at_least(1, size=size)
    module, variables = _read(weights_file(backbone))
    mean, deviation = _IMAGENET_STATISTICS
    if isinstance(module, transformer.VisionTransformer):
        mean, deviation = (mean, deviation) if module.dinov2 else (0.5, 0.5)
        if size % module.patch:
            raise InputError(
                f"{backbone} needs a size that is a multiple of {module.patch}, not {size}"
            )

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        stats = jax.tree.map(jnp.asarray, variables)
        return stats.pop("params"), stats

    def apply(
        params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree]:
        pixels = central_square(_images(blank_padding(as_floats(x), mask)), size) / 2 + 0.5
        scaled = ((pixels - mean) / deviation).astype(pixels.dtype)
        z: Any = module.apply({"params": params, **stats}, scaled)
        return z, stats

    return Embedding(init, jax.jit(apply, static_argnums=5))


def weights_file(backbone: str | os.PathLike[str]) -> Path:
    if backbone not in REPOSITORIES:
        path = Path(backbone).expanduser()
        if not path.exists() and path.name == backbone:
            require_one_of("backbone", backbone, REPOSITORIES)
        if not (path := path if path.is_file() else path / _FILE).is_file():
            raise InputError(f"there are no weights at {path}")
        return path
    otherwise = f"a folder with its {_FILE} works too"
    return hub_file("model", *REPOSITORIES[str(backbone)], _FILE, otherwise=otherwise)


def _read(path: Path) -> tuple[Any, dict[str, Any]]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    with explained(
        f"{path} holds neither a ResNet-18 nor a vision transformer that can be used",
        LookupError,
        SafetensorError,
        TypeError,
        ValueError,
    ):
        weights = {name: array.astype(np.float32) for name, array in load_file(path).items()}
        family = imagenet if "conv1.weight" in weights else transformer
        module, variables = family.convert(weights)
        side = getattr(module, "patch", 16)
        wanted = jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, side, side, 3)))
        if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, wanted):
            raise ValueError("its arrays have other shapes")
    return module, variables


def _images(x: Array) -> Array:
    images = x[..., None] if x.ndim == 3 else x
    if images.ndim != 4 or images.shape[3] not in (1, 3):
        raise InputError(f"a backbone needs grey or RGB images, not inputs of shape {x.shape[1:]}")
    return images
