"""The forest's fast paths against the plain ones."""

import functools

import jax
import numpy as np
import pytest
from helpers import KEY, prior_tree, stack_of_examples

import ccgjax
from ccgjax._fast import backend, blocks, packed
from ccgjax._fast import forest as fast_forest
from ccgjax._fast import trees as fused
from ccgjax.bayes import dirichlet, forest, splits, trees
from ccgjax.bayes.trees import Rule
from ccgjax.learners.bof import RECOMMENDED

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
            for learn in (fast_forest.learn_trees, forest.learn_trees)
        )
    jax.tree.map(assert_close, (got[0].trees.alpha, got[1]), (want[0].trees.alpha, want[1]))


@pytest.mark.parametrize(
    ("shape", "rule", "bagged"),
    [
        ((None, None, False), Rule(cutoff=1e-9), False),
        ((None, None, False), Rule(cutoff=0.05), False),
        ((4, None, True), Rule(dirichlet.match_log_moments, 0.05, 0.05), False),
        ((3, 5, False), Rule(forgetting=0.05, cutoff=0.1), True),
    ],
)
def test_visiting_only_the_open_nodes(shape, rule, bagged):
    start = forest.prior(KEY, forest.ForestShape(3, 4, 9, 3, *shape), 0.01)
    # Leaves that are sure of one class, so that some labels are a surprise.
    start = start._replace(trees=start.trees._replace(alpha=start.trees.alpha.at[:, 0].set(20)))
    rows = stack_of_examples(40, 8)
    repeats = jax.random.randint(KEY, (3, 40), 0, 3) if bagged else None

    def outcome(tuning, start, rule):
        def run(start):
            after, before = fast_forest.learn_rows(start, rows, jax.numpy.int32(37), repeats, rule)
            later = fast_forest.predict_each(
                after, rows.xi, rows.known[0], "posterior", rule.cutoff
            )
            return packed.unpack(after).trees.alpha, before[:37], later

        with backend.tuned(tuning):
            return jax.jit(run)(start)

    got = outcome(backend.CPU, packed.pack(start, rule.cutoff), rule)
    jax.tree.map(assert_close, got, outcome(backend.GPU, packed.pack(start, rule.cutoff), rule))
    exact = outcome(backend.GPU, start, rule._replace(cutoff=0))
    assert np.allclose(got[2], exact[2], atol=1e-3) == (rule.cutoff < 1e-6)


@pytest.mark.parametrize(
    "options",
    [{"bagging": True}, {"cutoff": 0.05, "features": 4, "forgetting": 0.01}],
    ids=["exact", "pruned"],
)
def test_the_fast_learner_is_the_plain_ones_twin(options):
    rows = stack_of_examples(60, 8)
    batch = ccgjax.Batch(rows.xi, rows.y, rows.active)

    @functools.partial(jax.jit, static_argnums=0)
    def outcome(fast):
        learner = ccgjax.forest(num_classes=3, trees=3, depth=3, fast=fast, **options)
        state, info = learner.update(KEY, learner.init(KEY, batch), batch)
        return info, learner.predictor(state)(batch.x, None, None)

    jax.tree.map(assert_close, outcome(True), outcome(False))


@pytest.mark.parametrize(
    ("columns", "classes", "options"),
    [(600, 600, {}), (400, 3, {"features": "all", "depth": 2})],
    ids=["wide, with many classes", "large nodes"],
)
def test_kernels_compile_at_sizes_that_xla_would_spread_over_threads(columns, classes, options):
    learner = ccgjax.bof(num_classes=classes, **RECOMMENDED | {"trees": 2, "depth": 6} | options)
    y = np.arange(64) % 3
    batch = ccgjax.make_batch(np.random.default_rng(0).normal(3 * y[:, None], 1, (64, columns)), y)
    state, _ = jax.jit(learner.update)(KEY, jax.jit(learner.init)(KEY, batch), batch)
    assert np.mean(ccgjax.predict_log_proba(learner, state, batch.x).argmax(1) == y) > 0.9


@pytest.mark.parametrize("rows", [1, 5])
def test_kernels_take_constants(rows):
    learner = ccgjax.bof(num_classes=2, **RECOMMENDED | {"trees": 1, "depth": (1, 2)})
    batch = ccgjax.make_batch(np.ones((rows, 1)), [1] * rows)

    def all_constant():
        state, _ = learner.update(KEY, learner.init(KEY, batch), batch)
        return learner.predictor(state)(batch.x, None, None)

    np.testing.assert_array_equal(np.exp(jax.jit(all_constant)()), [[0, 1]] * rows)


def test_the_rescaling():
    mean = np.float32(np.geomspace(1e-12, 1e12, 50) * np.ones((3, 1)))
    np.testing.assert_array_equal(fused.rescaling(mean), jax.jit(splits.rescaling)(mean))


@pytest.mark.parametrize("size", [1, 17, 32, 53])
def test_the_written_out_dot(size):
    a, b = np.random.default_rng(0).normal(size=(2, 3, size, 5)).astype("f")
    np.testing.assert_allclose(fused.dot(a, b[:1], axis=1), (a * b[:1]).sum(1), atol=1e-5)
