"""The estimators on tables as people have them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ccgjax.estimators import BayesianForestClassifier, DeepCCGClassifier

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "town": RNG.choice(["Oslo", "Lima", "Pune", "Cork"], 400),
        "code": pd.Categorical(RNG.choice([10, 20, 30], 400)),
        "size": pd.array(RNG.integers(0, 9, 400), "Int64"),
        "new": RNG.random(400) < 0.5,
    }
)
Y = np.where(TABLE.town.isin(["Lima", "Cork"]), "far", np.where(TABLE.code == 20, "mid", "near"))
TABLE.loc[::9, "size"] = pd.NA
X = RNG.normal(size=(400, 6)) * (RNG.random((400, 6)) < 0.5)


def forest():
    return BayesianForestClassifier(trees=4, depth=4)


both = pytest.mark.parametrize("make", [forest, DeepCCGClassifier], ids=["forest", "deepccg"])


@both
def test_text_and_categories(make):
    model = pickle.loads(pickle.dumps(make().fit(TABLE, Y)))
    assert model.score(TABLE, Y) > 0.95 and model.n_features_in_ == 4
    unknown, missing = (model.predict_proba(TABLE[:9].assign(town=t)) for t in ("Rome", None))
    np.testing.assert_array_equal(unknown, missing)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(TABLE[["code", "town", "size", "new"]])
    with pytest.raises(ValueError, match="'size' must hold numbers"):
        model.predict(TABLE.assign(size="large"))


@pytest.mark.parametrize("first", [1, 100], ids=["with spare room", "without"])
def test_categories_that_come_later_are_learnt(first):
    start = np.flatnonzero(TABLE.town.isin(["Oslo", "Lima"]))[:first]
    model = forest().partial_fit(TABLE.iloc[start], Y[start]).partial_fit(TABLE, Y)
    assert model.partial_fit(TABLE, Y).score(TABLE, Y) > 0.95


def test_a_word_among_numbers_is_refused():
    with pytest.raises(ValueError, match=r"'size' holds numbers, but also '\?'"):
        forest().fit(TABLE.assign(size=["?", *map(str, range(399))]), Y)


@both
def test_a_sparse_matrix_is_its_dense_one(make):
    got, want = (make().fit(x, Y).predict_proba(x) for x in (sparse.csc_array(X), X))
    np.testing.assert_array_equal(got, want)


@both
def test_a_weight_is_a_number_of_repeats(make):
    weights, model = RNG.integers(0, 3, 400), make().set_params(shuffle=False)
    model.set_params(**{"memory": 0} if make is forest else {})
    weights[:20] = 1
    want = model.fit(X.repeat(weights, 0), Y.repeat(weights)).predict_proba(X)
    np.testing.assert_allclose(model.fit(X, Y, weights).predict_proba(X), want, atol=1e-4)


def test_weights_that_sum_to_one_and_weights_that_are_wrong():
    assert forest().fit(X, Y, np.full(400, 1 / 400)).state_.examples == 400
    assert 70 < forest().partial_fit(X, Y, sample_weight=np.full(400, 0.25)).state_.examples < 130
    for weights, message in [(-np.ones(400), "0 or more"), ([1], "400 rows"), (1e6, "its mean")]:
        with pytest.raises(ValueError, match=message):
            forest().fit(X, Y, weights)


def test_deepccg_predicts_each_batch_before_it_learns_it():
    slow, fast = (DeepCCGClassifier().partial_fit(TABLE[:100], Y[:100]) for _ in range(2))
    want = []
    for rows in np.arange(100, 130).reshape(3, 10):
        want += slow.predict(TABLE.iloc[rows]).tolist()
        slow.partial_fit(TABLE.iloc[rows], Y[rows])
    assert fast.partial_fit_predict(TABLE[100:130], Y[100:130]).tolist() == want


def test_a_state_that_was_taken_survives_more_learning():
    model = forest().partial_fit(X[:9], Y[:9])
    taken = model.state_
    model.partial_fit(X[:1], Y[:1]).partial_fit(X[:1], Y[:1])
    assert (taken.examples, model.state_.examples) == (9, 11)
