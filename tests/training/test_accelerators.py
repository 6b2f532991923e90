"""An accelerator's choices, run on whatever device there is, against the plain code."""

import functools
import re

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, NET, NormalisedNet, assert_equal, assert_same_steps, blobs, fit, learner
from jax.flatten_util import ravel_pytree

import ccgjax
from ccgjax._fast import backend, compiler

assert_close = functools.partial(np.testing.assert_allclose, atol=1e-3)
PLAIN = backend.PLAIN
IMAGES = np.random.default_rng(0).integers(0, 256, (60, 16, 16, 3), np.uint8)


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("disjoint", {"task_size": 2}),
        ("window", {"task_size": 2, "net": NormalisedNet()}),
        ("disjoint", {"task_size": 2, "selection": "reservoir"}),
        ("class_incremental", {"task_size": 2}),
    ],
)
def test_deepccgs_single_pass_and_unrolled_selection(setting, options):
    stream, options = getattr(ccgjax.data, setting)(blobs()), {"replay_size": 1} | options
    fast, plain = (learner("deepccg", **options | more) for more in ({}, {"embed_size": None}))
    fast = fast._replace(update=backend.tuned(backend.GPU)(fast.update))
    assert_same_steps(fast, plain._replace(update=backend.tuned(PLAIN)(plain.update)), stream)


def test_a_task_size_that_is_too_small_stops_training():
    with backend.tuned(backend.GPU), pytest.raises(ccgjax.NonFiniteError):
        fit(learner("deepccg", replay_size=1, task_size=1), ccgjax.data.disjoint(blobs()))


@pytest.mark.parametrize(("norm", "passes"), [("instance", 1), ("batch", 2)])
def test_deepccgs_step_has_no_loop_and_no_spare_pass(norm, passes):
    batch = ccgjax.data.disjoint(ccgjax.data.from_arrays(IMAGES, np.arange(60) % 6))[0]

    def program(method, **options):
        model = learner(method, ccgjax.nets.ResNet18(2, norm, fast=False), **options)
        lowered = jax.jit(model.update).trace(KEY, jax.eval_shape(model.init, KEY, batch), batch)
        return lowered.lower(lowering_platforms=("cuda",)).as_text()

    with backend.tuned(backend.GPU):
        ours, one_pass = program("deepccg", replay_size=1, task_size=2), program("sgd")
    assert (
        ours.count("stablehlo.convolution") == passes * one_pass.count("stablehlo.convolution") > 0
    )
    assert "stablehlo.while" not in ours and "tensor<24x16x16x2xf32>" not in ours


def test_runs_of_different_lengths_together_from_the_host():
    model, stream = learner("er", NET), ccgjax.data.disjoint(blobs())
    first, streams = model.init(KEY, stream[0]), [stream[:5], stream[:9]]
    with backend.tuned(backend.GPU):
        runs = model, [KEY] * 2, [first] * 2, streams
        (got,) = ccgjax.train_together(*runs, devices=jax.devices()[:1])
    for run, batches in enumerate(streams):
        jax.tree.map(assert_close, got[run].state, fit(model, batches, first))


def test_a_backward_pass_is_bounded_by_what_the_network_keeps_and_not_by_its_inputs():
    def enlarging(side):
        def apply(params, stats, x, *_):
            wide = jax.image.resize(x / 255, (len(x), side, side, 3), "nearest")
            return jax.numpy.tanh(wide * params).mean((1, 2)), stats

        return ccgjax.Embedding(lambda key, x: (jax.numpy.ones(3), ()), apply)

    def most_images_at_once(side):
        model = learner("deepccg", enlarging(side), memory_per_class=50, embed_size=300)
        batch = ccgjax.make_batch(IMAGES[:2], [0, 1])
        with backend.tuned(backend.GPU):
            step = jax.make_jaxpr(model.update)(KEY, jax.eval_shape(model.init, KEY, batch), batch)
        return max(map(int, re.findall(rf"f32\[(\d+),{side},{side},3\]", str(step))))

    assert most_images_at_once(32) >= 300 and 12 < most_images_at_once(2048) < 100


def test_the_default_device_decides_and_not_the_default_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert backend.tuning() == backend.GPU
    with backend.preferring_cpu():
        assert backend.tuning() == backend.CPU and backend.devices()[0].platform == "cpu"


def embedding_and_gradient(net):
    net, mask = ccgjax.as_embedding(net), np.ones(8, bool)
    params, stats = net.init(KEY, IMAGES[:8])

    def loss(params):
        z, new = net.apply(params, stats, IMAGES[:8], mask, KEY, True)
        return (z * np.random.default_rng(0).normal(size=z.shape)).sum(), (z, new)

    return jax.jit(jax.grad(loss, has_aux=True))(params)


@pytest.mark.parametrize(
    "net", [ccgjax.nets.ResNet18(3, "layer"), ccgjax.nets.ConvNet(3)], ids=["resnet", "convnet"]
)
def test_bfloat16(net):
    with backend.tuned(PLAIN):
        want, halved = map(embedding_and_gradient, [net, ccgjax.nets.mixed_precision(net)])
    assert_equal(*(jax.tree.map(lambda a: a.dtype.name, found) for found in (halved, want)))
    assert 1e-4 < np.abs(halved[1][0] - want[1][0]).max() < 0.1 * np.abs(want[1][0]).max()
    cosine = optax.cosine_similarity(*(ravel_pytree(found[0])[0] for found in (halved, want)))
    assert cosine > 0.9


def test_only_a_gpu_departs_from_xlas_defaults_and_xla_knows_those_options():
    assert not any(map(compiler.options, [backend.CPU, backend.TPU]))
    assert "xla_gpu_deterministic_ops" not in compiler.options(backend.GPU)
    with backend.tuned(asked := backend.GPU._replace(deterministic=True)):
        assert len(compiler.options(asked)) > 1 and compiler.jit(lambda x: x + 1)(1) == 2
