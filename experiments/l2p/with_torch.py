"""The PyTorch side: that repository's network, with the settings of its CIFAR-100 config."""

import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import torch
from torch.nn import functional

EPOCHS, BATCH, PROMPTS, LENGTH = 3, 16, 5, 5


def their_network(checkout):
    """Imports only timm's layers, as the rest of that release needs an old torchvision."""
    root = Path(importlib.util.find_spec("timm").origin).parent
    for name, folder in {"timm": root, "timm.models": root / "models"}.items():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    for name in ("torchvision", "torchvision.ops.misc", "timm.data", "timm.models.helpers"):
        sys.modules[name] = MagicMock(FrozenBatchNorm2d=torch.nn.Identity)
    sys.path.insert(0, checkout)
    return importlib.import_module("vision_transformer").VisionTransformer


def cropped(x):
    """Takes 5% to 100% of each image's area, and flips half of them."""
    area, ratio, *places, flip = torch.rand(5, len(x))
    ratio = (4 / 3) ** (2 * ratio - 1)
    sizes = ((0.05 + 0.95 * area) * torch.stack([ratio, 1 / ratio])).sqrt().clamp(max=1).T
    shifts = (2 * torch.stack(places).T - 1) * (1 - sizes)
    sizes[:, 0] *= (flip - 0.5).sign()
    maps = torch.cat([torch.diag_embed(sizes), shifts[..., None]], 2)
    grid = functional.affine_grid(maps, x.shape, align_corners=False)
    return functional.grid_sample(x, grid, padding_mode="border", align_corners=False)


def main(checkout, folder):
    torch.manual_seed(0)
    data, weights = (
        {name: torch.tensor(array) for name, array in np.load(f"{folder}/{file}.npz").items()}
        for file in ("data", "weights")
    )
    build = their_network(checkout)
    sizes = {"img_size": 98, "patch_size": 14, "embed_dim": 384, "num_heads": 6, "init_values": 1}
    frozen = build(**sizes, weight_init="skip").requires_grad_(False)
    frozen.load_state_dict(weights, strict=False)
    assert torch.allclose(frozen(data["x_test"][:2])["pre_logits"], data["features"], atol=1e-2)

    pool = {"prompt_pool": True, "prompt_key": True, "pool_size": 10, "batchwise_prompt": True}
    pool |= {"prompt_length": LENGTH, "top_k": PROMPTS, "embedding_key": "cls"}
    model = build(**sizes, **pool, head_type="prompt", num_classes=100, weight_init="skip")
    torch.nn.init.trunc_normal_(model.head.weight, std=0.02)
    weights["pos_embed"] = functional.pad(weights["pos_embed"], (0, 0, PROMPTS * LENGTH, 0))
    model.load_state_dict(weights, strict=False)
    learning = [*model.prompt.parameters(), *model.head.parameters()]
    model.requires_grad_(False)
    for parameter in learning:
        parameter.requires_grad_()

    @torch.autocast("cpu", torch.bfloat16)
    def run(x):
        return model(x, cls_features=frozen(x)["pre_logits"])

    for allowed in data["allowed"]:
        optimiser = torch.optim.Adam(learning, 0.03 * BATCH / 256)
        rows = allowed[data["y_train"].long()].nonzero()[:, 0]
        for _ in range(EPOCHS):
            for some in rows[torch.randperm(len(rows))].split(BATCH):
                found = run(cropped(data["x_train"][some]))
                logits = found["logits"].float().masked_fill(~allowed, -torch.inf)
                loss = functional.cross_entropy(logits, data["y_train"][some].long())
                optimiser.zero_grad()
                (loss - 0.1 * found["reduce_sim"]).backward()
                torch.nn.utils.clip_grad_norm_(learning, 1.0)
                optimiser.step()

    right = 0
    with torch.no_grad():
        for allowed in data["allowed"]:  # as there, a test batch is of one task
            for some in allowed[data["y_test"].long()].nonzero()[:, 0].split(BATCH):
                right += (
                    run(data["x_test"][some])["logits"].argmax(1) == data["y_test"][some]
                ).sum()
    print(json.dumps({"last": round(100 * int(right) / len(data["y_test"]), 2)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
