import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from helpers import IDENTITY, KEY, blobs, fit, learner

import ccgjax
from ccgjax import memory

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
@pytest.mark.parametrize("embed_size", [None, 8])
def test_the_step_is_eq_3(variance, steps, embed_size):
    head, stream = ccgjax.bayes.gaussian_head(variance), ccgjax.data.disjoint(blobs())
    params, rows, loss, gradient = one_step(LINEAR, stream, steps, head=head, embed_size=embed_size)
    (queries, support), params = jax.tree.map(np.asarray, rows), np.float64(params)

    def want(w):
        z, support_z = queries.x @ w, support.x @ w
        return oracle.step_loss(z, queries.y, queries.allowed, support_z, support.y, variance)

    assert loss == pytest.approx(want(params), rel=1e-4)
    np.testing.assert_allclose(gradient, oracle.gradient(want, params), atol=1e-4)


def test_a_selection_of_ones_own_sees_every_stored_embedding():
    def nearest_origin(key, state, batch, z, stored_z):
        """Replaces the stored examples that lie furthest out, whatever their task."""
        distances = jnp.where(state.memory.mask, jnp.linalg.norm(stored_z, axis=1), jnp.inf)
        return jnp.argsort(-distances, stable=True)[: len(z)]

    stream = ccgjax.data.disjoint(blobs())
    model = learner("deepccg", IDENTITY, replay_size=0, selection=nearest_origin)
    before, after = (fit(model, stream[:steps]).memory for steps in (6, 7))  # a new task
    furthest = np.argsort(-np.linalg.norm(before.x, axis=1))[:10]
    np.testing.assert_array_equal(after.x[furthest], stream[6].x)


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
