"""Pretrained networks, with weights from Hugging Face or a folder."""

import json
import os
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import Key, PyTree
from ccgjax.checks import InputError, explained, require_at_least, require_one_of
from ccgjax.common.hub import hub_file, hub_file_if_any
from ccgjax.common.rows import blank_padding
from ccgjax.embedding import SOWN, Embedding, as_floats, from_passes
from ccgjax.nets import imagenet, layouts
from ccgjax.nets.configs import Config, config_of, is_timms, require_known
from ccgjax.nets.resize import central_square
from ccgjax.nets.transformer import VisionTransformer

#: Each at one revision, so that a result does not change when its repository does.
REPOSITORIES = {
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "vit-base": ("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"),
    "vit-base-21k": (
        "timm/vit_base_patch16_224.augreg_in21k",
        "bb70896cd6bffdd579c3d4f7284f39d0c4ab46c3",
    ),
}
# RanPAC's code gives it pixels from 0 to 1, though it was trained on −1 to 1.
_CONFIGS = {"vit-base-21k": Config(pixels=(0.0, 1.0))}
#: Sentence encoders, likewise.
ENCODERS = {
    "all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_ENCODERS_OWNER = "sentence-transformers/"
USUAL_SIZE = 224
_FILE = "model.safetensors"
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
# Each channel's mean and deviation, for pixels from 0 to 1. The ViT alone was trained without them.
_IMAGENET_STATISTICS = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Network(NamedTuple):
    """A backbone as it was read, and how its images are prepared."""

    module: Any
    variables: dict[str, Any]
    size: int
    mean: Any
    deviation: Any

    def inputs(self, x: Array, mask: Array) -> Array:
        pixels = central_square(_images(blank_padding(as_floats(x), mask)), self.size) / 2 + 0.5
        scaled = ((pixels - self.mean) / self.deviation).astype(pixels.dtype)
        return jnp.broadcast_to(scaled, (*scaled.shape[:3], 3))


def pretrained(backbone: str | os.PathLike[str], *, size: int = USUAL_SIZE) -> Embedding:
    """An embedding whose `init` gives pretrained weights, to train further or to keep frozen.

    It takes grey or RGB images of any size, as uint8 or as floats from −1 to 1.

    Args:
        backbone: "resnet18", "dinov2-small", "vit-base" or "vit-base-21k"; any ViT or DINOv2 on
            Hugging Face, as "owner/name" or "owner/name@revision"; or a folder with the
            `model.safetensors` of one, and its config files. A download happens once.
        size: the middle of each image is resized to this many pixels a side. For a transformer it
            must be a multiple of its patches' side, which is 14 for DINOv2 and 16 for most ViTs.
    """
    network = read_network(backbone, size)

    def init(key: Key, x: Array) -> tuple[PyTree, PyTree]:
        stats = jax.tree.map(jnp.asarray, network.variables)
        return stats.pop("params"), stats

    def run(
        sows: bool, params: PyTree, stats: PyTree, x: Array, mask: Array, key: Key, train: bool
    ) -> tuple[Array, PyTree, PyTree]:
        variables, mutable = {"params": params, **stats}, [SOWN] if sows else []
        z, sown = network.module.apply(variables, network.inputs(x, mask), mutable=mutable)
        return z, stats, sown.get(SOWN, {})

    return from_passes(init, run)


def read_network(backbone: str | os.PathLike[str], size: int) -> Network:
    require_at_least(1, size=size)
    path, config = weights_file(backbone), _config(backbone)
    module, variables = _read(path, config)
    is_transformer = isinstance(module, VisionTransformer)
    if is_transformer and size % module.patch:
        raise InputError(
            f"{backbone} needs a size that is a multiple of {module.patch}, not {size}"
        )
    usual = (0.5, 0.5) if is_transformer and not module.gains else _IMAGENET_STATISTICS
    return Network(module, variables, size, *(config.pixels or usual))


def repository_of(backbone: str | os.PathLike[str]) -> tuple[str, str] | None:
    """Its name and revision on Hugging Face. None for a path, which wins where it could be both."""
    if not isinstance(backbone, str):
        return None
    if backbone in REPOSITORIES:
        return REPOSITORIES[backbone]
    if (name := backbone.removeprefix(_ENCODERS_OWNER)) in ENCODERS:
        return _ENCODERS_OWNER + name, ENCODERS[name]
    found = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?", backbone)
    if not found or Path(backbone).exists() or backbone.endswith(".safetensors"):
        return None
    return found[1], found[2] or "main"


def commit_of(backbone: str) -> str | None:
    """Returns the commit that a repository's name means today. A preset or a folder has none."""
    source = repository_of(backbone)
    if not source or backbone in REPOSITORIES or source[1] in ENCODERS.values():
        return None
    commit = _downloaded(backbone, "config.json").parent.name  # the cache's folder for a snapshot
    if hub_file_if_any(
        "model", source[0], commit, ADAPTER_FILES[0], otherwise="a folder works too"
    ):
        raise _has_an_adapter(backbone, ADAPTER_FILES[0])
    return commit


def config_checksum(backbone: str) -> str:
    """Sums up what the config files say, so that saving them anew changes nothing."""
    heads, epsilon, pixels = _config(backbone)
    said = heads, epsilon, pixels and np.asarray(pixels, np.float32).tolist()
    return f"{zlib.crc32(repr(said).encode()):08x}"


def require_no_adapter(folder: Path) -> None:
    for name in ADAPTER_FILES:
        if (folder / name).exists():
            raise _has_an_adapter(folder, name)


def _has_an_adapter(backbone: object, name: str) -> InputError:
    return InputError(
        f"{backbone} has {name}, but ccgjax cannot apply an adapter such as LoRA from a "
        "file. Merge "
        "it into the weights, or give a folder without it"
    )


def weights_file(backbone: str | os.PathLike[str]) -> Path:
    if repository_of(backbone):
        _config(backbone)  # so that an architecture is refused before its weights are downloaded
        return _downloaded(backbone, _FILE)
    path = Path(backbone).expanduser()
    if not path.exists() and path.name == backbone:
        require_one_of("backbone", backbone, REPOSITORIES)
    if not (path := path if path.is_file() else path / _FILE).is_file():
        raise InputError(f"there are no weights at {path}")
    require_no_adapter(path.parent)
    return path


def _downloaded(backbone: Any, name: str) -> Path:
    source = repository_of(backbone)
    assert source
    otherwise = f"a folder with its {_FILE} works too"
    if backbone not in REPOSITORIES:
        otherwise = f"for its {name}; there is no folder of that name either"
    return hub_file("model", *source, name, otherwise=otherwise)


def _config(backbone: str | os.PathLike[str]) -> Config:
    if backbone in REPOSITORIES:
        return _CONFIGS.get(str(backbone), Config())

    def contents(name: str) -> dict[str, Any]:
        if repository_of(backbone):
            return json.loads(_downloaded(backbone, name).read_bytes())
        path = weights_file(backbone).with_name(name)
        return json.loads(path.read_bytes()) if path.is_file() else {}

    with explained(
        f"the config files of {backbone} cannot be used", AttributeError, TypeError, ValueError
    ):
        require_known(str(backbone), model := contents("config.json"))
        return config_of(model, {} if is_timms(model) else contents("preprocessor_config.json"))


def _read(path: Path, config: Config) -> tuple[Any, dict[str, Any]]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    with explained(
        f"{path} holds neither a ResNet-18 nor a vision transformer that can be used",
        ArithmeticError,
        LookupError,
        SafetensorError,
        TypeError,
        ValueError,
    ):
        weights = {name: a.astype(np.float32, copy=False) for name, a in load_file(path).items()}
        if "conv1.weight" in weights:
            module, variables = imagenet.convert(weights)
        else:
            module, variables = layouts.convert(weights, config.heads, config.epsilon)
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
