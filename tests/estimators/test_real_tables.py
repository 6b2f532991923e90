"""The estimators on tables as people have them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ccgjax.estimators import BayesianForestClassifier, DeepCCGClassifier, frames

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
    with pytest.raises(ValueError, match="'size': 'large' is not a plain finite number"):
        model.predict(TABLE.assign(size="large"))


@pytest.mark.parametrize("first", [1, 100], ids=["with spare room", "without"])
def test_categories_that_come_later_are_learnt(first):
    start = np.flatnonzero(TABLE.town.isin(["Oslo", "Lima"]))[:first]
    model = forest().partial_fit(TABLE.iloc[start], Y[start]).partial_fit(TABLE, Y)
    assert model.partial_fit(TABLE, Y).score(TABLE, Y) > 0.95


def test_a_word_among_numbers_is_refused_as_in_a_file():
    with pytest.raises(ValueError, match=r"'size': 'big' is not a plain.*dtype 'category'"):
        forest().fit(TABLE.assign(size=["big", *map(str, range(399))]), Y)


@pytest.mark.parametrize("first", [bool, object, "boolean"])
def test_a_boolean_means_the_same_in_any_dtype(first):
    frame = pd.DataFrame({"ringed": [True, False] * 100})
    model = forest().partial_fit(frame.astype(first), [1, 0] * 100)
    for kind in (bool, object, "boolean", int, "category"):
        assert model.score(frame.astype(kind), [1, 0] * 100) == 1
    model.partial_fit(frame.astype(int), [1, 0] * 100)
    assert model._model.encoding.form.shape == (1,)


@both
def test_a_sparse_matrix_is_its_dense_one(make):
    got, want = (make().fit(x, Y).predict_proba(x) for x in (sparse.csc_array(X), X))
    np.testing.assert_array_equal(got, want)


def test_the_trees_learn_a_row_as_often_as_its_weight_and_the_scaler_counts_it_once():
    weights = RNG.integers(0, 3, 400) * X.any(1)  # as rows of zeros are copies of each other
    state = forest().set_params(memory=0).fit(X, Y, weights).state_.latest
    assert state.latest.entrants[0].examples == weights.sum()
    np.testing.assert_allclose(state.scaler.mean, X[weights > 0].mean(0), atol=1e-5)


def test_deepccg_learns_a_row_as_often_as_its_weight_and_stores_it_once():
    weights = RNG.integers(0, 3, 30)
    model = DeepCCGClassifier(batch_size=1).fit(X[:30], np.arange(30) % 3, weights)
    assert (
        model._model.steps == weights.sum()
        and model.state_.memory.mask.sum() == (weights > 0).sum()
    )


def rows_met(state):
    return state.latest.memory.arrivals.sum()


def test_weights_that_sum_to_one_and_weights_that_are_wrong():
    assert rows_met(forest().fit(X, Y, np.full(400, 1 / 400)).state_) == 400
    assert 70 < rows_met(forest().partial_fit(X, Y, sample_weight=np.full(400, 0.25)).state_) < 130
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
    assert (rows_met(taken), rows_met(model.state_)) == (9, 11)


def test_dates_identifiers_and_codes_in_a_frame():
    depth = np.where(np.arange(400) % 10 < 3, -999, X[:, 0] + 5)
    frame = pd.DataFrame({"id": range(400), "depth": depth})
    for table in frame, frame.assign(seen=pd.date_range("2024-01-01", periods=400)):
        with pytest.warns(UserWarning, match="Left out|as missing") as caught:
            schema = frames.schema_of(table, Y, more_to_come=False)
        assert len(caught) == table.shape[1] and "--" not in str(caught[0].message)
        x, _ = frames.encoded(table, schema, learning=False)
        np.testing.assert_array_equal(x[:, 0], np.float32(np.where(depth < -99, np.nan, depth)))
        assert x.shape == (400, 1)
    assert frames.schema_of(pd.DataFrame(X), Y, more_to_come=False) is None


def test_a_frames_categories_fill_their_room_and_then_get_inputs_of_their_own():
    first = pd.DataFrame({"town": ["a"], "size": [1.5], "note": [None]})
    schema = frames.schema_of(first, more_to_come=True)
    later = pd.DataFrame({"town": list("abcdefghij"), "size": 2.5, "note": list("xy") * 5})
    x, grown = frames.encoded(later, schema, learning=True)
    assert (schema.width(), grown.width()) == (10, 14) and grown.extends(schema)
    np.testing.assert_array_equal(x[:, [*range(8), 10, 11]], np.eye(10))
    np.testing.assert_array_equal(x[:, [8, 9, 12, 13]], [[2.5, 1, 0, 0], [2.5, 0, 1, 0]] * 5)
