"""Runs that train together, on several devices and under vmap, match runs that train alone."""

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, learner

import ccgjax
from ccgjax._fast import chunks

KEYS = [jax.random.key(seed) for seed in range(3)]
# Uneven classes, so that the seeds' streams differ in length and in their boundaries.
STREAMS = [ccgjax.data.disjoint(blobs((31, 9, 22, 14, 26, 18)), seed=seed) for seed in range(3)]


@pytest.mark.parametrize(
    ("method", "devices", "always_vmap"),
    [("deepccg", 2, True), ("packnet", 1, True), ("packnet", 2, False), ("er", 3, False)],
)
def test_together_equals_alone(method, devices, always_vmap, monkeypatch):
    if jax.default_backend() != "cpu" and jax.device_count() < devices:
        pytest.skip(f"needs {devices} accelerators")
    assert jax.device_count() >= devices and len({len(stream) for stream in STREAMS}) > 1
    model, starts = learner(method), [0, 2, 0]
    states = [jax.jit(model.init)(key, STREAMS[0][0]) for key in KEYS]
    stops = [stream.boundaries for stream in STREAMS]
    options = {"starts": starts, "stops": stops, "devices": jax.devices()[:devices]}
    if always_vmap:
        monkeypatch.setattr(chunks, "_suits_vmap", lambda *_: True)
    rounds = list(ccgjax.train_together(model, KEYS, states, STREAMS, **options))

    for run, arguments in enumerate(zip(KEYS, states, STREAMS, strict=True)):
        alone = list(ccgjax.train(model, *arguments, start=starts[run], stops=stops[run]))
        together = [found[run] for found in rounds if run in found]
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), together, alone)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU splits a network")
def test_a_network_that_takes_the_cores_itself_is_refused():
    net = ccgjax.nets.split_over_cores(ccgjax.nets.MLP())
    model = ccgjax.sgd(net, optax.sgd(0.1), num_classes=6)
    states = [jax.jit(model.init)(KEY, STREAMS[0][0])] * 3
    with pytest.raises(ccgjax.InputError, match="pass the plain network"):
        next(ccgjax.train_together(model, KEYS, states, STREAMS))


def test_mistakes_and_divergence():
    model = learner("sgd")
    states = [model.init(KEY, STREAMS[0][0])] * 2
    wide = ccgjax.data.disjoint(blobs(), batch_size=12)
    with pytest.raises(ccgjax.InputError, match="one key, state, stream"):
        next(ccgjax.train_together(model, KEYS, states, STREAMS))
    with pytest.raises(ccgjax.InputError, match="same shape"):
        next(ccgjax.train_together(model, KEYS[:2], states, [STREAMS[0], wide]))
    poisoned = [*STREAMS[1][:3], STREAMS[1][3]._replace(x=np.full((10, 8), np.nan, "f"))]
    with pytest.raises(ccgjax.NonFiniteError, match="step 4"):
        next(ccgjax.train_together(model, KEYS[:2], states, [STREAMS[0], poisoned]))


def test_runs_that_share_a_loader_each_get_their_own_pass():
    class Shuffling:
        def __iter__(self):
            return iter(ccgjax.data.shuffled(blobs(), seed=seeds.pop()))

    model, seeds = learner("sgd"), [0, 1]
    states = [model.init(KEY, next(iter(ccgjax.data.shuffled(blobs()))))] * 2
    (chunks,) = ccgjax.train_together(model, [KEY] * 2, states, [Shuffling()] * 2)
    assert not np.allclose(chunks[0].losses, chunks[1].losses)
