import jax
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, NormalisedNet, blobs, fit, learner, save_photos
from scipy.special import log_softmax, softmax

import ccgjax
from ccgjax.learners.deepccg_plus import log_normalisers
from ccgjax.settings.registry import LARGE_PRESET
from ccgjax.settings.resolve import resolve
from ccgjax.testing import check_learner

STREAM = ccgjax.data.class_incremental(blobs(), class_order=range(6))


def unit(a):
    return a / np.linalg.norm(a, axis=1, keepdims=True)


def on_sphere(x, among):
    among = np.float64(among)
    return unit((x - among.mean(0)) / among.std(0))


@pytest.mark.parametrize("similarity", ["distance", "product", "normalised"])
def test_it_predicts_from_the_prior_conditioned_on_its_memory(similarity):
    model = learner("deepccg_plus", IDENTITY, prior_weight=3, similarity=similarity)
    state, x = fit(model, STREAM[:12]), STREAM.data.test.inputs()
    stored, prior = jax.tree.map(np.asarray, state.memory), unit(np.float64(state.average["prior"]))
    own = [on_sphere(stored.x, stored.x)[stored.y == c] for c in range(4)]
    means = np.array([(3 * prior[c] + z.sum(0)) / (3 + len(z)) for c, z in enumerate(own)])
    z = on_sphere(x, stored.x)
    logits = {"distance": -np.square(z[:, None] - means).sum(2) / 0.2, "product": z @ means.T / 0.1}
    others = [on_sphere(stored.x, stored.x)[stored.y != c] for c in range(4)]
    normalisers = [
        np.exp(rest @ mean / 0.1).mean() for rest, mean in zip(others, means, strict=True)
    ]
    logits["normalised"] = logits["product"] - np.log(normalisers)
    want = softmax(logits[similarity], 1)
    got = np.exp(ccgjax.predict_log_proba(model, state, x))
    np.testing.assert_allclose(got, np.pad(want, [(0, 0), (0, 2)]), atol=1e-4)


def test_normalisers_leave_out_empty_slots_and_wait_for_a_second_class():
    stored, logits = (
        ccgjax.make_batch(np.zeros((3, 1)), [0, 0, 1]),
        np.log([[1, 2], [1, 4], [5, 1]]),
    )
    np.testing.assert_allclose(log_normalisers(logits, stored), np.log([5, 3]), rtol=1e-6)
    for mask in ([True, True, False], [False] * 3):
        assert log_normalisers(logits, stored._replace(mask=np.array(mask))).tolist() == [0, 0]


def test_the_loss():
    model = learner(
        "deepccg_plus", IDENTITY, optimiser=optax.sgd(1), replay_size=24, distillation=2
    )
    state, batch = fit(model, STREAM[:7]), STREAM[7]
    state = state._replace(average=model.init(KEY, batch).params)  # far from the latest
    x, y = np.r_[state.memory.x, batch.x], np.r_[state.memory.y, batch.y]
    latest, average = (
        on_sphere(x, x) @ unit(np.float64(params["prior"][:4])).T / 0.1
        for params in (state.params, state.average)
    )
    replayed = -log_softmax(latest[:24], 1)[range(24), y[:24]].mean()
    new = -log_softmax(latest[24:, 2:], 1)[range(10), y[24:] - 2].mean()
    p, q = log_softmax(average / 4, 1), log_softmax(latest / 4, 1)
    gap = 16 * (np.exp(p) * (p - q)).sum(1).mean()
    loss = jax.jit(model.update)(KEY, state, batch)[1].loss
    assert gap > 1e-3 and loss == pytest.approx(replayed + new + 2 * gap, rel=1e-3)


def test_the_adjusted_loss_with_a_queue():
    options = {"replay_size": 36, "recent": 0.25, "loss": "adjusted", "distillation": 0}
    model = learner("deepccg_plus", IDENTITY, optimiser=optax.sgd(1), **options)
    state, batch = fit(model, STREAM[:6]), STREAM[6]
    assert len(state.memory.y) == 18 and np.array_equal(state.queue.x, STREAM[5].x[::-1][:6])
    x, y = (np.r_[state.memory[i], state.queue[i], batch[i]] for i in (0, 1))
    frequency = np.bincount(y[:18], minlength=4) / 18 + np.bincount(y[18:], minlength=4) / 16
    logits = on_sphere(x, x) @ unit(np.float64(state.params["prior"][:4])).T / 0.1
    losses = -log_softmax(logits + np.log(frequency), 1)[range(34), y]
    loss = jax.jit(model.update)(KEY, state, batch)[1].loss
    assert loss == pytest.approx(losses[:18].mean() + losses[18:].mean(), rel=1e-3)


def test_the_queue_keeps_the_contract():
    model = learner("deepccg_plus", NormalisedNet(), recent=0.5, loss="adjusted")
    check_learner(model, ccgjax.data.class_incremental(blobs((13,) * 6)))


def test_the_large_preset_sets_defaults_that_flags_override(workplace):
    save_photos("photos", ["red", "blue"])
    options = {"method": "deepccg-plus", "preset": "large", "width": 4, "replay": 20}
    results = ccgjax.run("photos", "out", **options)
    assert (LARGE_PRESET | options).items() <= results["settings"].items()
    assert (
        results["runs"][0]["steps"] > 0 and len(ccgjax.load_run("out").predict("photos/red")) == 10
    )
    assert resolve(options).describe().endswith("(preset large, width 4, replay 20)")
    assert resolve(options).name() != resolve(options | {"replay": 64}).name()
    with pytest.raises(ccgjax.InputError, match="--preset large is for learning from images"):
        ccgjax.run(blobs(), "table", **options)


def test_a_mirrored_network_cannot_tell_left_from_right_in_inference():
    plain = ccgjax.as_embedding(ccgjax.nets.MLP())
    net, x = ccgjax.nets.mirrored(plain), np.random.default_rng(0).normal(size=(2, 4, 5, 3))
    weights, mask = net.init(KEY, x), np.ones(2, bool)
    want = (plain.infer(*weights, x) + plain.infer(*weights, np.flip(x, 2))) / 2
    np.testing.assert_allclose(net.infer(*weights, x), want, atol=1e-6)
    training = [each.apply(*weights, x, mask, KEY, True)[0] for each in (net, plain)]
    np.testing.assert_array_equal(*training)


def test_a_class_that_left_the_memory_keeps_its_prior():
    model = learner("deepccg_plus", IDENTITY)
    state, test = fit(model, STREAM), STREAM.data.test
    without = state._replace(memory=state.memory._replace(mask=state.memory.y != 0))
    assert (
        ccgjax.predict_log_proba(model, without, test.inputs()).argmax(1) == test.y
    ).mean() > 0.95
