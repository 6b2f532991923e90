"""L2P's PyTorch code, on the weights and the tasks of `experiments.pretrained prompts`.

    python -m experiments.l2p path/to/torchs/python path/to/JH-LEE-KR/l2p-pytorch

That Python needs torch and timm 0.6.7.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ccgjax
from ccgjax.nets.backbones import read_network
from ccgjax.nets.resize import bicubic
from experiments.common import resumable
from experiments.pretrained import TABLES, small


def in_timms_layout(network):
    own, side = network.variables["params"], network.size // network.module.patch
    grid = np.asarray(bicubic(own["positions"], side)).reshape(1, side * side, -1)
    positions = np.pad(grid, [(0, 0), (1, 0), (0, 0)])  # our class token has its own added already
    found = {"cls_token": own["token"][None, None], "pos_embed": positions}
    layers = {"patch_embed.proj": own["patch"], "norm": own["norm"]}
    for number in range(network.module.depth):
        block, at = own[f"block{number}"], f"blocks.{number}."
        three = [block[name] for name in ("query", "key", "value")]
        joined = {part: np.concatenate([each[part] for each in three], -1) for part in three[0]}
        layers |= {f"{at}attn.qkv": joined, f"{at}attn.proj": block["dense"]}
        for n in "12":
            layers |= {f"{at}norm{n}": block[f"norm{n}"], f"{at}mlp.fc{n}": block[f"fc{n}"]}
            found[f"{at}ls{n}.gamma"] = block[f"gain{n}"]
    for name, layer in layers.items():
        found[f"{name}.weight"] = layer["scale"] if "scale" in layer else layer["kernel"].T
        found[f"{name}.bias"] = layer["bias"]
    patches = found["patch_embed.proj.weight"].reshape(-1, *[network.module.patch] * 2, 3)
    return found | {"patch_embed.proj.weight": patches.transpose(0, 3, 1, 2)}


def theirs(python, checkout):
    source, flags, _ = TABLES["prompts"]
    data, network = small(*source, False), read_network("dinov2-small", flags["backbone_size"])
    stream = ccgjax.data.class_incremental(data, tasks=flags["tasks"])
    arrays = {"allowed": stream.allowed}
    for name, split in {"train": data.train, "test": data.test}.items():
        x = network.inputs(split.inputs(), np.ones(len(split.y), bool))
        arrays |= {f"x_{name}": np.asarray(x).transpose(0, 3, 1, 2), f"y_{name}": split.y}
    first = np.asarray(network.inputs(data.test.select(slice(2)).inputs(), np.ones(2, bool)))
    arrays["features"] = network.module.apply(network.variables, first)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), **arrays)
        np.savez(Path(folder, "weights.npz"), **in_timms_layout(network))
        script = Path(__file__).with_name("with_torch.py")
        return json.loads(subprocess.check_output([python, script, checkout, folder]))


if __name__ == "__main__":
    resumable("pretrained-prompts", {"L2P's PyTorch code/0": lambda: theirs(*sys.argv[1:])})
