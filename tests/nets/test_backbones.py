"""Backbones from a folder, and cached features. `test_originals.py` checks the real weights."""

from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, assert_equal, examples, fit, learner, save_backbone, save_photos

import ccgjax
from ccgjax import InputError
from ccgjax.model.backbone import embedder

pytestmark = pytest.mark.usefixtures("workplace")


def test_features_are_computed_once_for_each_network_and_data():
    calls = []

    def scaled(factor):
        def apply(params, stats, x, *_):
            jax.debug.callback(lambda x: calls.append(x.any(1).sum()), x)
            return params * x, stats

        return ccgjax.Embedding(lambda key, x: (np.float32(factor), ()), apply)

    x = np.arange(1, 41, dtype="f")[:, None]
    for inputs, factor, fresh in [(x, 2, True), (x, 2, False), (x, 3, True), (x + 1, 3, True)]:
        calls.clear()
        data = ccgjax.data.from_arrays(inputs, [0, 1] * 20)
        got = ccgjax.data.embedded(data, scaled(factor))
        np.testing.assert_array_equal(got.test.inputs(), factor * data.test.inputs())
        assert sum(calls) == 40 * fresh and sorted(examples(got)[1]) == [0] * 20 + [1] * 20


def test_a_run_on_frozen_features_predicts_from_images_and_notices_other_weights():
    save_backbone("weights")
    save_photos("photos", ["red", "blue"])
    results = ccgjax.run("photos", "out", method="lda", backbone="weights", backbone_size=16)
    assert results["accuracy"] == 1
    assert ccgjax.load_run("out").predict("photos/red/0.png").tolist() == ["red"]
    save_backbone("weights", seed=1)
    embedder.cache_clear()  # as in another process
    with pytest.raises(InputError, match="not those that were learnt with"):
        ccgjax.load_run("out").predict("photos/red/0.png")


def test_the_resnet_trains_as_deepccgs_embedding():
    save_backbone("weights")
    save_photos("photos", ["red", "blue"])
    noisy = ccgjax.data.with_label_noise(ccgjax.data.load("photos"), 0.3)  # so that there is a loss
    stream = ccgjax.data.shuffled(noisy, batch_size=4)
    net = ccgjax.nets.pretrained("weights", size=16)
    model = learner("deepccg", net, num_classes=2, optimiser=optax.adam(1e-3))
    before = model.init(KEY, stream[0])
    after = fit(model, stream, before)
    assert 0 < np.abs(after.params["stem"] - before.params["stem"]).max() < 0.1
    assert_equal(after.stats, before.stats)


def test_fine_tuning_moves_the_backbone_slowly_unless_a_rate_is_given():
    save_backbone("weights")
    save_photos("photos", ["red", "blue"])
    options = {"method": "sgd", "backbone": "weights", "backbone_size": 16, "fine_tune": True}
    options |= {"setting": "shuffled", "batch_size": 20, "per_class": 8}
    before = ccgjax.nets.pretrained("weights").init(KEY, None)[0]["stem"]

    def step(out, scale, **more):
        ccgjax.run("photos", out, **options, **more)
        with np.load(f"{out}/checkpoint-0.npz") as state:
            return np.abs(scale * state["state/params/net/stem"] - before).max()

    # Adam's first step is as long as its rate.
    assert step("slow", 0.003) == pytest.approx(0.003 * 0.002, rel=0.05)
    assert step("same", 1, optimiser="adam", learning_rate=1e-4) == pytest.approx(1e-4, rel=0.05)


def test_bad_backbones():
    with pytest.raises(InputError, match="did you mean 'resnet18'"):
        ccgjax.nets.pretrained("resnet-18")
    save_backbone("weights")
    file = Path("weights/model.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"model\.safetensors holds neither"):
        ccgjax.nets.pretrained("weights")
