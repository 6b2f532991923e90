"""A small ViT with random weights, under the names of transformers, against a float64 oracle."""

from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import KEY, save_photos
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import ccgjax
from ccgjax import InputError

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


def class_token(weights, image):
    def dense(name, x):
        kernel = weights[f"{name}.weight"]
        return x @ kernel.reshape(len(kernel), -1).T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    pixels = image.transpose(2, 0, 1) / 127.5 - 1
    patches = [pixels[:, i : i + 4, j : j + 4].ravel() for i in (0, 4) for j in (0, 4)]
    x = dense("embeddings.patch_embeddings.projection", np.array(patches))
    x = np.r_[weights["embeddings.cls_token"][0], x] + weights["embeddings.position_embeddings"][0]
    for at in ("encoder.layer.0.", "encoder.layer.1."):
        h, names = norm(f"{at}layernorm_before", x), ("query", "key", "value")
        heads = [np.split(dense(f"{at}attention.attention.{name}", h), 3, 1) for name in names]
        h = np.hstack([softmax(q @ k.T / 8, 1) @ v for q, k, v in zip(*heads, strict=True)])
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
        ({"embeddings.register_tokens": (1, 4, 192)}, "register tokens"),
        ({"width": 64}, "number of heads"),
        ({}, "multiple of 4, not 10"),
    ],
)
def test_weights_that_would_give_wrong_features_are_refused(options, message):
    save_vit(**options)
    with pytest.raises(InputError, match=message):
        ccgjax.nets.pretrained("vit", size=10)
