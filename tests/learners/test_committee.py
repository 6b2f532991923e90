"""The committee, and the members that the default for tables adds to the forest."""

import jax
import numpy as np
import pytest
from helpers import KEY, blobs, fit
from jax.tree_util import Partial
from scipy.special import log_softmax
from sklearn.datasets import load_digits

import ccgjax
from ccgjax import Info, InputError, Learner, metrics
from ccgjax.estimators import BayesianForestClassifier, CommitteeClassifier
from ccgjax.learners.gaussian_classes import gaussian_classes
from ccgjax.learners.nearest_rows import nearest_rows
from ccgjax.testing import check_learner

SMALL = {"trees": 4, "depth": [5]}


def reading(columns):
    """A member whose log probabilities are some of its inputs."""

    def predict(x, task, allowed):
        return jax.nn.log_softmax(x[:, columns])

    return Learner(
        lambda *_: (), lambda _, state, batch: (state, Info(0.0)), lambda _: Partial(predict)
    )


def batches(x, y, size):
    return [(np.float32(x[i : i + size]), y[i : i + size]) for i in range(0, len(y), size)]


def prequential(learner, stream):
    chunks = list(
        ccgjax.train(learner, KEY, jax.jit(learner.init)(KEY, ccgjax.as_batch(stream[0])), stream)
    )
    return chunks[-1].state, np.concatenate([chunk.predictions for chunk in chunks])


def test_the_weights_follow_adagrad_and_leave_out_a_member_that_guesses():
    rng = np.random.default_rng(0)
    y = np.r_[0, 1, 2, rng.integers(0, 3, 497)]
    x = np.c_[np.eye(3)[y] * 2 + rng.normal(size=(500, 3)), rng.normal(size=(500, 3))]
    members = [reading(slice(3)), reading(slice(3, 6))]
    state, found = prequential(ccgjax.committee(members), batches(x, y, 64))

    weights, squares = np.full(2, 0.5), np.ones(2)
    for row in range(3, 500):
        opinions = np.logaddexp(log_softmax(x[row].reshape(2, 3), 1), -7)
        np.testing.assert_allclose(found[row], want := log_softmax(weights @ opinions), atol=2e-3)
        gradient = opinions @ np.exp(want) - opinions[:, y[row]]
        squares += gradient**2
        weights = np.maximum(weights - 0.2 * gradient / np.sqrt(squares), 0.005)
    assert state.weights[0] > 1.3 and state.weights[1] < 0.2


def test_it_keeps_the_contract_around_any_learners():
    members = [ccgjax.lda(num_classes=6), ccgjax.class_means(num_classes=6)]
    check_learner(ccgjax.committee(members), ccgjax.data.disjoint(blobs()))
    with pytest.raises(InputError, match="list of one or more"):
        ccgjax.committee(members[0])
    with pytest.raises(InputError, match="same num_classes"):
        fit(ccgjax.committee([*members, ccgjax.lda(num_classes=7)]), ccgjax.data.shuffled(blobs()))


def test_the_votes_are_those_of_a_search_of_all_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1300, 4)) * [1, 10, 100, 0.01], rng.integers(0, 3, 1300)
    learner = nearest_rows(3, lambda _: (1500, 1000), 5, "standard")
    state = fit(learner, [ccgjax.as_batch(batch) for batch in batches(x[:1280], y[:1280], 256)])
    found = np.exp(jax.jit(lambda s: learner.predictor(s)(x[1280:], None, None))(state))

    z = x / x[:1280].std(0)
    for query, (of_all, of_latest) in zip(z[1280:], found, strict=True):
        distances = np.square(z[:1280] - query).sum(1)
        votes, nearest = (distances.min() / distances) ** 4, np.argsort(distances)[:5]
        tally = np.bincount(y[nearest], votes[nearest], 3)
        np.testing.assert_allclose(of_all - 0.01, tally / tally.sum(), atol=2e-3)
        remoteness = (distances[1264:] - distances.min()) / np.ptp(distances[nearest])
        latest = np.exp(-5 * remoteness) * 0.4 ** np.arange(16)[::-1]
        np.testing.assert_allclose(of_latest, np.bincount(y[1264:1280], latest, 3), atol=2e-3)


def test_the_gaussians_do_not_depend_on_a_columns_units():
    data, learner = blobs((40,) * 3), gaussian_classes(3)
    x, y, test = data.train.inputs(), data.train.y, data.test.inputs()
    x[::7, 1] = x[:9, 2] = np.nan
    found = []
    for unit, origin in [(1, 0), (10.0 ** np.arange(-4, 4), 5)]:
        state = fit(learner, [ccgjax.make_batch((x + origin) * unit, y)])
        found.append(ccgjax.predict_log_proba(learner, state, (test + origin) * unit))
    np.testing.assert_allclose(*found, rtol=0.01, atol=0.01)
    assert np.mean(found[0].argmax(1) == data.test.y) > 0.95


def digits():
    x, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))
    return x[rows[:1000]], y[rows[:1000]], x[rows[1000:]], y[rows[1000:]]


def test_no_prediction_depends_on_its_own_label_or_on_a_later_row():
    x, y, *_ = digits()
    first = CommitteeClassifier(**SMALL).partial_fit_predict_proba(x[:400], y[:400], range(10))
    x[301:], y[300:] = 100 - x[301:], 9 - y[300:]
    second = CommitteeClassifier(**SMALL).partial_fit_predict_proba(x[:400], y[:400], range(10))
    np.testing.assert_allclose(first[:301], second[:301], atol=1e-5)
    assert np.mean(first[100:256].argmax(1) == y[100:256]) > 0.85


def test_it_beats_its_forest_is_calibrated_and_follows_drift():
    x, y, x_test, y_test = digits()
    model = CommitteeClassifier(**SMALL).fit(x, y)
    p, forest = model.predict_proba(x_test), BayesianForestClassifier(**SMALL).fit(x, y)
    assert np.mean(p.argmax(1) == y_test) > forest.score(x_test, y_test) + 0.01
    for each in (p, forest.predict_proba(x_test)):
        assert metrics.calibration_error(each.max(1), each.argmax(1) == y_test) < 0.05

    place = np.random.default_rng(0).integers(0, 2, 1000)
    labels = 2 * (np.arange(1000) // 50 % 5) + place  # what a place means changes every 50 rows
    x, drifting = np.zeros((1000, 64)), CommitteeClassifier(**SMALL)
    x[:, 0] = place
    assert np.mean(drifting.partial_fit_predict(x, labels, range(10)) == labels) > 0.9
    assert drifting.weights_["latest"] > 0.5 > model.weights_["latest"]
