"""An accelerator's choices, run on whatever device there is, against the plain code."""

import functools

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, NET, NormalisedNet, assert_equal, assert_same_steps, blobs, fit, learner
from jax.flatten_util import ravel_pytree

import ccgjax
from ccgjax._fast import backend, compiler

assert_close = functools.partial(np.testing.assert_allclose, atol=1e-3)
PLAIN = backend.TPU._replace(unroll=False)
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
        model = learner(method, ccgjax.nets.ResNet18(2, norm), **options)
        lowered = jax.jit(model.update).trace(KEY, jax.eval_shape(model.init, KEY, batch), batch)
        return lowered.lower(lowering_platforms=("cuda",)).as_text()

    with backend.tuned(backend.GPU):
        ours, one_pass = program("deepccg", replay_size=1, task_size=2), program("sgd")
    assert (
        ours.count("stablehlo.convolution") == passes * one_pass.count("stablehlo.convolution") > 0
    )
    assert "stablehlo.while" not in ours and "tensor<24x16x16x2xf32>" not in ours


def test_the_loop_on_the_host():
    model, stream = learner("er", NET), ccgjax.data.disjoint(blobs())
    arguments = model, KEY, model.init(KEY, stream[0]), stream
    with backend.tuned(backend.GPU._replace(host_loop=True)):
        got = list(ccgjax.train(*arguments, start=2, stops=stream.boundaries))
    jax.tree.map(
        assert_close, got, list(ccgjax.train(*arguments, start=2, stops=stream.boundaries))
    )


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
def test_padded_channels_and_bfloat16(net):
    with backend.tuned(PLAIN):
        want = embedding_and_gradient(net)
    with backend.tuned(PLAIN._replace(pad_channels=True)):
        padded, halved = map(embedding_and_gradient, [net, ccgjax.nets.mixed_precision(net)])
    for a, b in zip(jax.tree.leaves(padded), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, atol=5e-3 * np.abs(b).max())
    assert_equal(*(jax.tree.map(lambda a: a.dtype.name, found) for found in (halved, want)))
    assert 1e-4 < np.abs(halved[1][0] - want[1][0]).max() < 0.1 * np.abs(want[1][0]).max()
    cosine = optax.cosine_similarity(*(ravel_pytree(found[0])[0] for found in (halved, want)))
    assert cosine > 0.9


def test_compiler_options_are_checked_and_reach_the_compiler():
    odd = backend.GPU._replace(cuda_graphs=("FUSION", "NO_SUCH_KIND"), deterministic=True)
    chosen = compiler.options(odd)
    assert chosen.get("xla_gpu_enable_command_buffer", "FUSION") == "FUSION"
    assert chosen["xla_gpu_deterministic_ops"] and not compiler.is_known("xla_no_such_option", 1)
    with backend.tuned(odd):
        assert compiler.jit(lambda x: x + 1)(1) == 2
    assert compiler.options(backend.CPU) == compiler.options(backend.TPU) == {}
