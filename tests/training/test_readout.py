import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FOR_ANY_DATA, KEY, NET, blobs, built, fit, learner
from jax.tree_util import Partial
from scipy.special import log_softmax

import ccgjax
from ccgjax import parts
from ccgjax.settings.registry import METHODS

STREAM = ccgjax.data.disjoint(blobs(), class_order=range(6))
X = STREAM.data.test.inputs()


@pytest.fixture(scope="module")
def trained():
    model = learner("sgd")
    state = fit(model, STREAM[:7])  # four classes
    return model, state, NET.apply({"params": state.params["net"]}, X)


def wrapped(model, predict):
    return model._replace(predictor=lambda state: Partial(predict, model.predictor(state)))


def test_features_are_the_networks_and_scores_its_logits(trained):
    model, state, z = trained
    np.testing.assert_allclose(ccgjax.predict_features(model, state, X), z, atol=1e-5)
    logits = z @ state.params["weights"][0].T + state.params["bias"][0]
    want = np.where(np.isin(range(6), [1, 2, 3]), logits, -np.inf)
    got = ccgjax.predict_scores(model, state, X, allowed=np.arange(6) > 0)
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_predictor_is_a_function_that_jit_takes(trained):
    model, state, _ = trained
    got = jax.jit(model.predictor(state))(X, None, None)
    np.testing.assert_allclose(got, log_softmax(ccgjax.predict_scores(model, state, X), 1), 1e-4)


@pytest.mark.parametrize("name", [n for n in FOR_ANY_DATA if not METHODS[n].row_by_row])
def test_every_method_offers_its_stages_and_compiles_them_once(name):
    model, batch = built(name, STREAM), STREAM[0]
    state = jax.eval_shape(model.init, KEY, batch)
    first, second = (jax.eval_shape(lambda s: model.predictor(s), state) for _ in range(2))
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert len(ccgjax.common.rows.nodes_of(parts.StagedPredictor, first)) == 1


def test_scores_come_before_calibration_and_features_before_random_ones():
    model = ccgjax.ranpac(num_classes=6, random_features=20)
    state = fit(model, ccgjax.data.shuffled(blobs()))
    plain = ccgjax.ranpac(num_classes=6, random_features=20, calibrate=False)
    got = log_softmax(ccgjax.predict_scores(model, state, X), 1)
    np.testing.assert_allclose(got, ccgjax.predict_log_proba(plain, state.latest, X), atol=1e-4)
    assert np.abs(got - ccgjax.predict_log_proba(model, state, X)).max() > 0.1
    np.testing.assert_array_equal(ccgjax.predict_features(model, state, X), X)


def test_a_wrapper_may_change_the_inputs(trained):
    model, state, z = trained
    doubling = wrapped(model, lambda inner, x, *labels: inner(2 * x, *labels))
    np.testing.assert_allclose(ccgjax.predict_features(doubling, state, X / 2), z, atol=1e-5)
    got, want = (ccgjax.predict_scores(m, state, x) for m, x in [(doubling, X / 2), (model, X)])
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_plain_predictor_gives_its_inputs_and_log_probabilities():
    def predict(x, task, allowed):
        return jnp.full((len(x), 2), jnp.log(0.5))

    model = ccgjax.Learner(None, None, lambda state: Partial(predict))
    images = np.full((3, 2, 2, 1), 255, np.uint8)
    np.testing.assert_allclose(ccgjax.predict_features(model, (), images), np.ones((3, 4)), 1e-6)
    np.testing.assert_allclose(np.exp(ccgjax.predict_scores(model, (), images)), 0.5)


def test_features_that_are_not_one_readable_set_are_refused(trained):
    model, state, _ = trained

    def two_views(inner, x, *labels):
        return jnp.logaddexp(inner(x, *labels), inner(-x, *labels)) - jnp.log(2)

    def mapped_views(inner, x, *labels):
        return jax.vmap(lambda view: inner(view, *labels))(jnp.stack([x, -x]))[0]

    both = wrapped(model, two_views)
    got, want = ccgjax.predict_scores(both, state, X), ccgjax.predict_log_proba(both, state, X)
    np.testing.assert_allclose(got, want, atol=1e-5)
    with pytest.raises(ccgjax.InputError, match="2 sets of features"):
        ccgjax.predict_features(both, state, X)
    with pytest.raises(ccgjax.InputError, match="cannot be read"):
        ccgjax.predict_features(wrapped(model, mapped_views), state, X)
