"""Models, runs and estimators are one classifier."""

import io
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ccgjax
from ccgjax.bayes import scaling
from ccgjax.estimators import BayesianForestClassifier, CommitteeClassifier, DeepCCGClassifier
from ccgjax.model import fitting

# Choosing half of the candidates would be a tie with the other half, which rounding then settles.
PAIRS = {
    "committee": (CommitteeClassifier, {"trees": 2, "depth": 3}, {"trees": 2, "depth": 3}),
    "bof": (BayesianForestClassifier, {"trees": 2, "depth": 3}, {"trees": 2, "depth": 3}),
    "deepccg": (
        DeepCCGClassifier,
        {"memory_per_class": 11, "learning_rate": 0.01},
        {"memory": 33, "learning_rate": 0.01, "max_gradient_norm": 10},
    ),
}


def table(seed, scale, missing, rows=90):
    """Plain, wild, constant and text columns, with holes. Its labels come unsorted."""
    rng = np.random.default_rng(seed)
    y = np.r_[2, 0, 1, rng.integers(3, size=rows - 3)]
    frame = pd.DataFrame(
        {
            "plain": np.float32(scale * (y + rng.normal(size=rows))),
            "wild": np.float32(np.exp(3 * rng.normal(size=rows) + y)),
            "still": 7.0,
            "site": np.array(["wood", "town", "coast"])[(y + (rng.random(rows) < 0.2)) % 3],
        }
    )
    return frame.mask(rng.random(frame.shape) < missing), np.array(["wren", "owl", "tit"])[y]


@pytest.mark.filterwarnings("ignore:.*(not in the training data|far outside)")
@pytest.mark.parametrize("method", PAIRS)
@settings(max_examples=4)
@given(st.integers(0, 2**31), st.sampled_from([1e-4, 1, 1e5]), st.sampled_from([0, 0.1]))
def test_the_same_rows_give_the_same_predictions_in_a_run_and_an_estimator(
    method, seed, scale, missing
):
    (kind, parameters, flags), (frame, labels) = PAIRS[method], table(seed, scale, missing)
    new = table(seed + 1, scale, missing)[0].assign(still=8.0).replace("coast", "moor")
    with tempfile.TemporaryDirectory() as folder:
        frame.assign(label=labels).to_parquet(path := f"{folder}/rows.parquet")
        flags = flags | {"method": method, "setting": "as-given", "seeds": [seed], "test": path}
        ccgjax.run(path, f"{folder}/run", **flags)
        run = ccgjax.load_run(f"{folder}/run")
    estimator = kind(shuffle=False, random_state=seed, **parameters).fit(frame, labels)
    assert list(estimator.classes_) == list(run.classes)
    want = run.predict_proba(new)
    np.testing.assert_allclose(estimator.predict_proba(new), want, atol=1e-3)
    assert want.std(0).min() > 0.02


@pytest.mark.parametrize("method", [*PAIRS, "blend"])
def test_and_in_a_model(method, workplace):
    kind, parameters, flags = PAIRS.get(method, (None, {}, {"random_features": 30}))
    (frame, labels), new = table(0, 10, 0.1, rows=300), table(1, 10, 0.1)[0]
    if method in ("committee", "bof"):  # a run scales the others by copies of a row too
        frame, labels = pd.concat([frame, frame[:9]]), np.append(labels, labels[:9])
    frame.assign(label=labels).to_parquet("rows.parquet")
    want = ccgjax.Model(method, shuffle=False, **flags).learn("rows.parquet").predict_proba(new)
    assert want.std(0).min() > 0.02
    ccgjax.run(
        "rows.parquet", "run", method=method, setting="as-given", test="rows.parquet", **flags
    )
    np.testing.assert_allclose(ccgjax.load_run("run").predict_proba(new), want, atol=1e-3)
    if kind:
        estimator = kind(shuffle=False, **parameters).fit(frame, labels)
        np.testing.assert_allclose(estimator.predict_proba(new), want, atol=1e-3)


OWN_METHOD = """import ccgjax
open("imported", "w").close()
def means(num_classes, variance: float = 1.0):
    return ccgjax.streaming(ccgjax.bayes.gaussian_head(variance), num_classes=num_classes)
"""


def test_a_model_takes_a_users_method_and_opens_it_only_if_trusted(workplace):
    (frame, labels), command = table(0, 1e4, 0), [sys.executable, "-m", "ccgjax"]
    Path("mine.py").write_text(OWN_METHOD)
    model = ccgjax.Model("mine.py:means", variance=2)
    model = model.learn(frame[labels != "tit"], labels[labels != "tit"]).learn(
        frame[labels == "tit"], "tit"
    )
    assert (model.predict(frame) == labels).mean() > 0.75 and model.accuracy > 0.6
    fresh = ccgjax.Model("mine.py:means", variance=2).learn(frame[5:], labels[5:])
    edited = model.forget(frame[:5], labels[:5])
    np.testing.assert_allclose(edited.predict_proba(frame), fresh.predict_proba(frame), atol=1e-5)
    model.save("model")
    Path("imported").unlink()
    refused = subprocess.run([*command, "inspect", "model"], capture_output=True, text=True)
    assert "would run the code mine.py:means" in refused.stderr and not Path("imported").exists()
    subprocess.run([*command, "forget", "model", "--class", "tit", "--trust"], check=True)
    assert ccgjax.Model.load("model").classes == ("owl", "wren")
    assert ccgjax.Model(ccgjax.class_means).learn(frame, labels).accuracy > 0.6


def test_one_more_row_is_an_update_and_equals_a_fresh_model(monkeypatch):
    (frame, labels), blank = table(0, 1, 0.1, rows=9000), ccgjax.Model("lda")
    frame.loc[4321, "still"] = 8.0  # a rare value, which the scale's sample lacks
    model, refit, refits = blank.learn(frame[:-10], labels[:-10]), fitting.refit, []
    monkeypatch.setattr(fitting, "refit", lambda *given: refits.append(1) or refit(*given))
    for row in range(8990, 9000):
        model = model.learn(frame[row : row + 1], labels[row])
    assert len(refits) <= 3 and model._learnt.classifier.encoding.scaler.deviation[2] > 0
    want = blank.learn(frame, labels).predict_proba(frame[:200])
    np.testing.assert_allclose(model.predict_proba(frame[:200]), want, atol=1e-4)


def test_more_passes_store_a_row_once():
    x = np.random.default_rng(0).normal(size=(12, 4))
    model = DeepCCGClassifier(passes=3).fit(x, np.arange(12) % 2)
    assert model.state_.memory.mask.sum() == 12 == model.state_.stats[0].observed[0]


@pytest.mark.parametrize("method", PAIRS)
def test_a_pickle_names_no_class_of_ours_but_the_estimators(method):
    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    (kind, parameters, _), (frame, labels), modules = PAIRS[method], table(0, 1, 0.1), set()
    model = kind(**parameters).fit(frame, labels)
    again = Noting(io.BytesIO(pickle.dumps(model))).load()
    assert {module for module in modules if "ccgjax" in module} == {kind.__module__}
    frame, labels = table(1, 5, 0.1)
    for each in (model, again):
        each.partial_fit(frame.replace("wood", "heath"), np.char.add(labels, "s"))
    np.testing.assert_array_equal(model.predict_proba(frame), again.predict_proba(frame))


def test_observing_rows_at_once_is_observing_them_one_by_one():
    x = np.float32(table(0, 1e3, 0.1, rows=2048)[0].iloc[:, :3])
    running, _ = scaling.observe(scaling.fresh(3, "robust"), x, np.ones(len(x), bool))
    blank = scaling.given(np.zeros(3), np.zeros(3), sample=np.zeros((0, 3)))
    at_once = scaling.observe_at_once(blank, np.split(x, [1, 700, 1500]))
    np.testing.assert_allclose(at_once.deviation, np.nanstd(np.float64(x), 0), 1e-9)
    assert scaling.wild_columns(at_once).tolist() == [False, True, False]
    np.testing.assert_allclose(*(scaling.standardise(s, x) for s in (running, at_once)), atol=0.02)
