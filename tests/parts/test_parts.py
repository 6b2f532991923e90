"""What any gradient learner can add: averaging, more steps, augmentation and Muon."""

import jax
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, NormalisedNet, assert_equal, blobs, fit, learner

import ccgjax
from ccgjax import InputError

STREAM = ccgjax.data.shuffled(blobs())


def test_averaging_changes_the_predictions_and_not_the_training():
    plain = learner("sgd", NormalisedNet())
    start = plain.init(KEY, STREAM[0])
    states = [chunk.state for chunk in ccgjax.train(plain, KEY, start, STREAM, chunk_size=1)]
    want = start.params, start.stats
    for step, state in enumerate(states):
        share = max(0.5, 9 / (10 + step))
        want = optax.incremental_update((state.params, state.stats), want, share)

    model, x = ccgjax.averaged(plain, 0.5), STREAM[0].x
    state, average = fit(model, STREAM), states[-1]._replace(params=want[0], stats=want[1])
    got = ccgjax.predict_log_proba(model, state, x)
    np.testing.assert_allclose(got, ccgjax.predict_log_proba(plain, average, x), atol=1e-4)
    assert np.abs(got - ccgjax.predict_log_proba(plain, state.latest, x)).max() > 0.01
    np.testing.assert_allclose(state.latest.params["bias"], states[-1].params["bias"], atol=1e-5)


def test_more_steps_move_the_weights_and_store_each_example_once():
    plain, batch = learner("sgd"), STREAM[0]
    thrice = fit(ccgjax.repeated(plain, 3), [batch])
    np.testing.assert_allclose(thrice.params["bias"], fit(plain, [batch] * 3).params["bias"], 1e-4)
    state = fit(ccgjax.repeated(learner("er"), 3), [batch])
    assert state.examples == state.memory.mask.sum() == 10


@pytest.mark.parametrize("part", [ccgjax.averaged, lambda model: ccgjax.repeated(model, 2)])
def test_a_learner_without_weights_is_refused(part):
    with pytest.raises(InputError, match="a field called params"):
        part(ccgjax.lda(num_classes=6)).init(KEY, STREAM[0])


def augment(recipe, x, train=True):
    net = ccgjax.nets.augmented(IDENTITY, recipe)
    return np.asarray(net.apply(*net.init(KEY, x), x, np.ones(len(x), bool), KEY, train)[0])


def test_crops_and_flips_are_every_shift_of_the_image_and_no_other():
    image = np.arange(100, dtype="f").reshape(10, 10)
    x, padded = np.tile(image, (300, 1, 1)), np.pad(image, 1, "reflect")
    shifts = [padded[i : i + 10, j : j + 10] for i, j in np.ndindex(3, 3)]
    want = {shift[:, ::way].tobytes() for shift in shifts for way in (1, -1)}
    assert {row.tobytes() for row in augment("crop-flip", x)} == want
    assert_equal(augment("crop-flip", x, train=False), x)


def test_a_zoom_stays_inside_the_image():
    x = np.tile(np.arange(1, 22, dtype="f")[:, None, None], (50, 1, 21, 3))
    rows = augment("zoom-flip", x)[:, :, 0, 0]
    assert rows.min() >= 1 and rows.max() <= 21 and np.abs(np.diff(rows, 2)).max() < 1e-4
    assert 11 <= np.ptp(rows, axis=1).min() < 13
    with pytest.raises(InputError, match="needs images"):
        augment("crop", np.eye(3))


@pytest.mark.parametrize("shape", [(3, 3, 4, 6), (6, 36)])
def test_muon_evens_out_a_kernels_singular_values_and_keeps_its_directions(shape):
    rng = np.random.default_rng(0)
    u, _, v = np.linalg.svd(rng.normal(size=shape).reshape(-1, shape[-1]), full_matrices=False)
    grads = {"kernel": np.float32(u * np.geomspace(1, 0.05, 6) @ v).reshape(shape), "bias": 3.0}
    optimiser = ccgjax.muon(0.5)
    steps, _ = jax.jit(optimiser.update)(grads, optimiser.init(grads), grads)
    values = u.T @ steps["kernel"].reshape(-1, shape[-1]) @ v.T / -0.5
    np.testing.assert_allclose(values, np.diag(values.diagonal()), atol=1e-3)
    np.testing.assert_allclose(values.diagonal(), 1, atol=0.35)
    assert steps["bias"] == pytest.approx(-0.1, rel=1e-3)
