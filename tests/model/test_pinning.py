"""A backbone cannot change under a model, and nothing in its files is ignored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import save_backbone
from text_helpers import save_encoder, tickets

from ccgjax import InputError, Model
from ccgjax.model import backbone
from ccgjax.nets import backbones

pytestmark = pytest.mark.usefixtures("workplace")
PHOTOS = np.random.default_rng(0).integers(256, size=(12, 16, 16, 3), dtype=np.uint8)


def learnt(source):
    return Model("lda", source, backbone_size=16).learn(PHOTOS, [0, 1] * 6)


def with_scale(folder, deviation):
    Path(folder, "config.json").write_text('{"model_type": "vit"}')
    scale = {"image_mean": 0.5, "image_std": deviation}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(scale))
    backbone.embedder.cache_clear()


def test_a_model_keeps_the_commit_of_its_first_lesson(monkeypatch):
    branch = {"main": "a" * 40}

    def hub_file(kind, repository, revision, name, otherwise):
        return path if (path := Path(branch.get(revision, revision), name)).exists() else None

    monkeypatch.setattr(backbones, "hub_file", hub_file)
    monkeypatch.setattr(backbones, "hub_file_if_any", hub_file)
    save_backbone("a" * 40)
    with_scale("a" * 40, 0.5)
    learnt("owner/name").save("model")
    want = Model.load("model").predict_proba(PHOTOS)
    save_backbone(branch.update(main="b" * 40) or "b" * 40, seed=1)
    with_scale("b" * 40, 0.1)
    np.testing.assert_array_equal(Model.load("model").predict_proba(PHOTOS), want)
    assert abs(learnt("owner/name").predict_proba(PHOTOS) - want).max() > 0.01
    Path("b" * 40, "adapter_config.json").touch()
    with pytest.raises(InputError, match="owner/name has adapter_config"):
        learnt("owner/name")


def test_a_folder_whose_config_has_changed_is_refused():
    save_backbone("weights")
    with_scale("weights", 0.5)
    model = learnt("weights")
    model.save("model")
    with_scale(shutil.copytree("weights", "copy"), 0.1)
    with pytest.raises(InputError, match="other weights"):
        Model.load("model", backbone="copy")
    with pytest.raises(InputError, match="config files differ"):
        model.merge(learnt("copy"))
    with_scale("weights", 0.1)
    with pytest.raises(InputError, match=r"config files of .* have changed"):
        model.predict(PHOTOS)


@pytest.mark.parametrize(
    ("file", "contents", "name"),
    [
        ("adapter_config.json", {}, "adapter_config.json"),
        ("Dense/config.json", {"use_residual": True}, "use_residual"),
        ("config_sentence_transformers.json", {"truncate_dim": 4}, "truncate_dim"),
    ],
)
def test_what_an_encoder_cannot_apply_is_refused_by_name(file, contents, name):
    save_encoder("encoder", stages=["Dense"])
    Path("encoder", file).write_text(json.dumps(contents))
    with pytest.raises(InputError, match=name):
        Model(backbone="encoder").learn(*tickets().values())


def test_lora_files_beside_a_backbones_weights_are_refused():
    save_backbone("weights")
    Path("weights/adapter_model.safetensors").touch()
    with pytest.raises(InputError, match="such as LoRA"):
        learnt("weights")
