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
    if name == "vit-base-21k":
        import timm

        repository = f"hf-hub:{REPOSITORIES[name][0]}"
        return timm.create_model(repository, pretrained=True, num_classes=0).eval()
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
        ("vit-base-21k", 224),  # at 128, PyTorch's own float32 is 2e-3 from its float64
    ],
)
def test_the_features_are_those_of_the_original(name, size):
    import torch

    photos = load_sample_images().images
    x = np.array([Image.fromarray(photo).resize((size, size)) for photo in photos])
    scaled = (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    scaled = {"vit-base": x / 127.5 - 1, "vit-base-21k": x / 255}.get(name, scaled)
    with torch.no_grad():
        want = original(name, size)(torch.tensor(scaled).float().permute(0, 3, 1, 2)).numpy()
    net = ccgjax.nets.pretrained(name, size=size)
    error = np.abs(net.infer(*net.init(KEY, x), x) - want).max()
    print(f"{name} at {size} px: largest difference {error:.1e}")
    assert error < (1e-4 if name == "vit-base-21k" else 3e-5)


def assert_same_features(folder, model, mean, deviation):
    import torch

    for size in (56, 112):
        x = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
        with torch.no_grad():
            want = model(torch.tensor((x / 255 - mean) / deviation).float().permute(0, 3, 1, 2))
        net = ccgjax.nets.pretrained(folder, size=size)
        np.testing.assert_allclose(net.infer(*net.init(KEY, x), x), want.numpy(), atol=1e-4)


def scrambled(model):
    """Fresh biases, gains and tokens are too plain to show a mistake."""
    import torch

    torch.manual_seed(0)
    for weights in model.parameters():
        weights.data += 0.1 * torch.randn_like(weights)
    return model.eval()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"intermediate_size": 40, "qkv_bias": False, "layer_norm_eps": 0.01}),
        ("Dinov2", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegisters", {"num_register_tokens": 3}),
    ],
)
def test_other_shapes_that_transformers_saves(kind, options, tmp_path):
    import transformers

    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = getattr(transformers, f"{kind}Config")(
        **sizes, image_size=98, patch_size=14, **options
    )
    model = scrambled(getattr(transformers, f"{kind}Model")(config))
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.2, "image_std": 0.7}')
    resized = {"interpolate_pos_encoding": True} if kind == "ViT" else {}
    assert_same_features(tmp_path, lambda x: model(x, **resized).last_hidden_state[:, 0], 0.2, 0.7)


@pytest.mark.parametrize("name", ["vit_small_patch8_224", "vit_small_patch14_reg4_dinov2"])
def test_other_shapes_that_timm_saves(name, tmp_path):
    import timm

    model = scrambled(timm.create_model(name, depth=1, num_classes=0, dynamic_img_size=True))
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    assert_same_features(tmp_path, model, *(model.pretrained_cfg[k] for k in ("mean", "std")))
