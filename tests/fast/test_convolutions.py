"""The CPU's operations against the plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ccgjax._fast import convolutions
from ccgjax.embedding import as_embedding
from ccgjax.nets import ConvNet, ResNet18, operations, split_over_cores


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_near(got, want, share):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=share * np.abs(b).max())


@pytest.mark.parametrize("pixels", [(4, 4), (8, 12), (21, 11), (1, 2)])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_convolution_and_its_gradients(pixels, size, stride):
    x, kernel = normal(0, 3, *pixels, 5), normal(1, size, size, 5, 7)

    def fast(x, kernel):
        y = convolutions.conv(convolutions.pack(x), kernel, stride)
        return y.reshape(*y.shape[:2], 3, 7).transpose(2, 0, 1, 3)

    def outputs(f):
        y, vjp = jax.vjp(f, x, kernel)
        return y, vjp(normal(2, *y.shape))

    want = jax.jit(lambda: outputs(lambda x, kernel: operations.conv(x, kernel, stride)))()
    assert_near(jax.jit(lambda: outputs(fast))(), want, 2e-5)


def value_and_gradient(embedding, x, mask):
    params, stats = embedding.init(jax.random.key(0), x)

    def loss(params):
        z, new = embedding.apply(params, stats, x, mask, jax.random.key(1), True)
        return (z * normal(3, *z.shape)).sum(), (z, new)

    return jax.jit(jax.grad(loss, has_aux=True))(params)


@pytest.mark.parametrize(("net", "norm"), [(ResNet18, "instance"), (ConvNet, "batch")])
def test_the_whole_network(net, norm):
    x, mask = normal(0, 3, 28, 32, 3), jnp.array([True, True, norm != "batch"])
    fast, plain = (as_embedding(net(3, norm, fast=fast)) for fast in (True, False))
    assert_near(value_and_gradient(fast, x, mask), value_and_gradient(plain, x, mask), 2e-3)


def test_splitting_an_odd_number_of_rows_over_cores():
    net, x, mask = ResNet18(2, fast=False), normal(0, 5, 32, 32, 3), jnp.ones(5, bool)
    got = value_and_gradient(split_over_cores(net), x, mask)
    assert_near(got, value_and_gradient(as_embedding(net), x, mask), 1e-3)
    if jax.default_backend() == "cpu":
        assert len(got[1][0].devices()) == 2


@pytest.mark.parametrize(
    ("backend", "is_accelerator"), [("cpu", False), ("gpu", True), ("tpu", True)]
)
def test_the_tricks_are_off_on_accelerators(monkeypatch, backend, is_accelerator):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    net, x = split_over_cores(ResNet18(2)), jnp.zeros((2, 16, 16, 3))
    program = str(jax.make_jaxpr(net.infer)(*jax.eval_shape(net.init, jax.random.key(0), x), x))
    assert ("optimization_barrier" in program) == is_accelerator
    assert ("shard_map" in program) != is_accelerator
