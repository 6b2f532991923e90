"""Records as they really are: text beside columns, any script, unequal classes and odd scales."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import save_backbone, save_photos
from text_helpers import FILLERS, save_encoder, tickets

import ccgjax
from ccgjax import InputError, Model
from ccgjax.estimators import BayesianForestClassifier

pytestmark = pytest.mark.usefixtures("workplace")
SMALL = {"random_features": 64}
FOREST = {"trees": 4, "depth": 5}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """It knows a few English words, reads 16 of them, and gives all others one token."""
    save_encoder(folder := tmp_path_factory.mktemp("encoder"))
    return folder


@pytest.fixture(scope="module")
def text(encoder):
    return Model(backbone=encoder, ngrams=500, **SMALL)


def filler(rng, count, words=5):
    return np.array([" ".join(rng.choice(FILLERS, words)) for _ in range(count)], object)


def accuracy(model, rows, **options):
    return (model.predict(rows, **options) == rows.label).mean()


def test_both_texts_and_both_columns_are_used(text):
    """Each of the four tells a different pair of classes apart."""
    rng, y = np.random.default_rng(0), np.arange(800) % 8

    def telling(pair, first, second, neither):
        return np.where(y // 2 == pair, np.where(y % 2, first, second), neither).astype(object)

    rows = pd.DataFrame(
        {
            "subject": telling(0, "card ", "fee ", "") + filler(rng, 800),
            "body": telling(1, "pin ", "price ", "") + filler(rng, 800, 8),
            "queue": telling(2, "sales", "returns", "general"),
            "priority": telling(3, 9, -9, 0).astype(float) + rng.normal(size=800),
            "label": y,
        }
    )
    model = text.learn(rows[:300]).learn(rows[300:600])
    assert accuracy(model, rows[600:]) > 0.97
    assert accuracy(text.learn(rows[:600], text_column="body"), rows[600:]) < 0.5
    with pytest.raises(InputError, match="needs a table with those columns"):
        model.predict(["a sentence"])


def test_a_subject_that_tells_beside_a_body_that_does_not(text):
    rng, rows = (
        np.random.default_rng(0),
        pd.DataFrame(tickets(120)).set_axis(["subject", "label"], axis=1),
    )
    rows = rows.assign(body=filler(rng, 120, 40))[["subject", "body", "label"]]
    assert accuracy(text.learn(rows[:90]), rows[90:]) == 1


def test_a_model_of_one_text_and_columns_still_takes_plain_sentences(text):
    rows = pd.DataFrame(tickets(60)).assign(channel=["web", "app"] * 30)
    model = text.learn(rows, label="intent")
    with pytest.warns(UserWarning, match="only text, so the columns 'channel' count as empty"):
        assert model.predict(["my card lost stolen"]).tolist() == ["card"]
    later = model.learn(rows[:3].assign(channel="post"))
    assert "Column 'channel' has the new categories 'post'." in later.notes
    assert later.forget(rows.text[0]).counts == {"card": 19, "fee": 21, "pin": 21}


def test_a_run_learns_records_as_a_model_does_and_continues(encoder):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(tickets(90)).assign(
        n=rng.normal(size=90), by=["web", "app", None, "app", "web"] * 18
    )
    rows["intent"] = np.where(rng.random(90) < 0.3, "fee", rows.pop("intent"))
    rows[:60].to_csv("a.csv", index=False)
    rows[60:].replace("web", "post").to_csv("b.csv", index=False)
    options = {"backbone": str(encoder), "ngrams": 50, **SMALL}
    ccgjax.run("a.csv", "run", test="a.csv", **options)
    want = Model(**options).learn("a.csv").predict_proba(rows[60:])
    np.testing.assert_allclose(ccgjax.load_run("run").predict_proba(rows[60:]), want, atol=1e-3)
    assert ccgjax.load_run("run").embed(rows).shape == (90, 16 + 3)
    assert ccgjax.run("b.csv", "later", continue_from="run")["accuracy"] > 0.5


def unequal(seed, count, shares, gap):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), count, p=np.divide(shares, sum(shares)))
    x = rng.normal(size=(count, len(shares))) + gap * np.eye(len(shares))[y]
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(label=y)


@pytest.mark.parametrize(
    "blank", [Model("blend", **SMALL), Model(**FOREST)], ids=["blend", "committee"]
)
def test_probabilities_follow_the_frequencies_unless_the_priors_are_uniform(blank):
    model, new = blank.learn(unequal(0, 4000, [983, 17], 1.5)), unequal(1, 4000, [983, 17], 1.5)
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(0.017, abs=0.008)
    assert model.evaluate(new).balanced_accuracy < 0.72
    assert model.evaluate(new, priors="uniform").balanced_accuracy > 0.77


def test_queues_of_unequal_size_beat_naming_the_commonest():
    shares = [30, 18, 14, 11, 9, 6, 5, 3, 2, 2]
    model, new = (
        Model("blend", **SMALL).learn(unequal(0, 1500, shares, 0.7)),
        unequal(1, 3000, shares, 0.7),
    )
    assert accuracy(model, new) > 0.34 > accuracy(model, new, priors="uniform")


def test_photos_keep_equal_priors():
    save_backbone("weights")
    photos = np.zeros((22, 16, 16, 3), np.uint8)
    blank = Model(backbone="weights", backbone_size=16, **SMALL)
    model = blank.learn(photos, ["a"] * 20 + ["b"] * 2, ids=range(22))
    np.testing.assert_allclose(model.predict_proba(photos[:1]), [[0.5, 0.5]], atol=0.02)
    np.testing.assert_allclose(
        model.predict_proba(photos[:1], priors="observed")[0, 0], 20 / 22, atol=0.02
    )


@pytest.mark.parametrize(
    "blank", [Model("blend", **SMALL), Model(**FOREST)], ids=["blend", "committee"]
)
@pytest.mark.parametrize("count", [500, 20_000])
def test_a_rare_class_neither_flatters_the_estimate_nor_is_accused(blank, count):
    x = np.random.default_rng(0).normal(size=(count, 3))
    model = blank.learn(x, ["spam"] * 5 + ["ordinary"] * (count - 5))
    assert model.accuracy > 0.98 and model.balanced_accuracy == pytest.approx(0.5, abs=0.01)
    assert f"Balanced: 50.0%. Commonest class: {1 - 5 / count:.1%}" in str(model)
    assert (model.inspect().suspects.label == "spam").sum() <= 2


def test_a_script_that_the_encoder_lacks_is_learnt_and_gives_no_nan(text, encoder):
    thai = ["บัตรของฉันหาย", "ฉันทำบัตรหาย", "ค่าธรรมเนียมแพงมาก", "ทำไมมีค่าธรรมเนียม"]
    model = text.learn(thai, ["card", "card", "fee", "fee"])
    assert model.predict(["บัตรหายแล้ว", "ค่าธรรมเนียมเท่าไร"]).tolist() == ["card", "fee"]
    blind = Model(backbone=encoder, ngrams=0, **SMALL).learn(thai, ["card", "card", "fee", "fee"])
    np.testing.assert_allclose(blind.predict_proba(thai), 0.5, atol=0.01)


@pytest.mark.parametrize(
    ("before", "marks"),
    [
        ("", ["😀", "😡"]),
        ("", ["कहाँ है", "कौन था"]),
        (" ".join(f"term{i}" for i in range(250)), ["card", "fee"]),
    ],
    ids=["emoji", "Hindi", "after small print"],
)
def test_ngrams_read_what_the_encoder_cannot(text, before, marks):
    y = np.arange(80) % 2
    texts = before + " " + filler(np.random.default_rng(0), 80) + " " + np.array(marks, object)[y]
    assert (text.learn(list(texts[:60]), y[:60]).predict(list(texts[60:])) == y[60:]).all()


def test_keep_last_follows_a_class_to_its_new_label(text):
    texts = list("card lost " + pd.unique(filler(np.random.default_rng(0), 140)))
    model = text.learn(texts[:60], "old").learn(texts[60:100], "new", keep_last=40)
    assert set(model.predict(texts[100:])) == {"new"}


def test_classes_at_two_scales():
    rng, y = np.random.default_rng(0), np.arange(3000) % 4
    concentration = np.array([0.002, 0.005, 40, 90])[y] * rng.normal(1, 0.08, 3000)
    x = np.c_[concentration, rng.normal(size=(3000, 4))]
    assert (Model().learn(x[:2000], y[:2000]).predict(x[2000:]) == y[2000:]).mean() > 0.98


def test_a_lump_of_one_code_hides_nothing_from_the_forest():
    rng, y = np.random.default_rng(0), np.arange(3000) % 2
    x = np.c_[rng.normal(size=3000) + 5 * y, rng.normal(size=(3000, 3))]
    x[rng.random(3000) < 1 / 3, 0] = -999
    right = BayesianForestClassifier().fit(x[:2000], y[:2000]).predict(x[2000:]) == y[2000:]
    assert right[x[2000:, 0] != -999].mean() > 0.97


def test_a_thousand_classes_of_one_row():
    x = np.random.default_rng(0).normal(size=(1030, 6))
    assert (Model().learn(x, np.arange(1030)).predict(x[:50]) == np.arange(50)).mean() > 0.9


@pytest.mark.parametrize(
    ("columns", "features", "advice"),
    [(30_000, 2000, "fewer inputs"), (4, 200_000, "--random-features")],
)
def test_a_blend_that_cannot_fit_is_refused_with_advice(monkeypatch, columns, features, advice):
    monkeypatch.setattr("ccgjax.settings.sizes.memory_bytes", lambda: 8 * 10**9)
    x = np.random.default_rng(0).normal(size=(4, columns))
    with pytest.raises(InputError, match=f"GB, but there are 8.0 GB.*{advice}"):
        Model("blend", random_features=features).learn(x, list("abab"))


@pytest.mark.parametrize("blank", [Model("lda"), Model(**FOREST)], ids=["lda", "committee"])
def test_an_empty_or_rescaled_column_is_named_and_letter_case_is_not_a_category(blank):
    rows = unequal(0, 300, [1, 1], 2)
    rows = rows.assign(x1=rows.x1 + 50, town=np.where(rows.pop("label"), "Bonn", "Köln"))
    model = blank.learn(rows, list(rows.town == "Bonn"))
    for changed, message in [
        (rows.assign(x0=np.nan), "'x0' hold no value"),
        (rows.assign(town=None), "'town' hold no value"),
        (rows.assign(x0=rows.x0 / 1000), "'x0' are far outside"),
        (rows.assign(x1=rows.x1 / 1000), "'x1' are far outside"),
    ]:
        with pytest.warns(UserWarning, match=message):
            model.predict(changed)
    shouted = rows.assign(town=rows.town.str.upper())
    np.testing.assert_array_equal(model.predict_proba(shouted), model.predict_proba(rows))
    assert model.learn(shouted[:9], True)._learnt.form == model._learnt.form


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("t.csv", "x,kind,Remarks\n1,a,none so far\n2,b,none so far\n", "'Remarks' never varies"),
        ("t.csv", "wing,mass,species\n", "could be a header"),
        ("t.csv", 'x,y\n1,billing\n2,login\n3,"billing,login"\n', "takes one label"),
        (
            "t.jsonl",
            '{"x": 1, "y": ["billing", "login"]}\n{"x": 2, "y": ["login"]}',
            "takes one label",
        ),
        (
            "t.txt",
            "__label__tea how long\n__label__tea __label__pots which pot\n",
            "line 2.*takes one label",
        ),
        (
            "t.txt",
            "my tea notes\n__label__tea how long\n__label__pots which pot\n",
            "line 1.*0 labels",
        ),
    ],
)
def test_a_file_that_cannot_be_learnt_says_why(name, contents, message):
    Path(name).write_text(contents)
    with pytest.raises(InputError, match=message):
        Model("lda").learn(name)


def test_lists_of_labels_are_refused_in_python_too():
    for labels in ([["a", "b"], ["a"], ["b"]], ["a", "b", "a;b"]):
        with pytest.raises(InputError, match="takes one label"):
            Model("lda").learn(np.eye(3), labels)


def test_text_in_the_files_that_people_have(text):
    rows = pd.DataFrame(tickets())
    want = text.learn(rows).predict_proba(rows.text)
    Path("sheet.csv").write_text(
        "v1,v2,,,\n" + "".join(f'{y},"{x}",,,\n' for x, y in rows.to_numpy())
    )
    Path("fast.txt").write_text("".join(f"__label__{y} {x}\n" for x, y in rows.to_numpy()))
    for number, (sentence, label) in enumerate(rows.to_numpy()):
        Path("documents", label).mkdir(parents=True, exist_ok=True)
        Path("documents", label, f"{number}.txt").write_text(
            sentence, "utf-16" if number % 2 else "utf-8"
        )
    Path("documents/README.TXT").write_text("These are tickets.")
    for source in ("sheet.csv", "fast.txt", "documents"):
        model = text.learn(source)
        np.testing.assert_allclose(model.predict_proba(rows.text), want, atol=1e-3)
        np.testing.assert_allclose(model.predict_proba("fast.txt"), want, atol=1e-3)
    assert model.predictions("documents/fee/").input[0] == "documents/fee/1.txt"
    assert model.forget(Path("documents/fee")).classes == ("card", "pin")
    with Path("sheet.csv").open("a") as file:
        file.write("fee,a fee, and a spill,over,\n")
    with pytest.warns(UserWarning, match="no name, as in line 38"):
        assert text.learn("sheet.csv").counts["fee"] == 13
    lines = [json.dumps({"text": f"{x} \ud83d", "intent": y}) for x, y in rows.to_numpy()]
    Path("cut.jsonl").write_text("\n".join(lines))
    assert text.learn("cut.jsonl").counts == {"card": 12, "fee": 12, "pin": 12}


def test_photos_beside_one_hot_labels():
    save_backbone("weights")
    save_photos("all", ["red", "blue"], count=3)
    Path("eggs/train").mkdir(parents=True)
    lines = ["filename, early stage, late stage"]
    for number, file in enumerate(sorted(Path("all").rglob("*.png"))):
        lines.append(
            f"{file.rename(f'eggs/train/{number}.png').name}, {int(number < 2)}, {int(number >= 2)}"
        )
    (table := Path("eggs/train/_classes.csv")).write_text("\n".join(lines))
    blank = Model(backbone="weights", backbone_size=16, **SMALL)
    for source in ("eggs", "eggs/train", table):
        assert blank.learn(source).counts == {"early stage": 2, "late stage": 4}
    table.write_text("\n".join([*lines[:-1], "5.png, 1, 1"]))
    with pytest.raises(InputError, match=r"line 7.*takes one label"):
        blank.learn("eggs")


def test_a_column_that_is_named_as_the_labels_may_have_few_examples_of_each():
    rows = pd.DataFrame(
        {"x": np.arange(30) // 2 + 0.1, "category": [f"c{i // 2}" for i in range(30)]}
    )
    assert len(Model("lda").learn(rows).classes) == 15
    with pytest.raises(InputError, match="unlike classes"):
        Model("lda").learn(rows.rename(columns={"category": "town"}))
