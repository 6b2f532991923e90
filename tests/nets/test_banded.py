"""An accelerator's operations, which take a row of pixels as a vector, against the plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ccgjax._fast import backend, banded
from ccgjax.embedding import as_embedding
from ccgjax.nets import ConvNet, ResNet18, operations

sides, channels = st.integers(1, 13), st.integers(1, 5)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_near(got, want, share=1e-5):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=share * np.abs(b).max())


def derivatives(function, *arguments):
    """The value and both kinds of derivative, for each of a stack of arguments, and flat."""

    def one(*arguments):
        y, pull_back = jax.vjp(lambda *a: function(*a).ravel(), *arguments)
        tangents = tuple(normal(5, *a.shape) for a in arguments)
        return y, pull_back(normal(4, *y.shape)), jax.jvp(function, arguments, tangents)[1].ravel()

    return jax.jit(lambda: (jax.vmap(one)(*arguments), one(*(a[0] for a in arguments))))()


@settings(max_examples=25)
@given(sides, sides, channels, channels, st.sampled_from([1, 3, 5]), st.integers(1, 3))
@example(1, 1, 1, 1, 3, 2)
@example(7, 12, 1, 2, 1, 2)
def test_convolution(height, width, old, new, size, stride):
    x, kernel = normal(0, 2, 3, height, width, old), normal(1, 2, size, size, old, new)
    got, want = (
        derivatives(lambda x, kernel, ops=ops: ops.conv(ops.pack(x), kernel, stride), x, kernel)
        for ops in (banded, operations)
    )
    assert_near(got, want)


@settings(max_examples=10)
@given(sides, sides, channels)
def test_pooling_with_ties_and_the_parts_of_a_norm(height, width, count):
    def layer(ops, x, scale, shift):
        x = ops.affine(ops.max_pool(ops.pack(x), count), scale, shift)
        return jnp.append(x, ops.spatial_mean(x * x, count))

    arguments = normal(0, 2, 3, height, width, count).round(), *normal(1, 2, 2, 3, count)
    got, want = (
        derivatives(lambda *a, ops=ops: layer(ops, *a), *arguments) for ops in (banded, operations)
    )
    assert_near(got, want)


@pytest.mark.parametrize(
    ("net", "norm", "shape"),
    [
        (ResNet18, "instance", (27, 33, 3)),
        (ResNet18, "layer", (9, 12)),
        (ConvNet, "batch", (19, 13, 1)),
    ],
)
def test_two_runs_of_a_whole_network(net, norm, shape):
    x, mask = normal(0, 2, 4, *shape), np.array([True, True, True, norm != "batch"])

    def outcome(tuning):
        embedding = as_embedding(net(3, norm))

        def run(key, x):
            params, stats = embedding.init(key, x)

            def loss(params):
                z, new = embedding.apply(params, stats, x, mask, key, True)
                return (z * normal(3, *z.shape)).sum(), (params, z, new)

            return jax.grad(loss, has_aux=True)(params)

        with backend.tuned(tuning):
            return jax.jit(jax.vmap(run))(jax.random.split(KEY), x)

    assert_near(outcome(backend.GPU), outcome(backend.PLAIN), 2e-3)


@pytest.mark.parametrize(
    ("net", "side", "is_banded"),
    [
        (ResNet18(), 32, True),
        (ResNet18(fast=False), 32, False),
        (ResNet18(64), 32, False),
        (ResNet18(), 224, False),
        (ConvNet(80), 32, False),
    ],
)
def test_only_narrow_rows_are_banded(net, side, is_banded):
    embedding, x = as_embedding(net), np.zeros((2, side, side, 3), np.uint8)
    with backend.tuned(backend.GPU):
        program = jax.make_jaxpr(embedding.infer)(*jax.eval_shape(embedding.init, KEY, x), x)
    assert ("conv_general_dilated" not in str(program)) == is_banded
