"""The forest's fast paths against the plain ones."""

import functools

import jax
import numpy as np
import pytest
from helpers import KEY, prior_tree, stack_of_examples

from ccgjax._fast import backend, blocks
from ccgjax._fast import forest as fast_forest
from ccgjax._fast import trees as fused
from ccgjax.bayes import forest, splits, trees
from ccgjax.bayes.trees import Rule

assert_close = functools.partial(np.testing.assert_allclose, rtol=2e-3, atol=1e-4)
fused_learn_each = functools.partial(trees.learn_each, learn=fused.learn)


@pytest.mark.parametrize(
    ("fast", "features", "diagonal", "forgetting"),
    [
        (blocks.learn_each, None, False, 0),
        (blocks.learn_each, 4, False, 0.05),
        (fused_learn_each, None, False, 0),
        (fused_learn_each, 4, True, 0.05),
    ],
)
def test_the_update_and_the_prediction(fast, features, diagonal, forgetting):
    tree, examples = prior_tree(50, 3, features, diagonal), stack_of_examples(75, 50)

    def outcome(learn_each, predict):
        after, before = jax.jit(learn_each, static_argnums=3)(
            tree, examples, 75, Rule(forgetting=forgetting)
        )
        mean, root = (a / np.linalg.norm(after.splits.mean, axis=0) for a in after.splits)
        return (
            mean,
            root,
            after.alpha,
            before,
            jax.jit(predict)(after, examples.xi, examples.known[0]),
        )

    jax.tree.map(
        assert_close, outcome(fast, fused.predict), outcome(trees.learn_each, trees.predict)
    )


@pytest.mark.parametrize("tuning", [backend.CPU, backend.GPU], ids=["cpu", "accelerator"])
def test_trees_in_groups(tuning):
    start = forest.prior(KEY, forest.ForestShape(4, 10, 17, 3, None, None, False), 0.1)  # 5 MB
    learn_tree = functools.partial(trees.learn_each, count=20, rule=Rule())
    with backend.tuned(tuning):
        got, want = (
            jax.jit(functools.partial(learn, learn_tree=learn_tree))(
                start, stack_of_examples(20, 16)
            )
            for learn in (fast_forest.learn, forest.learn)
        )
    jax.tree.map(assert_close, (got[0].trees.alpha, got[1]), (want[0].trees.alpha, want[1]))


def test_the_rescaling():
    mean = np.float32(np.geomspace(1e-12, 1e12, 50) * np.ones((3, 1)))
    np.testing.assert_array_equal(fused.rescaling(mean), splits.rescaling(mean))


@pytest.mark.parametrize("size", [1, 17, 32, 53])
def test_the_written_out_dot(size):
    a, b = np.random.default_rng(0).normal(size=(2, 3, size, 5)).astype("f")
    np.testing.assert_allclose(fused.dot(a, b[:1], axis=1), (a * b[:1]).sum(1), atol=1e-5)
