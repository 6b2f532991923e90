"""A vision transformer's weights, as transformers and timm store them."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ccgjax.nets.transformer import HEAD, VisionTransformer

Weights = Mapping[str, np.ndarray]

_PARTS = ("query", "key", "value")
# From either library's names to ours. The first pattern that fits a name's start is used.
_NAMES = {
    r"embeddings\.patch_embeddings\.projection|patch_embed\.proj": "patch",
    r"embeddings\.position_embeddings|pos_embed": "positions",
    r"(embeddings\.)?cls_token": "token",
    r"embeddings\.register_tokens|reg_token": "registers",
    r"(layer)?norm": "norm",
}
_BLOCK_NAMES = {
    **{rf"attention\.attention\.{part}": part for part in _PARTS},
    r"attn\.qkv": "qkv",
    r"attention\.output\.dense|attn\.proj": "dense",
    r"layernorm_before|norm1": "norm1",
    r"layernorm_after|norm2": "norm2",
    r"intermediate\.dense|mlp\.(fc1|weights_in)": "fc1",
    r"output\.dense|mlp\.(fc2|weights_out)": "fc2",
    r"layer_scale1\.lambda1|ls1\.gamma": "gain1",
    r"layer_scale2\.lambda1|ls2\.gamma": "gain2",
}
_UNUSED = r"(head|classifier|pooler|decoder)\.|(embeddings\.)?mask_token"
# The weights do not say how many heads there are. These are the counts of timm's standard sizes.
_TIMM_HEADS = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16, 1408: 16, 1536: 24, 1664: 16}


def convert(
    weights: Weights, heads: int | None, epsilon: float | None
) -> tuple[VisionTransformer, dict[str, Any]]:
    """The module that fits the weights, and its variables. An output layer is left out.

    The heads and LayerNorm's epsilon are those of a config file, if there is one.
    """
    timm, own = "pos_embed" in weights, _renamed(weights)
    width, gains = own["token"].shape[-1], "block0.gain1" in own
    depth = sum(name.endswith("norm1.bias") for name in own)

    positions, token = own["positions"][0], own["token"][0, 0]
    grid = math.isqrt(len(positions))
    if len(positions) > grid**2 or not timm:  # the first is the class token's
        grid, positions, token = math.isqrt(len(positions) - 1), positions[1:], token + positions[0]
    params: dict[str, Any] = {f"block{i}": _block(own, f"block{i}") for i in range(depth)}
    params |= {name: _layer(own, name) for name in ("patch", "norm")}
    params |= {"positions": positions.reshape(1, grid, grid, width), "token": token}
    if "registers" in own:
        params["registers"] = own["registers"][0]

    hidden, registers = len(own["block0.fc1.weight"]), len(params.get("registers", ()))
    resizing = "smoothed" if registers or (timm and not gains) else "direct"
    module = VisionTransformer(
        width=width,
        depth=depth,
        heads=heads or _usual_heads(width, timm, gains),
        hidden=hidden,
        gated=hidden == 2 * own["block0.fc2.weight"].shape[1],
        gains=gains,
        epsilon=epsilon or (1e-6 if timm or gains else 1e-12),
        patch=own["patch.weight"].shape[-1],
        grid=grid,
        resizing="by training grids" if gains and not registers else resizing,
        registers=registers,
    )
    return module, {"params": params}


def _renamed(weights: Weights) -> dict[str, np.ndarray]:
    """An array that we have no place for would change the features, so it is refused."""
    own = {}
    for stored, array in weights.items():
        name = re.sub(r"^(vit|dinov2|dinov2_with_registers)\.", "", stored)
        if re.match(_UNUSED, name):
            continue
        at, names = "", _NAMES
        if block := re.match(r"(?:encoder\.layer|blocks)\.(\d+)\.", name):
            at, names, name = f"block{block[1]}.", _BLOCK_NAMES, name[block.end() :]
        for theirs, ours in names.items():
            if found := re.fullmatch(rf"(?:{theirs})(?P<kind>\.weight|\.bias|)", name):
                own[at + ours + found["kind"]] = array
                break
        else:
            raise ValueError(f"it has {stored}, which is no part of a ViT or of DINOv2")
    for name in [name for name in own if ".qkv." in name]:
        pieces = np.split(own.pop(name), 3)
        own |= {name.replace("qkv", part): a for part, a in zip(_PARTS, pieces, strict=True)}
    return own


def _block(weights: Weights, at: str) -> dict[str, Any]:
    layers = (*_PARTS, "dense", "norm1", "norm2", "fc1", "fc2")
    gains = ("gain1", "gain2") if f"{at}.gain1" in weights else ()
    return {name: _layer(weights, f"{at}.{name}") for name in layers} | {
        name: weights[f"{at}.{name}"] for name in gains
    }


def _layer(weights: Weights, name: str) -> dict[str, np.ndarray]:
    weight = weights[f"{name}.weight"]
    if weight.ndim == 4:
        weight = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
    if name.endswith(_PARTS):  # some have no bias
        bias = weights.get(f"{name}.bias", np.zeros_like(weight[:, 0]))
    else:
        bias = weights[f"{name}.bias"]
    return {"scale" if weight.ndim == 1 else "kernel": weight.T, "bias": bias}


def _usual_heads(width: int, timm: bool, dinov2: bool) -> int:
    if timm and width in _TIMM_HEADS:
        return _TIMM_HEADS[width]
    if not timm and (dinov2 or width in (192, 768, 1024)):
        return width // HEAD
    hint = "" if timm else " without its config.json"
    raise ValueError(f"it is a ViT of width {width}, whose number of heads is not known{hint}")
