"""What a pretrained network's config files say that its weights do not."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ccgjax.checks import InputError

_MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
_SIZES = "tiny|small|base|large|huge|giant|gigantic"
_TIMM_NAMES = rf"resnet18|(vit|deit)_({_SIZES})_patch\d+_(\d+|(reg4_)?dinov2)"
# Arguments of timm's that the weights show, that we read, or that do not change the features.
_HARMLESS = re.compile(r"depth|mlp_ratio|num_heads|num_classes|.*_size$|.*drop")


class Config(NamedTuple):
    """None stands for what is usual for the architecture.

    Attributes:
        epsilon: LayerNorm's.
        pixels: each channel's mean and deviation, for pixels from 0 to 1.
    """

    heads: int | None = None
    epsilon: float | None = None
    pixels: tuple[Any, Any] | None = None


def is_timms(model: Mapping[str, Any]) -> bool:
    return "architecture" in model


def require_known(backbone: str, model: Mapping[str, Any]) -> None:
    """Refuses, by its name, an architecture that would load wrongly or not at all."""
    if is_timms(model):
        name, known = model["architecture"], re.fullmatch(_TIMM_NAMES, model["architecture"])
        usual = {"in_chans": 3, "global_pool": "avg" if name == "resnet18" else "token"}
        given = {k: model[k] for k in usual if k in model} | model.get("model_args", {})
        odd = {k: v for k, v in given.items() if not (_HARMLESS.match(k) or usual.get(k) == v)}
    else:
        name = model.get("model_type", "vit")
        known, usual = name in _MODEL_TYPES, {"hidden_act": "gelu", "num_channels": 3}
        odd = {k: model[k] for k, v in usual.items() if model.get(k, v) != v}
    if not known or odd:
        details = " with " + ", ".join(f"{k} {v}" for k, v in odd.items()) if known else ""
        raise InputError(
            f"{backbone} is a {name}{details}, but a backbone must be a plain ViT, a DINOv2 or "
            "timm's resnet18"
        )


def config_of(model: Mapping[str, Any], processor: Mapping[str, Any]) -> Config:
    """From the contents of config.json and preprocessor_config.json. Either may be empty."""
    if is_timms(model):
        own = model.get("pretrained_cfg", model)
        heads = model.get("model_args", {}).get("num_heads")
        return Config(heads, pixels=_pixels(own.get("mean"), own.get("std")))
    mean, deviation = processor.get("image_mean"), processor.get("image_std")
    if not processor.get("do_normalize", True):
        mean, deviation = 0, 1
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    pixels = _pixels(mean, deviation, top=255 * factor)
    return Config(model.get("num_attention_heads"), model.get("layer_norm_eps"), pixels)


def _pixels(mean: Any, deviation: Any, top: float = 1) -> tuple[Any, Any] | None:
    """`top` is the value of white that these figures are for."""
    if mean is None or deviation is None:
        return None
    mean, deviation = (np.broadcast_to(np.divide(a, top), 3).astype("f") for a in (mean, deviation))
    if not (np.isfinite(mean).all() and (deviation > 0).all()):
        raise ValueError(f"its pixels have the mean {mean} and the deviation {deviation}")
    return mean, deviation
