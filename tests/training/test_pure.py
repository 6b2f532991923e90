"""`scan` and `measure` give what `train` and `evaluate` give, under any transformation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, learner

import ccgjax
from ccgjax import InputError
from ccgjax.common.loops import bounded_loop, frugal_scan

close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


def test_scan_gives_the_state_and_every_info_of_train_and_goes_on_from_any_step():
    stream = ccgjax.data.disjoint(blobs((77,) * 6))  # which takes two levels, and spare steps
    model, batches = learner("er"), ccgjax.stack(stream)
    chunks = list(ccgjax.train(model, KEY, model.init(KEY, stream[0]), stream, stops=[9]))
    state, infos = ccgjax.scan(model, KEY, None, batches)
    assert len(stream) > 32
    jax.tree.map(close, state, chunks[-1].state)
    close(infos.loss, np.concatenate([chunk.losses for chunk in chunks]))

    rest = jax.tree.map(lambda a: a[9:], batches)
    jax.tree.map(close, ccgjax.scan(model, KEY, chunks[0].state, rest, first_step=9)[0], state)


@pytest.mark.parametrize("setting", ["window", "class_incremental", "permuted"])
def test_measure_gives_what_evaluate_does(setting):
    stream = getattr(ccgjax.data, setting)(blobs((9, 20, 5, 13, 7, 11)))
    model = learner("sgd")
    state, _ = ccgjax.scan(model, KEY, None, ccgjax.stack(stream))
    got = jax.jit(ccgjax.measure, static_argnums=0)(
        model, state, ccgjax.stack(stream.test_batches())
    )
    want = ccgjax.evaluate(model, state, stream)
    assert 0.1 < want.accuracy < 1
    for name in got._fields:
        close(getattr(got, name), getattr(want, name))


def test_a_run_that_diverges_measures_nan_and_spoils_no_other():
    stream = ccgjax.data.shuffled(blobs())

    def accuracy(rate):
        model = learner("sgd", optimiser=optax.sgd(rate))
        state, _ = ccgjax.scan(model, KEY, None, ccgjax.stack(stream))
        return ccgjax.measure(model, state, ccgjax.stack(stream.test_batches())).accuracy

    sound, diverged = jax.vmap(accuracy)(jnp.array([0.3, 1e30]))
    assert sound > 0.6 and np.isnan(diverged)


def test_mistakes():
    stream, model = ccgjax.data.shuffled(blobs()), ccgjax.class_means(num_classes=4)
    for unstacked in (stream, stream[0]):
        with pytest.raises(InputError, match=r"as by ccgjax\.stack"):
            ccgjax.scan(model, KEY, None, unstacked)
    with pytest.raises(InputError, match="no batch to stack"):
        ccgjax.stack([])
    with pytest.raises(InputError, match="batch 2: its rows have x as"):
        ccgjax.stack([([[0.0]], [0]), ([[0.0, 1.0]], [0])])
    with pytest.raises(InputError, match="is outside 0 to 3"):
        ccgjax.scan(model, KEY, None, ccgjax.stack(stream))
    state, infos = jax.jit(functools.partial(ccgjax.scan, model))(KEY, None, ccgjax.stack(stream))
    measures = jax.jit(functools.partial(ccgjax.measure, model))(state, ccgjax.stack(stream))
    assert np.isnan(infos.loss).any() and np.isnan(measures.accuracy)


def test_a_gradients_memory_hardly_grows_with_the_stream():
    def state_sizes(steps):
        def loss(rate, batches):
            model = ccgjax.sgd(ccgjax.nets.MLP((256, 256)), optax.sgd(rate), num_classes=2)
            return ccgjax.scan(model, KEY, None, batches)[1].loss[-1]

        batches = ccgjax.stack([([[0.0], [1.0]], [0, 1])] * steps)
        program = jax.jit(jax.grad(loss)).lower(0.1, batches).compile()
        return program.memory_analysis().temp_size_in_bytes / (4 * 256 * 256)

    workspace = 0 if jax.default_backend() == "cpu" else state_sizes(1)  # cuBLAS's
    assert 20 < state_sizes(10_000) - workspace < 100


@pytest.mark.parametrize("length", [1, 32, 33, 1025])
def test_a_frugal_scan_has_the_values_and_the_gradient_of_a_plain_one(length):
    def total(scan, rate, rows):
        last, each = scan(lambda old, row: (jnp.sin(old + rate * row), old), 0.5, rows)
        return last + each.sum(), each

    rows = np.random.default_rng(0).normal(size=length).astype("f")
    differentiated = jax.value_and_grad(total, (1, 2), has_aux=True)
    jax.tree.map(close, *(differentiated(scan, 0.3, rows) for scan in (frugal_scan, jax.lax.scan)))


def test_a_bounded_loop_has_a_gradient_for_what_it_closes_over():
    def power(base, count):
        return bounded_loop(count, 5, lambda _, product: product * base, jnp.ones(()))

    values, slopes = jax.vmap(jax.value_and_grad(power), (None, 0))(2.0, jnp.array([0, 3, 5]))
    assert (values.tolist(), slopes.tolist()) == ([1, 8, 32], [0, 12, 80])
