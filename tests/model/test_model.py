"""Teaching a Model: what it takes, what it counts as known, and what it says of itself."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import save_backbone, save_photos
from PIL import Image
from text_helpers import save_encoder, tickets

from ccgjax import InputError, Model

pytestmark = pytest.mark.usefixtures("workplace")
SMALL = {"random_features": 24, "sample": 20}
FOREST = {"trees": 2, "depth": 3}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    save_backbone(folder := tmp_path_factory.mktemp("backbone"))
    return Model(backbone=folder, backbone_size=16, **SMALL)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    save_encoder(folder := tmp_path_factory.mktemp("encoder"))
    return Model(backbone=folder, **SMALL)


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=rows)
    x = (rng.normal(size=(rows, 4)) + 3 * np.eye(4)[kind]).round(3)
    return pd.DataFrame(x, columns=list("pqrs")).assign(kind=np.array(["ant", "bee", "cat"])[kind])


def test_a_folder_that_comes_again_adds_only_what_is_new(photos):
    save_photos("monday", ["red", "blue"], size=(40, 30))
    monday = photos.learn("monday")
    assert monday.counts == {"blue": 10, "red": 10} and photos.counts == {}
    save_photos("monday", ["green"], count=3)
    shutil.copy("monday/red/0.png", "monday/red/copy.png")
    Image.open("monday/red/1.png").save("monday/red/converted.bmp")
    again = monday.learn("monday")
    assert again.counts == {"blue": 10, "green": 3, "red": 10}
    assert again.notes == ("Learnt 3 examples, knew 22.", "New classes: 'green'.")
    assert again.accuracy == 1 and monday.counts == {"blue": 10, "red": 10}


def test_a_photo_is_the_same_as_a_file_a_pil_image_and_an_array(photos):
    save_photos("monday", ["red", "blue"], size=(40, 30))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open("monday/red/0.png").save("monday/red/sideways.jpg", exif=exif)
    model, files = photos.learn("monday"), sorted(Path("monday/red").iterdir())
    pictures = [Image.open(file) for file in files]
    arrays = [np.asarray(picture) for picture in pictures[:10]]
    want = model.predict_proba("monday/red")
    for given in (
        files,
        list(map(str, files)),
        pictures,
        arrays,
        np.stack(arrays),
        pictures[0],
        arrays[0],
    ):
        assert model.learn(given, "red").counts == model.counts
        got = model.predict_proba(given)
        np.testing.assert_allclose(got, want[: len(got)], atol=1e-5)


def test_a_photo_that_comes_back_under_another_label_is_corrected(photos):
    save_photos("monday", ["red", "blue"])
    Path("monday/red/3.png").rename("monday/blue/stray.png")
    wrong = photos.learn("monday")
    first = wrong.inspect().suspects.iloc[0]
    assert (first.example, first.label, first.likelier) == ("monday/blue/stray.png", "blue", "red")
    assert wrong.inspect().confusions.iloc[0].tolist() == ["blue", "red", 1]
    assert wrong.inspect().classes.accuracy.tolist() == [10 / 11, 1]
    Path("monday/blue/stray.png").rename("monday/red/3.png")
    for given in ("monday", "monday/red", "monday/red/3.png"):
        mended = wrong.learn(given)
        assert mended.counts == {"blue": 10, "red": 10} and "corrected 1" in mended.notes[0]
        assert mended.inspect().suspects.empty


def test_a_lone_folder_names_no_new_class(photos):
    save_photos("monday", ["red", "blue", "green"])
    with pytest.raises(InputError, match="'red' is no class of the model"):
        photos.learn("monday/red")
    model = photos.learn(["monday/red", "monday/blue"]).learn("monday/green", "leaf")
    assert model.classes == ("blue", "leaf", "red")
    assert model.forget("monday/green").forget("monday/red/0.png").counts == {"blue": 10, "red": 9}


def test_a_test_set_beside_the_training_set_is_not_learnt(photos):
    save_photos("birds/train", ["red", "blue"])
    save_photos("birds/test", ["green", "red"], count=2, size=(20, 20))
    shutil.make_archive("birds", "zip", "birds")
    for given in ("birds", "birds.zip"):
        model = photos.learn(given)
        assert model.counts == {"blue": 10, "red": 10} and "test set was left" in model.notes[0]


def test_one_example_is_enough_to_start(photos):
    save_photos("monday", ["red", "blue"], count=1)
    model = photos.learn("monday/red", "red")
    assert model.accuracy is None and model.predict_proba("monday/blue").tolist() == [[1]]
    model = model.learn("monday")
    with pytest.warns(UserWarning, match="nothing is rejected"):
        assert model.predict("monday", reject=0.05).tolist() == ["blue", "red"]
    assert "too few" in str(model.inspect())


def test_sentences_in_any_form(text):
    (frame := pd.DataFrame(tickets())).to_csv("tickets.csv", index=False)
    model = text.learn("tickets.csv")
    assert model.counts == {"card": 12, "fee": 12, "pin": 12}
    for given in ([frame], [frame.text, frame.intent], [list(frame.text), list(frame.intent)]):
        assert model.learn(*given).counts == text.learn(*given).counts == model.counts
    assert model.predict(frame.text[0]).tolist() == ["card"]
    assert model.predict("tickets.csv").tolist() == model.predict(frame).tolist()
    assert model.learn(frame.text[0], "fee").counts == {"card": 11, "fee": 13, "pin": 12}
    assert model.forget(frame.text[0]).counts["card"] == 11
    assert model.forget(frame[:3]).counts == {"card": 11, "fee": 11, "pin": 11}
    with pytest.warns(UserWarning, match="the inputs:1 is also the inputs:2"):
        assert text.learn(["my fee", "my fee"], ["a", "b"]).counts == {"b": 1}
    model.save("model")
    assert b"stolen" not in Path("model").read_bytes()


@pytest.mark.parametrize("blank", [Model("lda"), Model(**FOREST)], ids=["lda", "committee"])
def test_a_table_that_comes_again_adds_its_appended_rows(blank):
    rows = pd.concat([table(60), table(60)[:5], table(20, seed=1)])
    rows[:65].to_csv("log.csv", index=False)
    model = blank.learn("log.csv")
    assert sum(model.counts.values()) == 65  # its five equal rows too
    rows.to_csv("log.csv", index=False)
    model = model.learn("log.csv")
    assert model.counts == rows.kind.value_counts().to_dict()
    rows[::-1].to_excel("sorted.xlsx", index=False)
    rows[:65].to_csv("backup.csv", index=False)
    again = model.learn(["sorted.xlsx", "backup.csv", "log.csv"], known_rows="same")
    assert again.counts == model.counts
    pd.concat([table(20, seed=2), rows[7:10]]).to_csv("other.csv", index=False)
    assert sum(model.learn("other.csv", known_rows="new").counts.values()) == 85 + 23


def test_the_parts_of_a_file_are_known_and_doubtful_rows_need_a_word():
    def learnt(model, name, rows, **options):
        rows.to_csv(name, index=False)
        return model.learn(name, **options)

    rows = table(90)
    model = learnt(learnt(Model("lda"), "monday.csv", rows[:60]), "tuesday.csv", rows[60:])
    with pytest.raises(InputError, match=r"90 of the 90 rows of all\.csv equal rows"):
        learnt(model, "all.csv", rows)
    model = model.learn("all.csv", known_rows="same")
    assert model.counts == rows.kind.value_counts().to_dict()
    with pytest.raises(InputError, match="90 of 90 examples that the model knows would"):
        learnt(model, "february.csv", rows.assign(kind="dog"))
    assert model.learn("february.csv", known_rows="new").counts == model.counts | {"dog": 90}
    with pytest.raises(InputError, match=r"3 of the 3 rows of fixes\.csv equal"):
        learnt(model, "fixes.csv", rows[:3].assign(kind="dog"))
    fixed = model.learn("fixes.csv", known_rows="same")
    assert fixed.counts["dog"] == 3 and sum(fixed.counts.values()) == 90
    assert "dog" not in fixed.forget(["fixes.csv:1", "fixes.csv:2", "fixes.csv:3"]).counts


def test_a_later_table_may_name_its_columns_otherwise(text):
    frame = pd.DataFrame(tickets())
    model = text.learn(frame[:18])
    frame.set_axis(["message", "topic"], axis=1)[["topic", "message"]].to_csv("t.csv", index=False)
    assert model.learn("t.csv", label="topic", text_column="message").counts["fee"] == 12
    with pytest.raises(InputError, match="could be a header"):
        model.learn("t.csv")
    fixed = frame.assign(fixed=frame.intent.replace("fee", "cost"))
    with pytest.warns(UserWarning, match="every example of 'fee' came back"):
        assert model.learn(fixed, label="fixed", known_rows="same").classes == (
            "card",
            "cost",
            "pin",
        )
    for slip in (frame, "t.csv"):
        with pytest.raises(InputError, match="label="):
            model.learn(slip, "intent")


def test_a_changed_label_in_a_table_is_corrected():
    (rows := table(60)).to_csv("log.csv", index=False)
    exact, committee = (blank.learn("log.csv") for blank in (Model("lda"), Model(**FOREST)))
    rows.loc[7, "kind"] = "dog"
    rows.to_csv("log.csv", index=False)
    for model in (exact, committee):
        assert model.learn("log.csv").counts == rows.kind.value_counts().to_dict()


def test_the_committee_renames_and_stays_as_it_was_when_it_is_edited():
    model = Model(**FOREST).learn(rows := table(60))
    before = model.predict_proba(rows)
    model.forget(rows[:1])
    model.learn(table(30, seed=1))
    np.testing.assert_array_equal(model.predict_proba(rows), before)
    renamed = model.rename("ant", "wasp").predict_proba(rows)
    np.testing.assert_allclose(renamed, before[:, [1, 2, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    "blank",
    [Model("blend", random_features=24), Model(**FOREST), Model("er", width=16)],
    ids=["blend", "committee", "er"],
)
def test_familiarity_and_the_estimate_hold_on_new_rows(blank):
    model, new = blank.learn(table(1500)).learn(table(1500, seed=1)), table(2000, seed=2)
    assert 0.03 < (model.familiarity(new) < 0.05).mean() < 0.08
    right = (model.predict(new) == new.kind).mean()
    assert right > 0.93 and model.accuracy == pytest.approx(right, abs=0.025)
    assert set(model.predict(new[:40].assign(s=7.0), reject=0.05)) == {None}
    assert list(model.predictions(new[:1])) == ["input", "label", "probability", "familiarity"]


@pytest.mark.parametrize("blank", [Model("lda"), Model(**FOREST)], ids=["lda", "committee"])
def test_later_days_bring_classes_and_categories(blank):
    first, later = table(60).assign(coat="fur"), table(40, seed=1).assign(coat="scales", kind="eel")
    first.loc[::2, "coat"] = "shell"
    blank.learn(first, label="kind").learn(later).learn(later[:1].assign(kind="fly", s=-9.0)).save(
        "model"
    )
    model = Model.load("model")
    assert model.classes == ("ant", "bee", "cat", "eel", "fly")
    assert (model.predict(later) == "eel").mean() > 0.9


def test_labels_that_were_made_from_a_column_leave_it_an_input():
    rows = table(30)
    assert Model("lda").learn(rows.iloc[:, :4], rows.p > 1).embed(rows).shape == (30, 4)
    assert Model("lda").learn(rows, rows.kind).embed(rows).shape == (30, 4)


def test_labels_keep_their_types_and_match_their_spellings():
    x = table(30).drop(columns="kind")
    model = Model("lda").learn(x, np.arange(30) % 3)
    (x + 1).assign(label=["2.0", "1", "other"] * 10).to_csv("more.csv", index=False)
    assert model.learn("more.csv", label="label").counts == {0: 10, 1: 20, 2: 20, "other": 10}
    assert model.predict(x).dtype.kind == "i" and model.rename("0", 7).classes == (1, 2, 7)
    assert Model("lda").learn(x.assign(y=[True, False] * 15)).classes == (False, True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict([[0.0]]), "has learnt nothing"),
        (lambda m: m.learn([[0.0], [1.0]]), "need labels"),
        (lambda m: m.learn([[0.0], [1.0]], ["a"]), "one label for each"),
        (lambda m: m.learn([[0.0], [1.0]], ["a", None]), "has no label"),
        (lambda m: m.learn([[0.0], [np.inf]], ["a", "b"]), "infinite"),
        (lambda m: m.learn([], []), "at least one row"),
        (lambda m: m.learn("nowhere"), "there is no folder nowhere"),
        (lambda m: m.learn(table(9), lable="kind"), "did you mean 'label'"),
        (lambda m: m.learn(table(9)).learn(["a sentence"], "a"), "not an array of numbers"),
        (lambda m: m.learn(table(9)).rename("ant", " "), "must be text or a number"),
        (lambda m: Model(lambda num_classes: None), "at the top level"),
        (lambda m: Model("lwf"), "needs a stream of tasks"),
        (lambda m: Model("lda", seeds=[1]), "no option of a model"),
        (lambda m: Model(backbone="resnet18").learn(table(9)), "for photos and text"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(Model("lda"))
