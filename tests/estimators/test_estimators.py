import copy
import inspect
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from flax import linen as nn
from river import compat, evaluate, metrics, stream
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import ccgjax
from ccgjax.estimators import BayesianForestClassifier, DeepCCGClassifier
from ccgjax.learners.bof import RECOMMENDED
from ccgjax.settings.registry import METHODS

IRIS = load_iris(as_frame=True)
ORDER = np.random.default_rng(0).permutation(150)
X, Y = IRIS.data.iloc[ORDER], IRIS.target_names[IRIS.target[ORDER]]


def small(**options):
    return BayesianForestClassifier(**{"trees": 4, "depth": 3} | options)


@pytest.mark.parametrize("estimator", [small(), DeepCCGClassifier()], ids=["forest", "deepccg"])
def test_scikit_learns_own_checks(estimator):
    why = "it reorders the rows, which matters to an online learner"
    differ = {f"check_sample_weight_equivalence_on_{k}_data": why for k in ("dense", "sparse")}
    results = check_estimator(estimator, on_skip=None, expected_failed_checks=differ)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_the_defaults_learn_sorted_rows_of_a_data_frame():
    forest = BayesianForestClassifier().fit(IRIS.data, IRIS.target_names[IRIS.target])
    assert forest.score(X, Y) > 0.93 and list(forest.feature_names_in_) == list(X.columns)
    assert forest.predict_uncertainty(X).disagreement.shape == (150,)


def test_in_a_pipeline_under_grid_search():
    grid = {"bayesianforestclassifier__passes": [1, 2]}
    search = GridSearchCV(make_pipeline(PCA(), small()), grid, cv=2).fit(X, Y)
    assert search.best_score_ > 0.7 and set(search.predict(X)) == set(Y)


def test_through_rivers_adapter():
    model = compat.convert_sklearn_to_river(small(), classes=list(IRIS.target_names))
    assert (
        evaluate.progressive_val_score(
            stream.iter_pandas(X, pd.Series(Y)), model, metrics.Accuracy()
        ).get()
        > 0.75
    )


def test_calls_of_any_size_agree_and_do_not_recompile():
    # `fit` knows a row that comes twice, which separate calls cannot.
    X, Y = IRIS.data.drop_duplicates().sample(frac=1, random_state=0), IRIS.target_names
    Y = Y[IRIS.target[X.index]]
    whole, compilations = small(shuffle=False).fit(X, Y), []
    want = whole.predict_proba(X)
    pieces = small().partial_fit(X[:1], Y[:1], classes=IRIS.target_names)
    pieces.predict(X[:1])
    jax.monitoring.register_event_duration_secs_listener(lambda e, *a, **k: compilations.append(e))
    for start, end in [(1, 3), (3, 4), (4, 41), (41, 150)]:
        pieces.partial_fit(X[start:end], Y[start:end]).predict(X[start:end])
    jax.monitoring.clear_event_listeners()
    assert not compilations
    np.testing.assert_allclose(pieces.predict_proba(X), want, atol=1e-3)


def test_labels_that_arrive_later():
    x = np.tile(np.eye(5), (40, 1))
    names = np.tile(["dog", "cat", "emu", "ant", "bee"], 40)
    forest = small(depth=4).partial_fit(
        x[names < "e"][names[names < "e"] > "c"], names[(names < "e") & (names > "c")]
    )
    assert forest.classes_.tolist() == ["cat", "dog"] and forest.predict(x[:2]).tolist() == [
        "dog",
        "cat",
    ]
    forest.partial_fit(x, names)
    assert forest.predict(x[:5]).tolist() == names[:5].tolist()
    np.testing.assert_allclose(forest.predict_proba(x).sum(1), 1)


def test_a_declared_class_has_a_column_before_it_occurs():
    forest = small().partial_fit(X, Y, classes=["a rare one", *IRIS.target_names])
    assert forest.classes_[0] == "a rare one" and not forest.predict_proba(X)[:, 0].any()


def test_a_refused_call_loses_nothing():
    forest = small().fit(X, Y)
    want = forest.predict_proba(X)
    for x, y, message in [(X, np.arange(150) % 3, "Mix of label"), (X * np.inf, Y, "infinity")]:
        with pytest.raises(ValueError, match=message):
            forest.partial_fit(x, y)
    with pytest.raises(ValueError, match="trees cannot change"):
        forest.set_params(trees=9).partial_fit(X, Y)
    np.testing.assert_array_equal(forest.predict_proba(X), want)


def test_copies_go_on_learning_apart():
    forest = small(depth=[1, 3]).fit(X[:100], Y[:100])
    want, shallow, restored = (
        forest.predict_proba(X),
        copy.copy(forest),
        pickle.loads(pickle.dumps(forest)),
    )
    got = [other.partial_fit(X[100:], Y[100:]).predict_proba(X) for other in (shallow, restored)]
    np.testing.assert_array_equal(*got)
    np.testing.assert_array_equal(forest.predict_proba(X), want)
    assert forest.depth_ == 3 and forest.cumulative_loss_.shape == (2,)


def test_the_forest_has_the_same_defaults_in_python_as_an_estimator_and_as_flags():
    flags = {name: option.default for name, option in METHODS["bof"].own_options.items()}
    flags["scaling"] = METHODS["bof"].defaults["scaling"]  # which it shares with other methods
    function = {name: p.default for name, p in inspect.signature(ccgjax.bof).parameters.items()}
    for other in (function | RECOMMENDED, BayesianForestClassifier().get_params()):
        assert {name: other[name] for name in flags} == flags


def test_a_network_built_from_a_list():
    assert DeepCCGClassifier(net=ccgjax.nets.MLP([8, 8])).fit(X, Y).score(X, Y) > 0.7
    assert DeepCCGClassifier(net=nn.Sequential([nn.Dense(8)])).fit(X, Y).score(X, Y) > 0.7


def test_deepccg_learns_five_digits_and_after_pickling_five_more():
    x, y = load_digits(return_X_y=True)
    names, early, train = np.array(list("abcdefghij"))[y], y < 5, np.arange(len(y)) % 4 > 0
    model = DeepCCGClassifier().partial_fit(x[train & early], names[train & early])
    model = pickle.loads(pickle.dumps(model))
    model.partial_fit(x[train & ~early], names[train & ~early])
    assert min(model.score(x[~train & s], names[~train & s]) for s in (early, ~early)) > 0.88

    before = model.predict_proba(x[:9])
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(x[:2] + np.inf, ["a", "new"])
    with pytest.raises(ValueError, match="memory_per_class cannot change"):
        model.set_params(memory_per_class=3).partial_fit(x[:2], ["a", "new"])
    np.testing.assert_array_equal(model.predict_proba(x[:9]), before)
