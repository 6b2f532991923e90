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
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import Embedding, as_floats
from ccgjax.nets import dinov2, imagenet
from ccgjax.nets.resize import central_square

REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "dinov2-small": "facebook/dinov2-small"}
_FILE = "model.safetensors"
# ImageNet's channel statistics, for pixels from 0 to 1. Both networks were trained with them.
USUAL_SIZE = 224
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def pretrained(backbone: str | os.PathLike[str], *, size: int = USUAL_SIZE) -> Embedding:
    """An embedding whose `init` gives pretrained weights, to train further or to keep frozen.

    It takes grey or RGB images of any size, as uint8 or as floats from −1 to 1.

    Args:
        backbone: "resnet18" or "dinov2-small", which are downloaded once; or a folder that holds
            the `model.safetensors` of either.
        size: the middle of each image is resized to this many pixels a side. For DINOv2 it must
            be a multiple of 14.
    """
    require_at_least(1, size=size)
    module, variables = _read(weights_file(backbone))
    if isinstance(module, dinov2.DINOv2) and size % dinov2.PATCH:
        raise InputError(f"DINOv2 needs a size that is a multiple of {dinov2.PATCH}, not {size}")

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        stats = jax.tree.map(jnp.asarray, variables)
        return stats.pop("params"), stats

    def apply(
        params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree]:
        pixels = central_square(_images(blank_padding(as_floats(x), mask)), size) / 2 + 0.5
        scaled = ((pixels - _MEAN) / _DEVIATION).astype(pixels.dtype)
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
    from huggingface_hub import hf_hub_download  # imported late, as it is slow

    repository = REPOSITORIES[str(backbone)]
    with explained(f"could not download {repository} (a folder with its {_FILE} works too)"):
        return Path(hf_hub_download(repository, _FILE))


def _read(path: Path) -> tuple[Any, dict[str, Any]]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    with explained(
        f"{path} holds neither a ResNet-18 nor a DINOv2",
        LookupError,
        SafetensorError,
        TypeError,
        ValueError,
    ):
        weights = {name: array.astype(np.float32) for name, array in load_file(path).items()}
        module, variables = (imagenet if "conv1.weight" in weights else dinov2).convert(weights)
        wanted = jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, 14, 14, 3)))
        if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, wanted):
            raise ValueError("its arrays have other shapes")
    return module, variables


def _images(x: Array) -> Array:
    images = x[..., None] if x.ndim == 3 else x
    if images.ndim != 4 or images.shape[3] not in (1, 3):
        raise InputError(f"a backbone needs grey or RGB images, not inputs of shape {x.shape[1:]}")
    return images
