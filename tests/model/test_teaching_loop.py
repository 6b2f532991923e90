"""Scoring a model, choosing what to label next, and seeing why it answers as it does."""

import html.parser
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import save_backbone, save_photos
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from text_helpers import save_encoder, tickets

from ccgjax import InputError, Model, cli
from ccgjax.model import encoding, evaluation

pytestmark = pytest.mark.usefixtures("workplace")
SMALL = {"random_features": 24, "sample": 50}
MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    save_backbone(folder := tmp_path_factory.mktemp("backbone"))
    return folder


@pytest.fixture(scope="module")
def photos(weights):
    return Model(backbone=weights, backbone_size=16, **SMALL)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    save_encoder(folder := tmp_path_factory.mktemp("encoder"))
    return Model(backbone=folder, ngrams=40, **SMALL)


@pytest.fixture
def ccgjax(capsys, monkeypatch):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(Path("cache").resolve()))

    def call(line, status=0):
        capsys.readouterr()
        assert cli.main(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()[1 if status else 0]

    return call


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=rows)
    x = pd.DataFrame(
        (rng.normal(size=(rows, 3)) + 2 * np.eye(3)[kind]).round(3), columns=list("pqr")
    )
    return x.assign(
        site=rng.choice(["=wood", "town"], rows), kind=np.array(["ant", "bee", "cat"])[kind]
    )


def read(output):
    return pd.read_csv(io.StringIO(output), dtype=str, keep_default_na=False)


def tags_in(page):
    found, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


@pytest.mark.filterwarnings("ignore:.*(y_pred contains classes|A single label)")
@given(st.integers(0, 2**31), st.integers(2, 5), st.integers(2, 60), st.sampled_from([0.5, 3, 30]))
def test_the_scores_are_scikit_learns(seed, size, count, sharpness):
    rng, every = np.random.default_rng(seed), np.arange(size)
    y, p = (
        rng.integers(size, size=count),
        np.exp(sharpness * rng.normal(size=(count, size)).round(1)),
    )
    p = np.float32(p / p.sum(1, keepdims=True))
    found, predicted = evaluation.scores(p, y, every), p.argmax(1)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted))
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, predicted)
    )
    assert found["log_loss"] == pytest.approx(
        metrics.log_loss(y, p, labels=every), rel=1e-4, abs=1e-6
    )
    assert found["commonest_class_share"] == pd.Series(y).value_counts(normalize=True).max()
    has_auroc = size == len(set(y)) == 2
    assert found["auroc"] == (
        pytest.approx(metrics.roc_auc_score(y, p[:, 1])) if has_auroc else None
    )
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        y, predicted, zero_division=np.nan
    )
    np.testing.assert_allclose(found["classes"].iloc[:, 1:], np.c_[support, precision, recall])
    np.testing.assert_array_equal(found["confusion"], metrics.confusion_matrix(y, predicted))


def test_evaluate_leaves_out_what_was_learnt_and_counts_unknown_classes_as_wrong(ccgjax):
    (rows := table(200)).to_csv("all.csv", index=False)
    (model := Model("lda").learn(rows[:120])).save("model")
    found = json.loads(ccgjax("evaluate model all.csv --json"))
    assert (found["examples"], found["already_learnt"]) == (80, 120)
    assert found["accuracy"] == (model.predict(rows[120:]) == rows.kind[120:]).mean() < 1
    assert f"Accuracy: {found['accuracy']:.1%}" in ccgjax("evaluate model all.csv")
    assert model.evaluate(pd.concat([rows, rows[:9]])).examples == 80
    with_ids = Model("lda").learn(rows[:120].reset_index(), id_column="index")
    assert with_ids.evaluate(rows).examples == 80
    assert with_ids.evaluate(rows.reset_index().assign(index=range(60, 260))).examples == 200
    assert model.evaluate(rows, known_rows="new").examples == 200
    with pytest.raises(InputError, match="has learnt all 120"):
        model.evaluate(rows[:120])
    with pytest.warns(UserWarning, match="no class 'eel'"):
        assert model.evaluate(rows[120:].assign(kind="eel")).accuracy == 0
    assert model.rename("ant", "wasp").evaluate(rows).accuracy == found["accuracy"]
    assert "ends in .html" in ccgjax("evaluate model all.csv --html model", 2)


def test_evaluate_scores_a_folders_test_set(photos):
    save_photos("birds/train", ["red", "blue"])
    save_photos("birds/test", ["red", "blue"], count=3, size=(20, 20))
    found = photos.learn("birds").evaluate("birds")
    assert (found.examples, found.accuracy, found.auroc) == (6, 1, 1)


def test_suggestions_are_doubtful_or_unfamiliar_and_never_learnt():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal([-4, 0], 1, (500, 2)), rng.normal([4, 0], 1, (500, 2))]
    model = Model("lda").learn(x[::10], x[::10, 0] > 0)
    between, strange = rng.normal(0, 0.1, (30, 2)), rng.normal([-4, 12], 0.5, (30, 2))
    chosen = model.suggest(np.r_[x, between, strange], 10).index
    assert len(set(chosen)) == 10 and not ((chosen < 1000) & (chosen % 10 == 0)).any()
    assert 1 <= ((chosen >= 1000) & (chosen < 1030)).sum() <= 5 and 1 <= (chosen >= 1030).sum() <= 5
    with pytest.warns(UserWarning, match="only 0 of these"):
        assert model.suggest(x[::10]).empty
    first = Model().suggest(np.r_[x, strange], 3).index
    assert sorted(first // 500) == [0, 1, 2]


def test_the_loop_for_photos_embeds_its_pile_once_and_forgets_from_it(ccgjax, weights, monkeypatch):
    save_photos("sorted", ["red", "blue", "green"])
    Path("pile").mkdir()
    truth = {
        str(shutil.copy(f, f"pile/{n}.png")): f.parent.name
        for n, f in enumerate(Path("sorted").rglob("*.png"))
    }
    Model(backbone=weights, backbone_size=16, **SMALL).save("birds")
    for turn in (1, 2):
        rows = read(ccgjax("suggest birds pile -n 6 --html next.html"))
        assert (
            set(rows.label) == {""}
            and [tag for tag, _ in tags_in(Path("next.html").read_text())].count("img") == 6
        )
        rows.assign(label=["", *map(truth.get, rows.input[1:])]).to_csv("next.csv", index=False)
        assert "Learnt 5 examples" in ccgjax("learn birds next.csv")
        model = Model.load("birds")
        with monkeypatch.context() as patch:
            patch.setattr(encoding, "embedder", None)
            assert len(model.suggest("pile", 30 - 5 * turn)) == 30 - 5 * turn
    (cached,) = Path("cache/data").glob("*.bin")
    assert len(np.load(cached)["keys"]) == 30
    ccgjax(f"forget birds {rows.input[1]}")
    assert len(np.load(cached)["keys"]) == 29

    rows = read(ccgjax("predict birds pile"))
    rows.assign(label=rows.input.map(truth)).to_csv("labels.csv", index=False)
    ccgjax("learn birds labels.csv")
    assert Model.load("birds").counts == {"blue": 10, "green": 10, "red": 10}
    assert read(ccgjax("predict birds labels.csv")).label.tolist() == [*map(truth.get, rows.input)]


@pytest.mark.parametrize("kind", ["table", "commas", "no header", "sentences", "lines", "records"])
def test_what_suggest_prints_is_learnt_once_it_has_labels(ccgjax, text, kind):
    rows = pd.DataFrame(tickets(60)).set_axis(["message", "kind"], axis=1)
    rows = rows.assign(message="=" + rows.message) if kind in ("sentences", "lines") else rows
    rows = (
        table(60).rename(columns={"q": "probability"})
        if kind in ("table", "commas", "no header")
        else rows
    )
    if kind == "records":
        rows.insert(0, "n", -(np.arange(60) % 7) / 2)
    pile, blank = (
        Path("pile.txt" if kind == "lines" else "pile.csv"),
        Model("lda") if "p" in rows else text,
    )
    rows.drop(columns="kind").to_csv(pile, index=False, header=kind not in ("no header", "lines"))
    if kind == "commas":
        rows.drop(columns="kind").to_csv(
            pile := Path("pile.data"), sep=";", decimal=",", index=False
        )
    if kind == "lines":
        pile.write_text("\n".join(rows.message))
    rows[:9].to_csv("first.csv", index=False, header=kind != "no header")
    (blank.learn("first.csv") if kind in ("no header", "sentences") else blank).save("model")
    for _ in range(2):
        found = read(ccgjax(f"suggest model {pile} -n 10"))
        assert len(found) == 10 and not found.map(lambda cell: cell.startswith("=")).any(axis=None)
        label = "kind" if "kind" in found else "label"
        found.assign(**{label: ["x", "y"] * 5}).to_csv("next.csv", index=False)
        assert "Learnt 10 examples." in ccgjax("learn model next.csv")
        model = Model.load("model")
        with pytest.warns(UserWarning, match=f"only {60 - sum(model.counts.values())} of these"):
            model.suggest(pile, 99)


def test_neighbours_and_embed(text):
    rows = table(90)
    found = Model("lda").learn(rows).neighbours(rows[5:7].assign(p=rows.p + 0.001), 3)
    assert found.index.tolist() == [0, 0, 0, 1, 1, 1] and found.distance[0].is_monotonic_increasing
    assert found.neighbour.iloc[::3].tolist() == ["the DataFrame:6", "the DataFrame:7"]
    assert found.label.iloc[::3].tolist() == rows.kind[5:7].tolist()
    model = text.learn(*tickets().values())
    assert set(model.neighbours("fee charged price today").label) == {"fee"}
    encoder = model._learnt.classifier.encoding.backbone.network()
    np.testing.assert_allclose(
        model.embed(["a fee", "my pin"]), encoder(["a fee", "my pin"]), atol=1e-6
    )


def test_pages_show_what_still_exists_and_users_text_stays_text(ccgjax, text):
    rows = pd.DataFrame(tickets(90)).replace("fee", f"\x1b[31m{MARKUP}").replace("pin", "a\r=2+2")
    rows.loc[0, "text"] += MARKUP
    rows.loc[[0, 60], "intent"] = "a\r=2+2"
    rows[:60].to_parquet(name := "<b>.parquet")
    rows[60:].to_parquet("new.parquet")
    text.learn(name).save("model")
    lines = [
        f"inspect model --html {1}.html",
        "evaluate model new.parquet --html 2.html",
        "suggest model new.parquet --html 3.html",
    ]
    lines += [
        "predict model new.parquet --all",
        f"forget model {name} --dry-run",
        f"inspect {name}",
    ]
    for line in lines:
        assert not {"\x1b", "\r"} & set(ccgjax(line))
    for page in (Path(f"{number}.html").read_text() for number in (1, 2, 3)):
        tags = tags_in(page)
        assert "blockquote" in dict(tags) and not {"img", "b", "script", "link"} & dict(tags).keys()
        assert "\x1b" not in page and "&lt;img" in page
    assert "stolen the, why?&lt;img" in Path("1.html").read_text()
    rows[1:60].to_parquet(name)
    assert "stolen the, why?" not in Model.load("model").inspect().html()


def test_predict_answers_each_line_as_it_comes(text):
    text.learn(*tickets().values()).save("model")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "ccgjax", "predict", "model", "-"], **pipes
    ) as process:
        assert process.stdout.readline().startswith("input,label")
        for number, (line, label) in enumerate(
            [("fee charged price", "fee"), ("card lost stolen.csv", "card")], 1
        ):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline().startswith(f"stdin:{number},{label},")
    assert process.returncode == 0


def test_a_bad_line_gets_a_blank_answer_and_the_rest_go_on(capsys, monkeypatch):
    (model := Model("lda").learn(rows := table(60))).save("model")
    lines = rows[:3].iloc[:, ::-1].to_csv(index=False).splitlines()
    monkeypatch.setattr(
        sys, "stdin", io.StringIO("\n".join([*lines[:2], "ant,town,1,2,oops", 'a,"b', *lines[2:]]))
    )
    assert cli.main(["predict", "model", "-"]) == 2
    output, errors = capsys.readouterr()
    monkeypatch.setattr(sys, "stdin", io.StringIO(lines[1]))
    assert cli.main(["predict", "model", "-"]) == 2 and "a header" in capsys.readouterr().err
    first, *rest = model.predict(rows[:3])
    assert (
        read(output).label.tolist() == [first, "", "", *rest]
        and "stdin:3" in errors
        and "oops" in errors
    )


def test_room_for_classes_doubles():
    model, rooms = Model(trees=2, depth=2).learn(np.eye(12), range(12)), set()
    for label in range(12, 36):
        model = model.learn(np.full((1, 12), label), label)
        rooms.add(model._learnt.classifier.problem.capacity)
    assert rooms == {15, 30, 60}
