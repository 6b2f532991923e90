import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import ccgjax
from ccgjax import InputError, cli
from ccgjax.estimators import BayesianForestClassifier

RNG = np.random.default_rng(0)
CODES = np.repeat(RNG.integers(0, 3, 100), 3)
X = (2 * np.eye(3)[CODES] + RNG.normal(size=(300, 3))).round(3)
Y = np.array(["ant", "bee, large", "cat"])[CODES]
FOREST = {"method": "bof", "trees": 3, "depth": 3}


@pytest.fixture(autouse=True)
def table(workplace):
    pd.DataFrame(X, columns=list("abc")).assign(kind=Y).to_csv("rows.csv", index=False)


def run(out, **options):
    results = ccgjax.run("rows.csv", out, setting="prequential", **options)
    return results, pd.read_csv(f"{out}/prequential-0.csv", keep_default_na=False)


def test_every_row_is_scored_in_order_as_scikit_learn_would():
    results, rows = run("out", window=50, **FOREST)
    scores = results["runs"][0]["prequential"]
    assert rows.label.tolist() == Y.tolist() and rows.predicted[0] == ""
    assert results["accuracy"] == scores["accuracy"] == np.mean(rows.predicted == Y) > 0.7
    recall = metrics.recall_score(Y, rows.predicted, labels=np.unique(Y), average="macro")
    assert scores["balanced_accuracy"] == pytest.approx(recall)
    assert scores["kappa"] == pytest.approx(metrics.cohen_kappa_score(Y, rows.predicted))
    assert scores["log_loss"] == pytest.approx(-rows.label_log_probability.clip(-34.5388).mean())
    assert scores["last_label"]["accuracy"] == np.sum(Y[1:] == Y[:-1]) / 300
    assert scores["curves"]["accuracy"][-1] == np.mean((rows.predicted == Y)[-50:])
    assert Path("out/accuracy.png").exists() and "prequential" in ccgjax.report("out")


def test_a_batch_is_predicted_from_the_rows_before_it_alone():
    _, rows = run("out", method="class-means", batch_size=20, standardise=False)
    for start in range(20, 300, 20):
        means = pd.DataFrame(X[:start]).groupby(Y[:start]).mean()
        nearest = metrics.pairwise_distances_argmin(X[start : start + 20], means)
        assert rows.predicted[start : start + 20].tolist() == means.index[nearest].tolist()


@pytest.mark.parametrize("options", [FOREST, {"method": "er"}], ids=["bof", "er"])
def test_it_resumes_with_no_gap_and_no_repeat(options):
    def stop(values):
        if values["step"] == 5:
            raise KeyboardInterrupt

    options |= {"batch_size": 20, "checkpoint_seconds": 0}
    whole, _ = run("whole", **options)
    with pytest.raises(KeyboardInterrupt):
        run("cut", callback=stop, **options)
    with Path("cut/prequential-0.csv").open("a") as file:
        file.write('999,ant,ant,0,1\n1000,"bee')  # as a kill leaves it
    resumed, _ = run("cut", **options)
    assert Path("cut/prequential-0.csv").read_text() == Path("whole/prequential-0.csv").read_text()
    assert resumed["runs"][0]["prequential"] == whole["runs"][0]["prequential"]


def test_validation_is_the_start_of_the_stream(capsys):
    line = "run --data rows.csv --method lda --setting prequential --validation 0.2 --out out"
    assert cli.main(line.split()) == 0 and "the first 60 rows" in capsys.readouterr().out
    assert json.loads(Path("out/results.json").read_text())["scored_on"] == "validation"


def test_a_continued_run_knows_its_first_row_and_may_forget_faster():
    run("monday", **FOREST)
    pd.DataFrame(X + 0.01, columns=list("abc")).assign(kind=Y).to_csv("rows.csv", index=False)
    results, rows = run("tuesday", continue_from="monday", forgetting=0.01)
    assert rows.predicted[0] == Y[0] and results["settings"]["forgetting"] == 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "packnet"}, "task labels"),
        ({"epochs": 2}, "--epochs does not apply"),
        ({"test": "rows.csv"}, "--test does not apply"),
        ({"window": 0}, "--window must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        run("out", **options)


def test_the_estimator_gives_what_it_would_have_predicted_row_by_row():
    slow, fast = (BayesianForestClassifier(trees=3, depth=[2, 4]) for _ in range(2))
    slow.partial_fit(X[:1], Y[:1], np.unique(Y))
    want = []
    for row in range(1, 300):
        want.append(slow.predict_proba(X[[row]])[0])
        slow.partial_fit(X[[row]], Y[[row]])
    got = fast.partial_fit_predict_proba(X, Y)
    np.testing.assert_allclose(got[0], 1 / 3)
    # The pass that learns scales a row with that row counted, which matters only at the start.
    assert np.abs(got[1:] - want)[50:].mean() < 0.01
    np.testing.assert_allclose(fast.predict_proba(X), slow.predict_proba(X), atol=1e-3)
