"""Runs on sentences, with a tiny encoder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from text_helpers import TOPICS, save_encoder, tickets

import ccgjax
from ccgjax import InputError
from ccgjax.cli import main
from ccgjax.model import encoding
from ccgjax.nets.sentences import sentence_encoder


@pytest.fixture(autouse=True)
def files(workplace):
    save_encoder("tiny")
    table = pd.DataFrame(tickets(72))
    table[table.intent != "pin"][:30].to_csv("monday.csv", index=False)
    table[36:].to_json("tuesday.jsonl", orient="records", lines=True)


def stored(folder):
    settings = json.loads(Path(folder, "run.json").read_text())["settings"]
    return [settings[name] for name in ("method", "backbone", "backbone_size")]


def test_text_needs_no_options_on_any_day(monkeypatch, capsys):
    monkeypatch.setattr(encoding, "USUAL_ENCODER", tiny := str(Path("tiny").resolve()))
    for _ in range(2):  # the second time, each is found finished
        assert ccgjax.run("monday.csv", "one")["accuracy"] == 1
        later = ccgjax.run("tuesday.jsonl", "two", continue_from="one")
        assert later["accuracy"] == 1 and stored("one") == stored("two") == ["blend", tiny, None]
    assert any(note.endswith("have been learnt before.") for note in later["notes"])

    Path("new.txt").write_text(
        "\n".join(new := [f"why {words}, again" for words in TOPICS.values()])
    )
    assert "older defaults" not in capsys.readouterr().err
    assert main(["predict", "two", "new.txt"]) == 0
    assert [row.split(",")[1] for row in capsys.readouterr().out.split()[1:]] == list(TOPICS)
    run = ccgjax.load_run("two")
    np.testing.assert_allclose(run.embed(new), sentence_encoder("tiny")(new), atol=1e-6)

    save_encoder("tiny", pooling="cls")
    encoding.embedder.cache_clear()  # as in another process
    with pytest.raises(InputError, match="not those that were learnt with"):
        ccgjax.load_run("two").predict(new)


@pytest.mark.parametrize("change", [{"setting": "permuted"}, {"outliers": 0.1}])
def test_streams_that_change_the_inputs_change_the_embeddings(change):
    data, options = ccgjax.data.from_arrays(*tickets().values()), {"method": "class-means"}
    options |= {"backbone": "tiny", "tasks": 3, "per_class": 5}
    results = ccgjax.run(data, "out", **change, **options)
    assert len(results["runs"][0]["tasks"]) == 3 and stored("out")[2] is None


def test_validation_keeps_copies_on_one_side_before_and_after_embedding():
    texts, labels = tickets().values()
    data = ccgjax.data.from_arrays(texts * 2, labels * 2, texts[:3], labels[:3])
    for form in (data, ccgjax.data.embedded(data, sentence_encoder("tiny"))):
        held = np.isin(np.arange(72), form.validation(0.25, seed=1).test.rows)
        assert held.sum() == 18 and (held[:36] == held[36:]).all()


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("monday.csv", {"backbone": "resnet18"}, "resnet18 is for images"),
        ("monday.csv", {"backbone_size": 32}, "--backbone-size does not apply to text"),
        ("monday.csv", {"standardise": True}, "--standardise does not apply to text"),
        ("monday.csv", {"method": "er", "fine_tune": True}, "--fine-tune does not apply to text"),
        ("monday.csv", {"precision": "bfloat16"}, "--precision applies to a network"),
        ("monday.csv", {"backbone": "all-minilm"}, "all-MiniLM-L6-v2"),
        ("digits", {}, "tiny is a sentence encoder, but the inputs are float32"),
        ("digits", {"text_column": "text"}, "--text-column applies to tables"),
    ],
)
def test_options_that_do_not_fit_the_data_are_refused(data, options, cause):
    with pytest.raises(InputError, match=cause):
        ccgjax.run(data, "out", **{"method": "lda", "backbone": "tiny"} | options)
