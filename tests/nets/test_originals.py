"""The pretrained backbones against their PyTorch originals. It downloads the weights.

pip install timm transformers && CCGJAX_TEST_ORIGINALS=1 pytest tests/nets/test_originals.py
"""

import itertools
import os

import numpy as np
import pytest
from helpers import KEY
from PIL import Image
from sklearn.datasets import load_sample_images

import ccgjax
from ccgjax.nets.backbones import REPOSITORIES

pytestmark = pytest.mark.skipif(
    not os.environ.get("CCGJAX_TEST_ORIGINALS"), reason="set CCGJAX_TEST_ORIGINALS=1"
)


def original(name, size):
    if name == "resnet18":
        import timm

        return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(REPOSITORIES[name][0]).eval()
    if name == "vit-base":
        return lambda x: model(x, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    if size == 126:  # our one departure: its positions are resized from those for 98 pixels
        positions = model.embeddings.interpolate_pos_encoding(torch.zeros(1, 50, 384), 98, 98)
        model.embeddings.position_embeddings = torch.nn.Parameter(positions)
    return lambda x: model(x).pooler_output


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *itertools.product(["resnet18", "dinov2-small"], [98, 126, 224]),
        ("vit-base", 128),
        ("vit-base", 224),
    ],
)
def test_the_features_are_those_of_the_original(name, size):
    import torch

    photos = load_sample_images().images
    x = np.array([Image.fromarray(photo).resize((size, size)) for photo in photos])
    scaled = (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    scaled = x / 127.5 - 1 if name == "vit-base" else scaled
    with torch.no_grad():
        want = original(name, size)(torch.tensor(scaled).float().permute(0, 3, 1, 2)).numpy()
    net = ccgjax.nets.pretrained(name, size=size)
    error = np.abs(net.infer(*net.init(KEY, x), x) - want).max()
    print(f"{name} at {size} px: largest difference {error:.1e}")
    assert error < 3e-5
