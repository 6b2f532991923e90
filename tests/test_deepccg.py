import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from helpers import KEY, NET, blobs, fit, learner

import ccgjax
from ccgjax import memory
from ccgjax.learners.support import support_gradient

LINEAR = ccgjax.Embedding(
    lambda key, x: (0.2 * jax.random.normal(key, (8, 3)), ()),
    lambda params, stats, x, mask, key, train: (x @ params, stats),
)


def one_step(net, stream, steps, **options):
    """The params part-way through a stream, and the next step's rows, loss and gradient."""
    state = fit(learner("deepccg", net, replay_size=5, **options), stream[:steps])
    unit_rate = learner("deepccg", net, optimiser=optax.sgd(1.0), replay_size=5, **options)
    after, info = jax.jit(unit_rate.update)(KEY, state, stream[steps])
    replayed = memory.sample_slots(jax.random.split(KEY, 3)[0], state.memory, 5)
    queries = memory.join(memory.take(state.memory, replayed), stream[steps])
    support = state.memory.mask & ~np.isin(range(24), replayed)
    rows = memory.take(queries, np.flatnonzero(queries.mask)), memory.take(state.memory, support)
    return state.params, rows, info.loss, jax.tree.map(jnp.subtract, state.params, after.params)


# At step 12 a new task's classes have nothing in memory yet.
@pytest.mark.parametrize(("variance", "steps"), [(1.1, 12), (1.1, 14), (None, 14)])
def test_the_step_is_eq_3(variance, steps):
    head, stream = ccgjax.bayes.gaussian_head(variance), ccgjax.data.disjoint(blobs())
    params, rows, loss, gradient = one_step(LINEAR, stream, steps, head=head)
    (queries, support), params = jax.tree.map(np.asarray, rows), np.float64(params)

    def want(w):
        z, support_z = queries.x @ w, support.x @ w
        return oracle.step_loss(z, queries.y, queries.allowed, support_z, support.y, variance)

    assert loss == pytest.approx(want(params), rel=1e-4)
    np.testing.assert_allclose(gradient, oracle.gradient(want, params), atol=1e-4)


@pytest.mark.parametrize(
    ("setting", "options"),
    [
        ("disjoint", {"embed_size": 8}),
        ("disjoint", {"embed_size": 5}),
        ("disjoint", {"embed_size": 8, "selection": "reservoir"}),
        ("window", {"embed_size": 8}),
        ("class_incremental", {"embed_size": 7}),
        ("class_incremental", {"embed_size": 100}),
    ],
)
def test_the_gradient_equals_that_of_embedding_the_whole_memory(setting, options):
    stream = getattr(ccgjax.data, setting)(blobs())
    params, (queries, support), loss, gradient = one_step(NET, stream, len(stream) - 1, **options)
    present = np.unique(support.y)
    allowed = True if queries.allowed is None else queries.allowed[:, present]

    def plain(params):
        z, support_z = (NET.apply({"params": params}, rows.x) for rows in (queries, support))
        means = jnp.stack([support_z[np.asarray(support.y == c)].mean(0) for c in present])
        logits = jnp.where(allowed, -((z[:, None] - means) ** 2).sum(-1) / 2.2, -jnp.inf)
        return -jnp.where(queries.y[:, None] == present, jax.nn.log_softmax(logits), 0).sum()

    want_loss, want = jax.value_and_grad(plain)(params)
    assert loss == pytest.approx(float(want_loss), rel=1e-4)
    assert max(np.abs(leaf).max() for leaf in jax.tree.leaves(want)) > 0.1
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), gradient, want)


def test_only_needed_examples_are_embedded_and_each_once():
    embedded = []

    def embed(params, slots):
        embedded.extend(slots.tolist() if not isinstance(slots, jax.core.Tracer) else [])
        return params * slots[:, None]

    tasks = np.arange(24) % 6  # each task's slots are scattered
    needs = (tasks == np.array([[4], [0], [4], [2]])) & (np.arange(24) != 2)
    with jax.disable_jit():
        support_gradient(embed, jnp.sum, jnp.ones(1), jnp.asarray(needs), 4)
    assert sorted(s for s in embedded if s < 24) == np.flatnonzero(needs.any(0)).tolist()


@pytest.mark.parametrize("method", ["deepccg", "deepccg_standard_head"])
def test_rare_classes_keep_all_their_examples(method):
    stream = ccgjax.data.shuffled(blobs((500, 3, 1)))
    stored = fit(learner(method, num_classes=3, memory_per_class=10), stream).memory
    assert np.bincount(stored.y[stored.mask]).tolist() == [10, 3, 1]
    assert len(np.unique(stored.x[stored.mask], axis=0)) == 14


def test_stored_examples_keep_their_task():
    stream = ccgjax.data.window(blobs())
    stored = fit(learner("deepccg"), stream).memory
    arrived = {x.tobytes(): t for b in stream for x, t in zip(b.x, b.task, strict=True)}
    assert stored.task.tolist() == [arrived[x.tobytes()] for x in np.asarray(stored.x)]
    np.testing.assert_array_equal(stored.allowed, stream.allowed[stored.task])
