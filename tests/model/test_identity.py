"""Which example is which: a model neither loses one, nor takes one for another."""

import datetime
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import save_backbone, save_photos
from text_helpers import save_encoder, tickets

import ccgjax
from ccgjax import InputError, Model

pytestmark = pytest.mark.usefixtures("workplace")
LDA, COMMITTEE = Model("lda"), Model(trees=2, depth=3)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    save_encoder(folder := tmp_path_factory.mktemp("encoder"))
    return Model(backbone=folder, random_features=24, sample=20)


def customers(count, seed=0, ids=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 2)).round(3)
    rows = pd.DataFrame(
        {"spend": x[:, 0], "calls": x[:, 1], "churn": np.where(x[:, 0] > 0.5, "yes", "no")}
    )
    if ids:
        rows.insert(0, "customer_id", [f"{1000 + i}-CD" for i in range(count)])
    return rows


def sentences(count):
    words = tickets()["text"]
    return [f"{words[i % 36]} {words[i // 36]}" for i in range(count)]


def learnt(model, name, rows, **options):
    rows.to_csv(name, index=False)
    return model.learn(name, **options)


def size(model):
    return len(model.examples)


def test_each_of_many_lessons_of_one_sentence_has_a_name_of_its_own(text):
    model = text
    for number, sentence in enumerate(sentences(40)):
        model = model.learn([sentence], [f"class {number % 3}"])
    name = model.inspect().suspects.example[0]
    assert set(model.examples.name) - set(model.forget([name]).examples.name) == {name}
    with pytest.raises(InputError, match="could mean 40 examples"):
        model.forget(["the inputs:1"])


def test_a_row_of_a_file_that_is_overwritten_daily_is_refused_with_better_names():
    model = LDA
    for day in range(5):
        model = learnt(model, "today.csv", customers(30, day))
    with pytest.raises(InputError, match="could mean 5 examples") as refusal:
        model.forget("today.csv:21")
    names = str(refusal.value).partition("names are ")[2].split(", ")
    assert len(set(names)) == 5 and size(model.forget(names[:2])) == 148
    assert size(model.forget("today.csv")) == 120
    Path("today.csv").unlink()
    with pytest.raises(InputError, match="could mean 150 examples"):
        model.forget("today.csv")


def test_idle_rows_of_a_sensor_differ_by_their_times():
    model, rng = LDA, np.random.default_rng(0)
    for day in range(1, 5):
        busy, times = (
            rng.random(1000) < 0.02,
            pd.date_range(f"2026-03-0{day}", periods=1000, freq="min"),
        )
        rows = {
            "time": times,
            "load": busy * rng.random(1000),
            "state": np.where(busy, "on", "idle"),
        }
        model = learnt(model, "log.csv", pd.DataFrame(rows))
    assert size(model) == size(model.learn("log.csv")) == 4000


def test_the_same_settings_with_new_ids_are_new_examples():
    model = LDA
    for day in (1, 2):
        rows = customers(36, ids=True).assign(customer_id=[f"S{day}-{i:03}" for i in range(36)])
        model = learnt(model, f"{day}.csv", rows.assign(date=f"2026-03-0{day}"), label="churn")
    assert size(model) == 72


@pytest.mark.filterwarnings("ignore:every example")
@pytest.mark.parametrize("id_column", [None, "customer_id"])
def test_a_later_snapshot_adds_to_the_first_or_by_its_ids_replaces_it(id_column):
    january = customers(100, ids=True).assign(date="2026-01-31")
    february = january.assign(date="2026-02-28", churn=np.where(january.spend > 0.3, "yes", "no"))
    first = learnt(LDA, "jan.csv", january, label="churn", id_column=id_column)
    both = learnt(first, "feb.csv", february)
    if id_column:
        found = both.examples.set_index("id").label
        assert found.to_dict() == february.set_index("customer_id").churn.to_dict()
    else:
        assert size(both) == 200 and both.forget("feb.csv").examples.equals(first.examples)


def test_an_export_that_overlaps_yesterdays_adds_its_other_rows():
    rows = customers(1300, ids=True)
    assert size(learnt(learnt(LDA, "1.csv", rows[:300]), "2.csv", rows[150:])) == 1300


@pytest.mark.parametrize("change", [lambda t: t.drop(7), lambda t: t.sort_values("spend")])
@pytest.mark.parametrize("ids", [False, True])
def test_a_file_that_was_sorted_or_lost_a_row_is_known_by_its_ids_or_else_asks(change, ids):
    model = learnt(LDA, "t.csv", rows := customers(300, ids=ids))
    change(rows).to_csv("t.csv", index=False)
    if not ids:
        with pytest.raises(InputError, match=r"--known-rows same.*--known-rows new"):
            model.learn("t.csv")
    assert size(model.learn("t.csv", known_rows=None if ids else "same")) == 300


def test_two_sorted_files_of_a_few_categories_ask():
    def day(seed):
        cells = np.random.default_rng(seed).choice(["red", "green", "blue"], (5000, 3))
        return pd.DataFrame(cells, columns=["coat", "eyes", "kind"]).sort_values(["coat", "eyes"])

    model = learnt(LDA, "1.csv", day(0))
    with pytest.raises(InputError, match="no column tells whether they are the same"):
        learnt(model, "2.csv", day(1))
    model = model.learn("2.csv", known_rows="new")
    assert size(model) == 10_000
    assert size(learnt(model, "2.csv", pd.concat([day(1), day(2)[::100]]))) == 10_050


def test_a_committee_takes_corrected_labels():
    right = customers(600)
    wrong = right.assign(churn=right.churn.where(np.arange(600) % 3 > 0, "no"))
    mended = learnt(learnt(COMMITTEE, "t.csv", wrong), "t.csv", right)
    assert "corrected" in mended.notes[0]
    np.testing.assert_allclose(
        mended.predict_proba(right), COMMITTEE.learn("t.csv").predict_proba(right), atol=1e-5
    )


@pytest.mark.parametrize("labels", [["no", "yes"], [0, 1]])
def test_a_row_with_no_label_waits_until_it_has_one(labels):
    rows = customers(30).assign(churn=np.array(labels * 15, object))
    model = learnt(LDA, "t.csv", rows.assign(churn=rows.churn.where(rows.index != 4)))
    assert "1 of the 30 rows have no label" in " ".join(model.notes)
    assert model.classes == tuple(labels) and "t.csv:5" not in set(model.examples.name)
    assert learnt(model, "t.csv", rows).notes[-1] == "Learnt 1 example, knew 29."


def test_many_new_labels_are_refused_for_text_and_in_merging(text):
    inputs, labels = sentences(60), np.array(["card", "fee", "pin"] * 20)
    model, shuffled = text.learn(inputs, labels), np.random.default_rng(0).permutation(labels)
    for edit, given in [
        (model.learn, (inputs, shuffled)),
        (model.merge, [text.learn(inputs, shuffled)]),
    ]:
        with pytest.raises(InputError, match="of 60 examples that the model knows would change"):
            edit(*given)
    assert model.learn(inputs, shuffled, known_rows="same").examples.label.tolist() == [*shuffled]


def test_a_sentence_that_comes_often_takes_its_commonest_label(text):
    with pytest.warns(UserWarning, match="the commonest counts"):
        assert text.learn(["my card"] * 10, ["card"] * 9 + ["fee"]).counts == {"card": 1}


def test_a_renamed_class_answers_to_its_old_name_until_that_is_released():
    LDA.learn(customers(30)).rename("yes", "gone").rename("gone", "left").save("model")
    model = Model.load("model")
    assert model.learn(customers(30, 1)).classes == ("left", "no")
    assert model.rename("yes", "yes").learn(customers(30, 1)).classes == ("left", "no", "yes")
    swapped = model.rename("no", "yes").rename("left", "no")
    assert swapped.learn(customers(30)).counts == {"no": 30, "yes": 30}
    model.forget(classes="left").save("model")
    assert b"gone" not in Path("model").read_bytes()


def test_merging_has_the_checks_of_learning():
    model, other = LDA.learn(customers(100)), customers(100, 1)
    with pytest.warns(UserWarning, match="count as two classes"):
        model.merge(LDA.learn(other.assign(churn=other.churn.str.upper())))
    with pytest.raises(InputError, match="'churn' and the other 'fraud'"):
        model.merge(LDA.learn(other.rename(columns={"churn": "fraud"})))
    with pytest.warns(UserWarning, match="Are the units the same"):
        model.merge(LDA.learn(other.assign(calls=1000 * other.calls)))


def test_merging_counts_a_shared_lesson_once_and_equal_rows_of_others_twice():
    row = customers(1)
    parent = LDA.learn(customers(20, 1))
    assert size(parent.learn(row).merge(parent.learn(row))) == 22
    north = learnt(LDA, "t.csv", customers(20))
    assert size(north.merge(LDA.learn("t.csv"))) == 20
    with pytest.raises(InputError, match="--known-rows"):
        north.merge(learnt(LDA, "u.csv", customers(20)[5:]))


def test_a_continued_run_takes_whole_floats_as_its_classes():
    x, y = customers(60).iloc[:, :2].to_numpy(), np.arange(60) % 2
    for day, labels in enumerate([y, y.astype(float)]):
        np.savez(f"{day}.npz", x=x + day, y=labels)
    ccgjax.run("0.npz", "first", method="class-means", setting="shuffled")
    ccgjax.run("1.npz", "second", continue_from="first")
    assert list(ccgjax.load_run("second").classes) == [0, 1]


def test_ids_replace_inputs_too_and_may_be_several_columns():
    rows = customers(20).assign(shop=["a,b", "a"] * 10, day=[f"b,{i}" for i in range(20)])
    model = LDA.learn(rows, label="churn", id_column=["shop", "day"])
    later = model.learn(rows[:5].assign(spend=9.0))
    assert size(later) == 20 and size(later.forget(ids=[("a", "b,1")])) == 19
    fresh = LDA.learn(
        rows.assign(spend=np.where(rows.index < 5, 9, rows.spend)),
        label="churn",
        ignore=["shop", "day"],
    )
    np.testing.assert_allclose(later.predict_proba(rows), fresh.predict_proba(rows), atol=1e-4)


def test_a_model_takes_up_the_ids_of_rows_that_it_knows():
    model = learnt(LDA, "t.csv", customers(30, ids=True)).learn("t.csv", id_column="customer_id")
    assert size(model) == 30 and size(model.forget(ids="1003-CD")) == 29


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id_column": "region"}, "differ, but both have the id 'north'"),
        ({"id_column": "note"}, "there is no id"),
        ({"id_column": "nowhere"}, "nowhere"),
        ({"ids": [1, 2]}, "one id for each of 30 inputs"),
        ({"ids": [None] * 30}, "an id must be text or a number"),
        ({"keep_last": 0}, "takes a number from 1"),
    ],
)
def test_mistakes_are_named(options, message):
    rows = customers(30).assign(region="north", note=[None, *map(str, range(29))])
    with pytest.raises(InputError, match=message):
        LDA.learn(rows, label="churn", **options)


def test_keeping_the_last_follows_a_log_that_grows():
    rows, model = customers(90), Model("lda", keep_last=40)
    for end in (30, 60, 90, 90):
        model = learnt(model, "log.csv", rows[:end])
    assert model.examples.name.tolist() == [f"log.csv:{row}" for row in range(51, 91)]
    fresh = LDA.learn(rows[50:])
    np.testing.assert_allclose(model.predict_proba(rows), fresh.predict_proba(rows), atol=1e-4)
    assert size(model.learn("log.csv", keep_last="all")) == 90


def test_forgetting_before_a_time_goes_by_when_each_row_was_first_learnt():
    rows = customers(50)
    model, between = learnt(LDA, "log.csv", rows[:30]), datetime.datetime.now()
    model = learnt(model, "log.csv", rows).forget(before=between)
    assert model.examples.name.tolist() == [f"log.csv:{row}" for row in range(31, 51)]


@pytest.mark.parametrize("step", ["D", "h", "250ms"])
def test_a_table_with_times_is_the_same_as_parquet(step):
    rows = customers(40).assign(time=pd.date_range("2026-01-01", periods=40, freq=step))
    rows.to_parquet("t.parquet")
    assert size(learnt(LDA, "t.csv", rows, label="churn").learn("t.parquet")) == 40


def test_the_ids_columns_are_remembered_by_name_and_cannot_change():
    rows = customers(40, ids=True)
    model = learnt(LDA, "t.csv", rows, id_column=0)
    assert learnt(model, "u.csv", rows.iloc[:, ::-1]).examples.id.equals(model.examples.id)
    with pytest.raises(InputError, match="could not match those in"):
        model.learn("t.csv", id_column=["customer_id", "calls"])
    with pytest.warns(UserWarning, match="40 examples with no id"):
        learnt(LDA.learn("t.csv"), "v.csv", rows.assign(calls=1.0), id_column="customer_id")


def test_a_sentence_takes_no_other_example_along(text):
    assert size(text.learn([*sentences(9), "the inputs"], "a").forget(["the inputs"])) == 9
    rows = pd.DataFrame({"id": range(36), **tickets()})
    model = learnt(learnt(text, "1.csv", rows, id_column="id"), "2.csv", rows[:1].assign(id=77))
    assert set(model.forget("2.csv").examples.id) == set(map(str, range(36)))


def test_a_folder_leaves_the_photos_of_another_that_had_its_path():
    save_backbone("weights")
    model = Model("lda", "weights", backbone_size=16)
    for colours in (["red", "blue"], ["green", "yellow"]):
        shutil.rmtree("photos", ignore_errors=True)
        save_photos("photos", colours, count=3)
        model = model.learn("photos")
    Path("photos/green/0.png").unlink()
    with pytest.warns(UserWarning, match="6 examples from other lessons"):
        assert model.forget(Path("photos").resolve()).counts == {"blue": 3, "red": 3}


def test_requests_to_forget_may_overlap():
    model = learnt(LDA, "t.csv", rows := customers(30))
    assert size(model.forget(["t.csv:3", "t.csv"])) == 0
    assert model.forget(rows[rows.churn == "yes"][:1], classes="yes", ids=None).classes == ("no",)


@pytest.mark.filterwarnings("ignore:the models differ")
def test_merging_a_corrected_copy_takes_its_corrections_and_the_latest_rows():
    base = LDA.learn(rows := customers(40))
    copy = base.learn(rows[:1].assign(churn="unsure"), known_rows="same")
    assert base.merge(copy).counts == copy.counts
    later = Model("lda", keep_last=20).learn(customers(20, 1))
    assert later.merge(base).examples.equals(later.examples)


def test_a_pickled_model_still_knows_which_file_it_saw():
    LDA.learn(customers(20)).save("model")
    stale = pickle.loads(pickle.dumps(Model.load("model")))
    Model.load("model").learn(customers(5, 1)).save("model")
    with pytest.raises(InputError, match="changed since"):
        stale.save("model")
