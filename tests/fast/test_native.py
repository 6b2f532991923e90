"""The experiments' C kernels against DeepCCG's plain gradient."""

import shutil
import sys
from functools import partial

import jax
import numpy as np
import pytest
from helpers import KEY

import ccgjax
from ccgjax.embedding import as_embedding
from ccgjax.learners.deepccg import DeepCCGState, deepccg_loss, plain_gradient
from experiments.native.gradient import native_gradient

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="no gcc")


def relative_error(found, expected):
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True)
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)


def test_the_native_gradient_is_the_plain_one():
    net, rng = as_embedding(ccgjax.nets.ResNet18(fast=False)), np.random.default_rng(0)
    # Sides of 21, 11, 6 and 3 leave partial tiles, and 19 rows a partial group.
    images = partial(rng.integers, 0, 256, dtype=np.uint8)
    params, stats = net.init(KEY, images((1, 21, 21, 3)))
    params = jax.tree.map(lambda a: a + np.float32(0.05 * rng.normal(size=a.shape)), params)
    y, stored_y = np.array([0, 1, 4]), np.arange(24) % 6
    needed = stored_y // 2 != 1

    @partial(jax.jit, static_argnums=0)
    def run(gradient, queries, stored):
        head = ccgjax.bayes.gaussian_head()
        loss = partial(deepccg_loss, queries=queries, support=stored, head=head, num_classes=6)
        state = DeepCCGState(params, stats, (), stored, 0)
        (value, (_, z, stored_z)), grads = gradient(net, loss, KEY, state, queries)
        return (value, z, stored_z[needed]), grads

    native, errors = partial(native_gradient, by_task=True), []
    for _ in range(5):
        allowed = np.arange(6) // 2 == y[:, None] // 2
        queries = ccgjax.make_batch(images((3, 21, 21, 3)), y, allowed=allowed)
        stored = ccgjax.make_batch(images((24, 21, 21, 3)), stored_y)
        found, expected = (run(gradient, queries, stored) for gradient in (native, plain_gradient))
        assert relative_error(found[0], expected[0]) < 1e-3
        errors.append(relative_error(found[1], expected[1]))
    # Now and then rounding puts a ReLU's input on the other side of zero, which moves a gradient.
    assert min(errors) < 1e-3 and max(errors) < 0.2
