import jax
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, blobs, fit, learner
from scipy.special import log_softmax, softmax

import ccgjax

STREAM = ccgjax.data.class_incremental(blobs(), class_order=range(6))


def unit(a):
    return a / np.linalg.norm(a, axis=1, keepdims=True)


def on_sphere(x, among):
    among = np.float64(among)
    return unit((x - among.mean(0)) / among.std(0))


def test_it_predicts_from_the_prior_conditioned_on_its_memory():
    model = learner("deepccg_plus", IDENTITY, prior_weight=3)
    state, x = fit(model, STREAM[:12]), STREAM.data.test.inputs()
    stored, prior = jax.tree.map(np.asarray, state.memory), unit(np.float64(state.average["prior"]))
    own = [on_sphere(stored.x, stored.x)[stored.y == c] for c in range(4)]
    means = np.array([(3 * prior[c] + z.sum(0)) / (3 + len(z)) for c, z in enumerate(own)])
    want = softmax(-np.square(on_sphere(x, stored.x)[:, None] - means).sum(2) / 0.2, 1)
    got = np.exp(ccgjax.predict_log_proba(model, state, x))
    np.testing.assert_allclose(got, np.pad(want, [(0, 0), (0, 2)]), atol=1e-4)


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


def test_a_class_that_left_the_memory_keeps_its_prior():
    model = learner("deepccg_plus", IDENTITY)
    state, test = fit(model, STREAM), STREAM.data.test
    without = state._replace(memory=state.memory._replace(mask=state.memory.y != 0))
    assert (
        ccgjax.predict_log_proba(model, without, test.inputs()).argmax(1) == test.y
    ).mean() > 0.95
