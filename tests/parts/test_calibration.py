"""Calibration on the stream, on data whose true probabilities are known."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, fit
from jax.tree_util import Partial
from scipy.special import softmax

import ccgjax

RNG = np.random.default_rng(0)


def overconfident(by):
    """Its inputs are the true logits, which it multiplies."""

    def predict(x, task, allowed):
        return jax.nn.log_softmax(by * x)

    return ccgjax.Learner(
        lambda key, batch: (),
        lambda key, state, batch: (state, ccgjax.Info(jnp.float32(0))),
        lambda state: Partial(predict),
    )


@pytest.mark.parametrize("by", [0.2, 1, 30])
@pytest.mark.parametrize("rarity", [0, 4], ids=["balanced", "one rare class"])
def test_it_finds_the_true_probabilities(by, rarity):
    x = np.float32(2 * RNG.normal(size=(20_000, 2)) - [0, rarity])
    y = (RNG.uniform(size=len(x)) < softmax(x, 1)[:, 1]).astype(int)
    model = ccgjax.calibrated(overconfident(by))
    state = fit(model, ccgjax.data.shuffled(ccgjax.data.from_arrays(x, y), batch_size=200))
    got = np.exp(ccgjax.predict_log_proba(model, state, x))
    np.testing.assert_allclose(got, softmax(x, 1), atol=0.04)


def test_it_skips_the_interval_and_a_class_that_is_still_arriving():
    def scored(labels, interval):
        batches = [ccgjax.make_batch(np.ones((10, 2)), [label] * 10) for label in labels]
        return fit(ccgjax.calibrated(overconfident(1), interval), batches).scored

    assert scored([0] * 10, 0) == 100 and scored([0] * 60, 30) - scored([0] * 30, 30) == 100
    assert scored([0] * 10 + [1] * 6, 0) == 100 and scored([0] * 10 + [1] * 8, 0) == 120


def test_a_learners_own_predictions_are_calibrated_as_if_one_row_at_a_time():
    inner = overconfident(8)

    def update(key, state, batch):
        predictions = inner.predictor(state)(batch.x, None, None)
        return state, ccgjax.Info(jnp.float32(0), predictions=predictions)

    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(300, 3)))
    y = (x + rng.gumbel(size=x.shape) - (np.arange(300)[:, None] < 100) * [0, 0, 99]).argmax(1)

    def outcome(learner, size):
        model = ccgjax.calibrated(learner)
        batches = [ccgjax.make_batch(x[i : i + size], y[i : i + size]) for i in range(0, 300, size)]
        chunks = list(ccgjax.train(model, KEY, model.init(KEY, batches[0]), batches))
        return chunks[-1].state, [chunk.predictions for chunk in chunks]

    own = inner._replace(update=update)
    (whole, given), (ones, in_turn), (plain, _) = (
        outcome(own, 300),
        outcome(own, 1),
        outcome(inner, 1),
    )
    for state in (whole, ones):
        np.testing.assert_allclose(state.power_losses, plain.power_losses, rtol=0.01)
        np.testing.assert_allclose(state.power_losses, whole.power_losses, rtol=1e-3)
        np.testing.assert_array_equal(state.arrivals, plain.arrivals)
    np.testing.assert_allclose(np.concatenate(given), np.concatenate(in_turn), atol=1e-4)
    np.testing.assert_allclose(given[0][0], jax.nn.log_softmax(8 * x[0]), atol=1e-4)
    assert abs(np.exp(given[0][-50:]) - softmax(x[-50:], 1)).mean() < 0.07


def test_revisited_rows_are_not_scored():
    batches = [ccgjax.make_batch(np.ones((4, 2)), [0] * 4, revisit=r) for r in (False, True, False)]
    assert fit(ccgjax.calibrated(overconfident(1)), batches).scored == 8


@pytest.mark.parametrize("method", ["class-means", "lda", "ranpac"])
def test_a_runs_head_is_calibrated_and_keeps_its_labels(method, workplace):
    y, rng = np.arange(12_000) % 6, np.random.default_rng(0)
    # Far from a Gaussian head's model: the noise is shared by ten copies of each column.
    x = np.repeat(1.5 * np.eye(6)[y] + rng.normal(size=(len(y), 6)), 10, 1)
    data = ccgjax.data.from_arrays(x * rng.uniform(0.5, 1.5, (len(y), 1)), y)
    options = {"method": method, "setting": "class-incremental", "batch_size": 50}
    options |= {"random_features": 100} if method == "ranpac" else {}
    (now,) = ccgjax.run(data, "now", **options)["runs"]
    (plain,) = ccgjax.run(data, "plain", calibrate=False, **options)["runs"]
    assert now["accuracy"] == plain["accuracy"] and now["calibration_error"] < 0.05
    assert now["log_loss"] < plain["log_loss"] - (1 if method == "class-means" else -0.01)


def test_it_grows():
    small, large = (ccgjax.lda(num_classes=n, calibrate=True) for n in (2, 3))
    batch = ccgjax.make_batch(RNG.normal(size=(20, 2)), np.arange(20) % 2)
    grown = ccgjax.grow(state := fit(small, [batch] * 3), large.init(KEY, batch))
    want = ccgjax.predict_log_proba(small, state, batch.x)
    np.testing.assert_allclose(ccgjax.predict_log_proba(large, grown, batch.x)[:, :2], want, 1e-5)


def test_a_step_among_thousands_of_classes_tries_the_powers_on_a_few_rows_at_a_time():
    """Trying all 65 on a whole padded batch made a stream of small tasks ten times slower."""
    model = ccgjax.lda(num_classes=3000, calibrate=True)
    batch = ccgjax.make_batch(np.zeros((256, 8)), np.zeros(256, int))
    step = jax.make_jaxpr(model.update)(KEY, jax.eval_shape(model.init, KEY, batch), batch)
    shapes = re.findall(r"f32\[([\d,]+)\]", str(step))
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) <= 32 * 65 * 3000
