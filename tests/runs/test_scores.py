"""What a run on a user's own data reports, and which method it takes by default."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import save_photos

import ccgjax
from ccgjax import InputError, cli
from ccgjax.runs.commands import planned
from ccgjax.runs.machine import Execution
from ccgjax.runs.seeds import Seed

pytestmark = pytest.mark.usefixtures("workplace")


def saved(name, counts, seed=0, gaps=None):
    rng = np.random.default_rng(seed)
    label = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    centres = np.array(gaps or range(0, 9 * len(counts), 9))[label]
    table = pd.DataFrame(rng.normal(size=(len(label), 3)), columns=["a", "b", "c"])
    (table := table.assign(a=table["a"] + centres, label=label)).to_csv(name, index=False)
    return table


def learnt(folder):
    return int(ccgjax.load_run(folder).state.latest.counts.sum())


def test_the_summary_counts_rows_and_names_the_baseline(capsys):
    saved("t.csv", [1000, 1000, 20, 20, 20, 20], gaps=[0, 0, 9, 18, 27, 36])
    assert cli.main(["run", "--data", "t.csv", "--out", "run"]) == 0
    (run,), text = json.loads(Path("run/results.json").read_text())["runs"], capsys.readouterr().out
    counts = pd.read_csv("run/confusion-0.csv", index_col=0).to_numpy()
    assert run["share_right"] == pytest.approx(counts.trace() / counts.sum())
    assert run["share_right"] < 0.6 and run["balanced_accuracy"] > 0.8
    assert run["commonest_class_share"] == pytest.approx(200 / 416, abs=0.01)
    assert f"Examples right: {run['share_right']:.2%}. Balanced accuracy: 8" in text
    assert f"commonest class would get {run['commonest_class_share']:.2%}" in text


@pytest.mark.parametrize("setting", ["class-incremental", "disjoint"])
def test_held_out_rows_are_learnt_once_after_they_are_scored(setting):
    saved("t.csv", [50] * 4)
    results = ccgjax.run("t.csv", "run", method="lda", setting=setting)
    assert (results["runs"][0]["examples"], results["runs"][0]["held_out_learnt"]) == (160, 40)
    assert ccgjax.run("t.csv", "run", method="lda", setting=setting) == results
    assert learnt("run") == 200


def test_a_run_that_stops_before_it_has_learnt_them_resumes(monkeypatch):
    saved("t.csv", [50] * 4)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Seed, "conclude", lambda *_: 1 / 0)
        ccgjax.run("t.csv", "run", method="lda")
    with pytest.raises(InputError, match="has not finished"):
        ccgjax.load_run("run")
    ccgjax.run("t.csv", "run", method="lda")
    assert learnt("run") == 200


@pytest.mark.parametrize(
    ("options", "wanted"), [({"validation": 0.25}, 120), ({"per_class": 5}, 20)]
)
def test_an_experiment_does_not_learn_them(options, wanted):
    saved("t.csv", [50] * 4)
    ccgjax.run("t.csv", "run", method="lda", **options)
    assert learnt("run") == wanted


def test_no_later_score_counts_a_row_that_was_learnt():
    monday, tuesday = saved("monday.csv", [50] * 4), saved("tuesday.csv", [50] * 4, 1)
    pd.concat([monday, tuesday]).to_csv("both.csv", index=False)
    ccgjax.run("monday.csv", "first", method="lda")

    def scored(data, out, **options):
        notes = " ".join(ccgjax.run(data, out, **options)["notes"])
        return pd.read_csv(f"{out}/confusion-0.csv", index_col=0).to_numpy().sum(), notes

    new_rows = (ccgjax.data.load("both.csv").test.rows >= 200).sum()
    assert 20 < scored("both.csv", "second", continue_from="first")[0] == new_rows < 60
    assert scored("tuesday.csv", "third", continue_from="second")[0] == 0
    saved("wednesday.csv", [50] * 4, 2)
    count, notes = scored("wednesday.csv", "fourth", continue_from="first", test="both.csv")
    assert count == 200 and "200 of the 400 test examples were learnt in an earlier run" in notes


def test_a_continued_prequential_run_skips_the_rows_that_were_learnt():
    days = saved("monday.csv", [50, 50]), saved("tuesday.csv", [20, 20], 1)
    pd.concat(days).to_csv("both.csv", index=False)
    ccgjax.run("monday.csv", "first", method="lda", setting="prequential")
    assert ccgjax.run("both.csv", "second", continue_from="first")["runs"][0]["examples"] == 40
    with pytest.raises(InputError, match="has learnt all of these rows"):
        ccgjax.run("both.csv", "third", continue_from="second")


def test_plain_ascii_is_utf_8_whatever_comes_later():
    Path("t.csv").write_text("size,label\n" + "1.5,cat\n2.5,dog\n" * 300_000 + "9,émeu\n", "utf-8")
    data = ccgjax.data.load("t.csv")
    assert data.classes == ("cat", "dog", "émeu") and "UTF-8" not in " ".join(data.notes)


def test_the_training_file_as_the_test_set_is_reported():
    saved("t.csv", [50] * 4)
    notes = ccgjax.run("t.csv", "run", method="lda", test="t.csv")["notes"]
    assert any("200 of the 200 test examples are in the training set too" in n for n in notes)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "values", [np.arange(600), 9000 - 3 * np.arange(600), 1.7e9 + 61 * np.arange(600)]
)
def test_a_counter_or_a_time_does_not_give_sorted_labels_away(values, shuffled):
    table = saved("t.csv", [300, 300], gaps=[0, 0]).sort_values("label")
    table.insert(0, "entry", values.astype(int))
    (table.sample(frac=1, random_state=0) if shuffled else table).to_csv("t.csv", index=False)
    results = ccgjax.run("t.csv", "run", method="lda")
    assert results["accuracy"] < 0.65 and any("--keep" in note for note in results["notes"])
    assert ccgjax.run("t.csv", "kept", method="lda", keep="entry")["accuracy"] > 0.7


def test_an_array_is_read_by_the_rules_of_the_table_that_was_learnt():
    table = saved("t.csv", [100, 100])
    table.loc[::4, "a"] = -999
    table.to_csv("t.csv", index=False)
    table.assign(b=table["b"] + 1e7).to_csv("far.csv", index=False)
    for name in ("t", "far"):
        ccgjax.run(f"{name}.csv", name, method="lda")
    run, x = ccgjax.load_run("t"), table.to_numpy()[:, :3]
    np.testing.assert_allclose(run.predict_proba(x), run.predict_proba("t.csv"), atol=1e-5)
    with pytest.raises(InputError, match="centres the column 'b'"):
        ccgjax.load_run("far").predict(x)


def test_a_head_predicts_each_row_from_those_before_it():
    saved("t.csv", [125, 125])
    assert ccgjax.run("t.csv", "run", method="lda", setting="prequential")["accuracy"] > 0.97


def test_by_default_a_rare_class_does_not_cost_more_rows_than_it_wins():
    saved("t.csv", [1200, 200, 40], gaps=[0, 2, 0.5])
    results = ccgjax.run("t.csv", "run")
    (run,), settings = results["runs"], results["settings"]
    assert (settings["method"], settings["setting"]) == ("committee", "shuffled")
    assert run["share_right"] > run["commonest_class_share"] + 0.02


def test_the_default_method_goes_by_the_data():
    def method(data, out="new", **flags):
        return planned({"data": data, **flags}, Path(out), Execution.taken_from(flags))[0]["method"]

    saved("t.csv", [20, 20]).to_parquet("t.parquet")
    save_photos("photos", ["red", "blue"])
    assert [method(name) for name in ("t.csv", "t.parquet")] == ["committee"] * 2
    assert [method(name) for name in ("photos", "digits")] == ["deepccg"] * 2
    with pytest.raises(InputError, match=r"committee, the default .* --method deepccg takes it"):
        method("t.csv", learning_rate=0.1)
    ccgjax.run("t.csv", "begun", method="deepccg", learning_rate=0.1)
    assert method("t.csv", "begun", learning_rate=0.1) == "deepccg"
