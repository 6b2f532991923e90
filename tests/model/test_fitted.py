"""Runs and estimators are one model."""

import io
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ccgjax
from ccgjax.bayes import scaling
from ccgjax.estimators import BayesianForestClassifier, DeepCCGClassifier

# Choosing half of the candidates would be a tie with the other half, which rounding then settles.
PAIRS = {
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
    frame, labels = frame[first := ~frame.duplicated()], labels[first]  # a run marks copies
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
