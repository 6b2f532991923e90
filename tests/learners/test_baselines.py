"""The property that defines each of the paper's other methods."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, NormalisedNet, assert_equal, blobs, fit, learner
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist
from scipy.special import softmax

import ccgjax
from ccgjax import make_batch
from ccgjax.learners.entropy_ss import evict_crowded
from ccgjax.learners.gss import displace
from ccgjax.learners.packnet import FREE


def flat(tree):
    return np.float64(ravel_pytree(tree)[0])


def linear_gradients(params, x, y):
    """Each row's gradient of a linear softmax model, in the order of `flat`."""
    error = softmax(x @ np.float64(params["weights"][0]).T + params["bias"][0], 1)
    error[np.arange(len(y)), y] -= 1
    return np.hstack([error, (error[:, :, None] * x[:, None]).reshape(len(y), -1)])


def noise(rng, rows=6, **labels):
    return make_batch(rng.normal(size=(rows, 4)), np.arange(rows) % 3, **labels)


def test_agems_step_never_opposes_the_memory():
    model = learner("agem", IDENTITY, 3, optax.sgd(1.0), memory_size=12, replay_size=12)
    rng, update, projected = np.random.default_rng(0), jax.jit(model.update), []
    state = fit(model, [noise(rng), noise(rng)])
    for step in range(30):
        batch, params, stored = noise(rng), state.model.params, state.memory
        own = linear_gradients(params, batch.x, batch.y).mean(0)
        theirs = linear_gradients(params, np.asarray(stored.x), np.asarray(stored.y)).mean(0)
        state = update(jax.random.key(step), state, batch)[0]
        taken = flat(params) - flat(state.model.params)
        projected.append(own @ theirs < 0)
        assert taken @ theirs > -1e-5
        removed = projected[-1] * (own @ theirs) / (theirs @ theirs) * theirs
        np.testing.assert_allclose(taken, own - removed, atol=1e-5)
    assert 3 < sum(projected) < 27


def test_gradients_of_plus_and_minus_one_give_a_fisher_of_one():
    model = learner("ewc", IDENTITY, 2)
    batch = make_batch([[2.0], [2.0]], [0, 1], task=0)
    state = jax.tree.map(jnp.zeros_like, model.init(KEY, batch))
    state = fit(model, [batch, batch._replace(task=batch.task + 1)], state)
    np.testing.assert_allclose(state.fisher["weights"], 1, rtol=1e-6)


def test_ewc_pulls_towards_the_last_task_by_its_fisher():
    model, rng = learner("ewc", IDENTITY, 3, strength=2.0), np.random.default_rng(0)
    batches = [noise(rng, task=task) for task in (0, 0, 1, 2, 2)]
    start = model.init(KEY, batches[0])
    states = [start, *(p.state for p in ccgjax.train(model, KEY, start, batches, chunk_size=1))]
    params = [state.model.params for state in states]
    each = [linear_gradients(p, b.x, b.y) for p, b in zip(params, batches, strict=False)]

    fisher = np.square(np.vstack(each[:2])).mean(0) + np.square(each[2]).mean(0)
    gradient = each[4].mean(0) + 2.0 * fisher * (flat(params[4]) - flat(params[3]))
    np.testing.assert_allclose(flat(params[5]), flat(params[4]) - 0.1 * gradient, atol=1e-6)


def test_gathering_a_fisher_leaves_the_statistics_alone():
    batch = ccgjax.data.disjoint(blobs())[0]
    ours, plain = (fit(learner(name, NormalisedNet()), [batch]) for name in ("ewc", "sgd"))
    np.testing.assert_allclose(flat(ours.model.stats), flat(plain.stats), atol=1e-6)


@pytest.fixture(scope="module")
def packed():
    """PackNet's state after each task, under an optimiser with momentum and weight decay."""
    model = learner("packnet", NormalisedNet(), optimiser=optax.adamw(0.03, weight_decay=0.1))
    stream = ccgjax.data.window(blobs((120,) * 6))
    chunks = ccgjax.train(model, KEY, model.init(KEY, stream[0]), stream, stops=stream.boundaries)
    return model, stream, [chunk.state for chunk in chunks]


def test_packnets_old_outputs_never_change(packed):
    model, stream, states = packed
    x, tasks = stream.data.test.inputs(), np.arange(60) % 5
    again = fit(model, stream[:3], states[-1])  # the first task comes back
    last = ccgjax.predict_log_proba(model, again, x, task=tasks, allowed=stream.allowed[tasks])
    for task, state in enumerate(states):
        fresh = ccgjax.predict_log_proba(model, state, x, task=task, allowed=stream.allowed[task])
        assert_equal(fresh[tasks == task], last[tasks == task])
    assert ccgjax.evaluate(model, again, stream).accuracy > 0.85


def test_packnet_keeps_its_share_of_what_is_free_and_prunes_halfway(packed):
    model, stream, states = packed
    owner = np.asarray(states[-1].owner["Dense_0"]["kernel"])
    assert [(owner == turn).sum() for turn in (0, 1, 2, 3, 4, FREE)] == [64, 32, 16, 8, 4, 4]

    before, after = (fit(model, stream[:steps]) for steps in (6, 7))  # of 12
    size = np.abs(before.model.params["net"]["Dense_0"]["kernel"])
    assert_equal(after.owner["Dense_0"]["kernel"] == 0, size > np.median(size))


def test_packnet_refuses_a_stream_without_progress():
    with pytest.raises(ccgjax.InputError, match="how far through its task"):
        learner("packnet").init(KEY, make_batch([[1.0]], [0], task=0))


def test_a_gss_score_is_one_plus_the_cosine_with_the_memory():
    model, rng = learner("gss", IDENTITY, 3, subsets=2), np.random.default_rng(0)
    first, second = noise(rng), noise(rng)
    state = fit(model, [first, second])
    old = linear_gradients(state.model.params, first.x, first.y).mean(0, keepdims=True)
    new = linear_gradients(state.model.params, second.x, second.y)
    np.testing.assert_allclose(state.scores[6:12], 2 - cdist(new, old, "cosine")[:, 0], atol=1e-5)
    assert_equal(state.memory.x[6:12], second.x)


def slot_frequencies(select):
    """How often each of four slots, and then none, goes to a batch's one row."""
    slots = jax.jit(jax.vmap(select))(jax.random.split(KEY, 8000))[:, 0]
    return [float(np.mean(slots == slot)) for slot in (0, 1, 2, 3, -1)]


def test_gss_replaces_in_proportion_to_score():
    stored, row = make_batch(np.eye(4), [0] * 4), make_batch(np.ones((1, 4)), [0])
    old = np.float32([2, 1, 1, 0])

    def frequencies(score):
        arguments = jax.device_put((stored, old, row, np.ones(1) * score, score < 1))
        return slot_frequencies(lambda key: displace(key, *arguments))

    assert frequencies(0.5)[:4] == pytest.approx(old / 4 * old / (old + 0.5), abs=0.02)
    assert frequencies(1.2)[-1] == 1


def test_entropy_ss_evicts_near_neighbours_from_the_largest_class():
    stored = make_batch([[0.0], [1.0], [3.0], [9.0], [9.0], [9.0]], [0, 0, 0, 0, 1, 1])
    row, distances = make_batch([[5.0]], [1]), cdist(stored.x, stored.x)
    got = slot_frequencies(
        lambda key: evict_crowded(key, *jax.device_put((stored, distances, row)))[0]
    )
    weights = 1 - np.array([1, 1, 2, 6]) / 6
    assert got == pytest.approx([*weights / weights.sum(), 0], abs=0.02)


def test_entropy_ss_balances_the_classes_and_keeps_its_distances_true():
    stream = ccgjax.data.class_incremental(blobs((200, 30, 30, 30, 3, 30)))
    state = fit(learner("entropy_ss"), stream)
    counts = np.bincount(state.memory.y)
    assert counts.min() >= 2 and counts.max() <= 5 and state.memory.mask.all()
    np.testing.assert_allclose(state.distances, cdist(state.memory.x, state.memory.x), atol=1e-2)


def test_the_standard_head_keeps_the_subset_with_the_nearest_mean():
    rng = np.random.default_rng(0)
    first, second = (make_batch(rng.normal(size=(4, 3)), [1] * 4) for _ in range(2))
    stored = fit(learner("deepccg_standard_head", IDENTITY), [first, second]).memory
    rows = np.vstack([first.x, second.x])
    means = np.array([np.mean(subset, 0) for subset in itertools.combinations(rows, 4)])
    best = np.linalg.norm(means - rows.mean(0), axis=1).min()
    got = np.linalg.norm(stored.x[stored.mask].mean(0) - rows.mean(0))
    assert stored.mask.sum() == 4 and got == pytest.approx(best, rel=1e-4)


def test_er_aces_new_examples_leave_absent_classes_alone():
    stream = ccgjax.data.class_incremental(blobs(), class_order=range(6))
    for method, moved in [("er_ace", False), ("er", True)]:
        model = learner(method)
        before = fit(model, stream[:6])
        before = before._replace(
            memory=ccgjax.memory.empty(stream[0], 24)
        )  # so nothing is replayed
        change = fit(model, stream[6:7], before).model.params["weights"]
        change -= before.model.params["weights"]
        assert change[0, :2].any() == moved and change[0, 2:4].any(1).all()


def test_derpp_adds_the_error_of_the_logits_that_it_stored():
    first, second = ccgjax.data.shuffled(blobs())[:2]
    model, without = (learner("derpp", IDENTITY, alpha=alpha) for alpha in (2.0, 0.0))
    start = model.init(KEY, first)
    state, seen = fit(model, [first], start), np.arange(6)
    then, now = (
        (first.x @ s.model.params["weights"][0].T + s.model.params["bias"][0])[:, seen]
        for s in (start, state)
    )
    np.testing.assert_allclose(state.logits[:10, seen], then, atol=1e-5)
    extra = model.update(KEY, state, second)[1].loss - without.update(KEY, state, second)[1].loss
    assert extra == pytest.approx(2 * float(np.mean((then - now) ** 2)), rel=1e-2)
