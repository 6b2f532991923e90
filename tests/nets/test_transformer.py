"""A small ViT with random weights, under the names of transformers, against a float64 oracle."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from helpers import KEY, save_photos, save_transformer
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import ccgjax
from ccgjax import InputError
from ccgjax._fast import backend
from ccgjax.data.features import frozen
from ccgjax.nets import backbones
from ccgjax.nets.precision import frozen_in_bfloat16
from ccgjax.nets.transformer import VisionTransformer

pytestmark = pytest.mark.usefixtures("workplace")
X = np.random.default_rng(0).integers(0, 256, (37, 8, 8, 3), np.uint8)


def save_vit(width=192, **more):
    shapes = {"embeddings.patch_embeddings.projection": (width, 3, 4, 4), "layernorm": (width,)}
    for at in ("encoder.layer.0.", "encoder.layer.1."):
        shapes |= {f"{at}layernorm_{name}": (width,) for name in ("before", "after")}
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes[f"{at}attention.{name}"] = (width, width)
        shapes[f"{at}intermediate.dense"] = (4 * width, width)
        shapes[f"{at}output.dense"] = (width, 4 * width)
    shapes = {f"{name}.weight": shape for name, shape in shapes.items()}
    shapes |= {name.replace("weight", "bias"): shape[:1] for name, shape in shapes.items()}
    shapes |= {"embeddings.cls_token": (1, 1, width), **more}
    shapes["embeddings.position_embeddings"] = (1, 5, width)
    rng = np.random.default_rng(0)
    weights = {k: rng.normal(size=s) / np.prod(s[1:]) ** 0.5 for k, s in shapes.items()}
    Path("vit").mkdir()
    save_file({f"vit.{k}": np.float32(v) for k, v in weights.items()}, "vit/model.safetensors")
    return weights


def class_token(weights, image, count=3, mean=0.5, deviation=0.5):
    def dense(name, x):
        kernel = weights[f"{name}.weight"]
        return x @ kernel.reshape(len(kernel), -1).T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    pixels = (image.transpose(2, 0, 1) / 255 - mean) / deviation
    patches = [pixels[:, i : i + 4, j : j + 4].ravel() for i in (0, 4) for j in (0, 4)]
    x = dense("embeddings.patch_embeddings.projection", np.array(patches))
    x = np.r_[weights["embeddings.cls_token"][0], x] + weights["embeddings.position_embeddings"][0]
    for at in ("encoder.layer.0.", "encoder.layer.1."):
        h, names = norm(f"{at}layernorm_before", x), ("query", "key", "value")
        heads = [np.split(dense(f"{at}attention.attention.{name}", h), count, 1) for name in names]
        scale = (x.shape[1] / count) ** -0.5
        h = np.hstack([softmax(scale * q @ k.T, 1) @ v for q, k, v in zip(*heads, strict=True)])
        x = x + dense(f"{at}attention.output.dense", h)
        h = dense(f"{at}intermediate.dense", norm(f"{at}layernorm_after", x))
        x = x + dense(f"{at}output.dense", h * (1 + erf(h / 2**0.5)) / 2)
    return norm("layernorm", x)[0]


def test_features_are_the_oracles_when_the_devices_share_the_rows():
    weights, devices = save_vit(), set()
    net = ccgjax.nets.pretrained("vit", size=8)

    def apply(*arguments):
        if jax.sharding.get_abstract_mesh().manual_axes:
            jax.debug.callback(lambda i: devices.add(int(i)), jax.lax.axis_index("rows"))
        return net.apply(*arguments)

    data = ccgjax.data.from_arrays(X, np.arange(37) % 2, X, np.arange(37) % 2)
    got = ccgjax.data.embedded(data, ccgjax.Embedding(net.init, apply)).train.inputs()
    np.testing.assert_allclose(got, [class_token(weights, image) for image in X], atol=1e-4)
    assert len(devices) == jax.local_device_count() or jax.local_device_count() == 1


def test_bfloat16_features_are_close_and_serve_a_run():
    weights = save_vit()
    net = ccgjax.nets.mixed_precision(ccgjax.nets.pretrained("vit", size=8))
    error = net.infer(*net.init(KEY, X), X[:1])[0] - class_token(weights, X[0])
    assert 1e-4 < np.abs(error).mean() < 0.05
    save_photos("photos", ["red", "blue"])
    options = {"backbone_size": 16, "precision": "bfloat16", "random_features": 50}
    assert ccgjax.run("photos", "out", method="ranpac", backbone="vit", **options)["accuracy"] == 1
    assert ccgjax.load_run("out").predict("photos/red/0.png").tolist() == ["red"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"embeddings.distillation_token": (1, 1, 192)},
            r"it has vit\.embeddings\.distillation_token",
        ),
        ({"width": 64}, "number of heads"),
        ({}, "multiple of 4, not 10"),
    ],
)
def test_weights_that_would_give_wrong_features_are_refused(options, message):
    save_vit(**options)
    with pytest.raises(InputError, match=message):
        ccgjax.nets.pretrained("vit", size=10)


def features(backbone, x=X[:2]):
    net = ccgjax.nets.pretrained(backbone, size=8)
    return net.infer(*net.init(KEY, x), x)


def test_config_files_give_the_heads_and_the_pixels_on_any_device():
    weights = save_vit(width=24)
    Path("vit/config.json").write_text('{"model_type": "vit", "num_attention_heads": 4}')
    Path("vit/preprocessor_config.json").write_text('{"image_mean": 0.2, "image_std": [2, 2, 2]}')
    want = [class_token(weights, image, 4, 0.2, 2) for image in X[:2]]
    for tuning in (backend.CPU, backend.GPU):
        with backend.tuned(tuning):
            np.testing.assert_allclose(features("vit"), want, atol=1e-3)


def test_timms_layout_gives_the_oracles_features_for_any_number_of_rows():
    timm = save_transformer("timm", pretrained_cfg={"mean": [0, 0, 0], "std": [1, 1, 1]})
    names = {
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "blocks": "encoder.layer",
        "norm": "layernorm",
        "layernorm1": "layernorm_before",
        "layernorm2": "layernorm_after",
        "attn.proj": "attention.output.dense",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }
    weights = {}
    for name, array in timm.items():
        for old, new in names.items():
            name = name.replace(old, new)
        weights[name] = array
        for i, part in enumerate(["query", "key", "value"] * ("qkv" in name)):
            weights[name.replace("attn.qkv", f"attention.attention.{part}")] = np.split(array, 3)[i]

    net = ccgjax.nets.pretrained("timm", size=8)
    variables = net.init(KEY, X)
    embed = jax.jit(lambda x: net.apply(*variables, x, (x >= 0).all((1, 2, 3)), KEY, False)[0])
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8, 8, 3"), np.uint8)
    got = jax.export.export(embed)(rows).call(X[:3])
    np.testing.assert_allclose(got, [class_token(weights, x, 2, 0, 1) for x in X[:3]], atol=1e-3)


def test_a_grey_image_counts_as_three_equal_channels():
    save_transformer("vit")
    grey = X[:2, ..., :1]
    np.testing.assert_allclose(features("vit", grey), features("vit", grey.repeat(3, 3)), atol=1e-5)


@pytest.fixture
def hub(monkeypatch):
    """The folder `served` stands in for every repository. Lists what was asked of it."""
    asked = []

    def hub_file(kind, repository, revision, name, *, otherwise):
        asked.append((repository, revision, name))
        return Path("served", name)

    monkeypatch.setattr(backbones, "hub_file", hub_file)
    monkeypatch.setattr(backbones, "hub_file_if_any", lambda *args, **options: None)
    return asked


def test_a_repository_by_name_and_a_folder_of_the_same_name(hub):
    save_transformer("served")
    save_photos("photos", ["red", "blue"])
    ccgjax.run("photos", "out", method="class-means", backbone="owner/vit@v2", backbone_size=8)
    assert json.loads(Path("out/run.json").read_text())["settings"]["backbone"] == "owner/vit@v2"
    # The revision is asked for once, and then the commit that names the snapshot's folder.
    assert hub[0][:2] == ("owner/vit", "v2")
    assert {asked[:2] for asked in hub[1:]} == {("owner/vit", "served")}
    hub.clear()
    shutil.copytree("served", "owner/vit")
    assert backbones.weights_file("owner/vit") == Path("owner/vit/model.safetensors") and not hub


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "swin"}, "is a swin, but"),
        ({"model_type": "vit", "hidden_act": "relu"}, "is a vit with hidden_act relu"),
        ({"architecture": "vit_base_patch16_clip_224"}, "is a vit_base_patch16_clip_224, but"),
        ({"architecture": "vit_base_patch16_224", "global_pool": "avg"}, "with global_pool avg"),
        ([], "config files of owner/net cannot be used"),
    ],
)
def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, config, message):
    Path("served").mkdir()
    Path("served/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        ccgjax.nets.pretrained("owner/net")
    assert hub == [("owner/net", "main", "config.json")]


@pytest.mark.parametrize(
    ("capability", "head_size", "wrap", "wanted"),
    [
        ("9.0", 8, frozen_in_bfloat16, "cudnn"),
        ("7.5", 8, frozen_in_bfloat16, None),
        ("9.0", 6, frozen_in_bfloat16, None),
        ("9.0", 8, ccgjax.nets.mixed_precision, None),
        ("9.0", 8, ccgjax.as_embedding, None),
    ],
)
def test_cudnn_attends_only_where_it_can(capability, head_size, wrap, wanted, monkeypatch):
    asked, attend = set(), jax.nn.dot_product_attention
    gpu = Mock(compute_capability=capability, client=Mock(platform_version="PJRT cuda 13000"))
    monkeypatch.setattr(backend, "devices", lambda: [gpu])
    monkeypatch.setattr(
        jax.nn,
        "dot_product_attention",
        lambda *arrays, implementation: asked.add(implementation) or attend(*arrays),
    )
    net = wrap(random_transformer(head_size))
    variables = jax.eval_shape(net.init, KEY, X)
    asked.clear()
    with backend.tuned(backend.GPU):
        jax.eval_shape(net.infer, *variables, X)
    assert asked == {wanted}


def test_a_frozen_transformer_in_bfloat16_gives_the_features_of_float32():
    net = ccgjax.as_embedding(random_transformer(64))
    got, want = (frozen(each, X[:1])[0](X) for each in (frozen_in_bfloat16(net), net))
    assert 0 < np.abs(got - want).max() < 0.05 * np.abs(want).max()


def random_transformer(head_size):
    return VisionTransformer(2 * head_size, 2, 2, 8, False, False, 1e-6, 4, 2, "direct", 0)
