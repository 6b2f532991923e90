"""Sentence encoders: tiny ones against a float64 oracle, and the default against its original."""

import json
import sys
import types
from pathlib import Path

import huggingface_hub as hub
import jax
import numpy as np
import pytest
from scipy.special import erf, softmax
from text_helpers import HEADS, WIDTH, WORDS, save_encoder

from ccgjax import InputError
from ccgjax.nets.sentences import ENCODERS, repository_of, sentence_encoder

pytestmark = pytest.mark.usefixtures("workplace")


def oracle(weights, sentence, most, first_position=0):
    """The last vector of each token of one sentence, which has no padding."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    words = [WORDS.index(word) if word in WORDS else 1 for word in sentence.lower().split()]
    ids, at = [2, *words[: most - 2], 3], "encoder.layer.0."
    places = {"word": ids, "position": first_position + np.arange(len(ids)), "token_type": 0}
    x = sum(weights[f"embeddings.{name}_embeddings.weight"][i] for name, i in places.items())
    x = norm("embeddings.LayerNorm", x)
    parts = (
        np.hsplit(linear(f"{at}attention.self.{n}", x), HEADS) for n in ("query", "key", "value")
    )
    h = np.hstack(
        [softmax(q @ k.T / (WIDTH / HEADS) ** 0.5, 1) @ v for q, k, v in zip(*parts, strict=True)]
    )
    x = norm(f"{at}attention.output.LayerNorm", x + linear(f"{at}attention.output.dense", h))
    h = linear(f"{at}intermediate.dense", x)
    return norm(
        f"{at}output.LayerNorm", x + linear(f"{at}output.dense", h * (1 + erf(h / 2**0.5)) / 2)
    )


def unit(z):
    return z / np.linalg.norm(z)


def test_each_sentence_gets_its_own_vector_whatever_its_length_and_neighbours():
    weights, encoder = save_encoder("tiny", most=20), sentence_encoder("tiny")
    sentences = ["my CARD", "", "fee " * 14, "why pin " * 50, "my CARD", "pin " * 15, "你"]
    sentences += [f"{a} {b}" for a in WORDS[4:10] for b in WORDS[4:10]]  # more than one batch
    wanted = [unit(oracle(weights, sentence, 20).mean(0)) for sentence in sentences]
    np.testing.assert_allclose(encoder(sentences), wanted, atol=2e-6)
    np.testing.assert_allclose(encoder(sentences[:1]), wanted[:1], atol=2e-6)
    assert encoder([]).shape == (0, WIDTH)


def test_a_models_own_pooling_and_layers_are_used():
    flags = {"pooling_mode_max_tokens": True, "pooling_mode_mean_sqrt_len_tokens": True}
    weights = save_encoder("joined", pooling=flags, stages=(), model_type="roberta", pad_token_id=1)
    x = oracle(weights, "my card", 16, first_position=2)
    wanted = np.r_[x.max(0), x.sum(0) / 2]
    np.testing.assert_allclose(sentence_encoder("joined")(["my card"])[0], wanted, atol=1e-5)

    weights = save_encoder("dense", pooling="cls", stages=("Dense", "Normalize"))
    z = weights["linear.weight"] @ oracle(weights, "my card", 16)[0] + weights["linear.bias"]
    np.testing.assert_allclose(
        sentence_encoder("dense")(["my card"])[0], unit(np.tanh(z)), atol=1e-5
    )


def test_a_plain_bert_gets_the_mean_of_as_many_tokens_as_it_has_positions():
    save_encoder("plain", pooling="cls")
    for name in ("modules.json", "sentence_bert_config.json"):
        Path("plain", name).unlink()
    encoder = sentence_encoder("plain")
    assert (encoder.module.poolings, encoder.module.unit_length) == (("mean",), False)
    assert len(encoder.tokenize(["pin " * 99])[0]) == 40


def test_it_exports_for_any_number_of_rows_and_tokens():
    weights, encoder = save_encoder("tiny"), sentence_encoder("tiny")
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, tokens"), np.int32)
    function = jax.jit(lambda ids, mask: encoder.apply(encoder.params, ids, mask))
    ids = np.int32([[2, WORDS.index("fee"), 3, 0, 0]])
    found = jax.export.export(function)(shape, shape).call(ids, np.int32(ids > 0))
    np.testing.assert_allclose(found[0], unit(oracle(weights, "fee", 16).mean(0)), atol=2e-6)
    stored = json.loads(encoder.tokenizer)
    assert (stored["truncation"]["max_length"], stored["padding"]) == (16, None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "mpnet"}, "the architecture 'mpnet'"),
        ({"position_embedding_type": "relative_key"}, "positions 'relative_key'"),
        ({"hidden_act": "swiglu"}, "the activation 'swiglu'"),
        ({"pooling": "lasttoken"}, "the pooling 'lasttoken'"),
        ({"stages": ["LSTM"]}, "the module 'LSTM'"),
        ({"stages": ["Normalize", "Dense"]}, "the module 'Normalize'"),
        ({"num_hidden_layers": 2}, "does not hold the weights.*encoder.layer.1"),
        ({"intermediate_size": 8}, "other shapes"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(options, cause):
    save_encoder("odd", **options)
    with pytest.raises(InputError, match=cause):
        sentence_encoder("odd")(["my card"])


def test_what_is_missing_is_named(monkeypatch):
    save_encoder("tiny")
    Path("tiny/tokenizer.json").unlink()
    for name, cause in [
        ("tiny", "needs a tokenizer.json"),
        ("./gone", "no folder gone"),
        ("all-minilm-l6-v2", "did you mean 'all-MiniLM-L6-v2'"),
    ]:
        with pytest.raises(InputError, match=cause):
            sentence_encoder(name)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r'pip install "\.\[text\]"'):
        sentence_encoder()


def test_a_name_is_a_pinned_encoder_or_else_a_folder_or_else_a_repository():
    pinned = "sentence-transformers/all-MiniLM-L6-v2", ENCODERS["all-MiniLM-L6-v2"]
    assert repository_of("all-MiniLM-L6-v2") == repository_of(pinned[0]) == pinned
    assert repository_of("models/mine") == ("models/mine", "main")
    assert repository_of("models/mine@v2") == ("models/mine", "v2")
    Path("models/mine").mkdir(parents=True)
    assert repository_of("models/mine") is repository_of("./models/other") is None


def test_a_repository_may_lack_optional_files_but_a_refusal_is_no_lack(monkeypatch):
    def fetch(repository, name, **_):
        if status := 404 * (not Path("served", name).exists()) or 403 * (name in forbidden):
            error = OSError(f"status {status}")
            error.response = types.SimpleNamespace(status_code=status)
            raise error
        return str(Path("served", name))

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(hub, "hf_hub_url", lambda *where, **_: where)
    monkeypatch.setattr(hub, "get_hf_file_metadata", lambda where: fetch(*where))
    monkeypatch.setattr(hub, "hf_hub_download", fetch)
    save_encoder("served")
    forbidden = []
    assert sentence_encoder("owner/name").checksum == sentence_encoder("served").checksum
    forbidden.append("modules.json")
    with pytest.raises(InputError, match=r"could not download owner/name.*403"):
        sentence_encoder("owner/name")


def test_the_default_gives_what_sentence_transformers_does():
    """The numbers are every 96th of sentence-transformers 6.3's. It downloads 90 MB, once."""
    try:
        encoder = sentence_encoder()
    except InputError as error:
        if "could not download" not in str(error):
            raise
        pytest.skip("it needs Hugging Face")
    sentences = ["", "Where is my card?", "my card 💳 is lost 😭😭", "我的银行卡在哪里？"]
    wanted = [
        [-0.11884, 0.02904, -0.08648, -0.02275],
        [-0.00834, 0.0329, -0.00655, -0.01687],
        [-0.0237, 0.03501, -0.02918, 0.02309],
        [0.01143, -0.01992, -0.02204, -0.00066],
        [0.04235, -0.00907, -0.14882, 0.04419],
    ]
    found = encoder([*sentences, "why was I charged twice " * 300])
    np.testing.assert_allclose(found[:, ::96], wanted, atol=2e-5)
