"""What the gradient learners have in common, and the baselines' own properties."""

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from helpers import IDENTITY, KEY, NormalisedNet, assert_equal, blobs, fit, learner
from scipy.special import log_softmax

import ccgjax
from ccgjax import InputError

each_method = pytest.mark.parametrize("method", ["deepccg", "deepccg_plus", "derpp", "er", "sgd"])


def test_replay_remembers_what_sgd_forgets():
    stream = ccgjax.data.class_incremental(blobs((200,) * 6))
    final = {}
    for method in ("deepccg", "er", "sgd"):
        model = learner(method, ccgjax.nets.MLP((32, 32)))
        final[method] = ccgjax.evaluate(model, fit(model, stream), stream).accuracies
    assert min(final["deepccg"]) > 0.9 and min(final["er"]) > 0.9
    assert np.mean(final["sgd"][:-1]) < 0.6 and final["sgd"][-1] > 0.9


def test_er_adds_the_batch_mean_to_the_replay_mean_and_stores_afterwards():
    model, stream = learner("er", IDENTITY), ccgjax.data.disjoint(blobs((4, 4, 3, 3, 2, 2)))
    state = fit(model, stream[:1])
    weights, bias = (np.float64(state.model.params[name][0]) for name in ("weights", "bias"))

    def mean_loss(batch):
        log_probs = log_softmax(np.where(batch.allowed, batch.x @ weights.T + bias, -1e9), 1)
        return -log_probs[np.arange(10), batch.y][batch.mask].mean()

    # The memory holds fewer than 10 examples, so all of them are replayed.
    loss = model.update(KEY, state, stream[1])[1].loss
    assert loss == pytest.approx(mean_loss(stream[0]) + mean_loss(stream[1]), rel=1e-5)


def test_a_task_trains_only_its_own_output_layer():
    model, stream = learner("sgd", num_tasks=5), ccgjax.data.window(blobs())
    before = fit(model, stream[: stream.boundaries[0]])
    after = fit(model, stream[slice(*stream.boundaries[:2])], before)
    changed = (after.params["weights"] != before.params["weights"]).any((1, 2))
    assert changed.tolist() == [False, True, False, False, False]


def test_output_layers_need_their_tasks():
    with pytest.raises(InputError, match="needs task labels"):
        fit(learner("sgd", num_tasks=3), ccgjax.data.class_incremental(blobs()))
    with pytest.raises(ccgjax.NonFiniteError, match="step 13"):
        fit(learner("sgd", num_tasks=2), ccgjax.data.disjoint(blobs()))


@each_method
def test_a_class_that_arrives_later(method):
    data = blobs((100, 100, 600), labels=["cat", "dog", "emu"])
    stream = ccgjax.data.class_incremental(data, tasks=2, class_order=data.classes)
    early, late = stream[:20], stream[20:]
    small, large = (learner(method, num_classes=n, optimiser=optax.adam(0.02)) for n in (2, 3))
    state, x = fit(small, early), data.test.inputs()
    before = ccgjax.predict_log_proba(small, state, x)

    state = ccgjax.grow(state, large.init(KEY, early[0]))
    np.testing.assert_allclose(ccgjax.predict_log_proba(large, state, x)[:, :2], before, atol=1e-4)
    after = ccgjax.predict_log_proba(large, fit(large, late, state), x)
    # Whole classes, since rounding, which differs between CPUs, can tip any one example.
    assert np.mean(before[:20].argmax(1) == data.test.y[:20]) > 0.7
    assert np.exp(after[20:, 2]).mean() > 0.7
    np.testing.assert_allclose([np.exp(before).sum(1), np.exp(after).sum(1)], 1, atol=1e-5)


def test_spare_capacity_changes_nothing():
    stream, x = ccgjax.data.shuffled(blobs()), blobs().test.inputs()
    exact, roomy = (learner("er", num_classes=n) for n in (6, 9))
    want = ccgjax.predict_log_proba(exact, fit(exact, stream), x)
    np.testing.assert_allclose(
        ccgjax.predict_log_proba(roomy, fit(roomy, stream), x)[:, :6], want, atol=1e-4
    )


def test_grow_does_not_shrink_or_convert():
    batch = ccgjax.data.shuffled(blobs())[0]
    large, small = (learner("er", num_classes=n).init(KEY, batch) for n in (7, 6))
    with pytest.raises(InputError, match="cannot grow"):
        ccgjax.grow(large, small)
    with pytest.raises(InputError, match="same method"):
        ccgjax.grow(small, learner("sgd").init(KEY, batch))


@each_method
def test_predictions_ignore_how_the_test_set_is_batched(method):
    model, stream = learner(method, NormalisedNet()), ccgjax.data.shuffled(blobs())
    state, x = fit(model, stream), np.random.default_rng(0).normal(size=(256, 8)).astype("f")
    before = jax.tree.map(np.array, state)
    assert any(leaf.any() for leaf in jax.tree.leaves(getattr(state, "model", state).stats))

    predictor, order = model.predictor(state), np.random.default_rng(1).permutation(256)
    whole = predictor(x, None, None)
    singly = np.concatenate([predictor(x[i : i + 1], None, None) for i in range(20)])
    np.testing.assert_allclose(singly, whole[:20], atol=1e-4)
    np.testing.assert_allclose(
        ccgjax.predict_log_proba(model, state, x[order]), whole[order], atol=1e-4
    )
    ccgjax.evaluate(model, state, stream)
    assert_equal(state, before)


def test_batch_norm_without_a_mask_is_refused():
    net = nn.Sequential([nn.Dense(4), nn.BatchNorm(use_running_average=False)])
    with pytest.raises(InputError, match="must take `train` and `mask`"):
        learner("sgd", net).init(KEY, ccgjax.data.shuffled(blobs())[0])


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("deepccg", {"memory_per_class": 0}, "memory_per_class must be a whole number of at least"),
        ("deepccg", {"replay_size": 24}, "leaves none for the class means"),
        ("deepccg", {"selection": "laso"}, "did you mean 'lasso'"),
        ("deepccg", {"selection": ccgjax.memory.Search(restarts=0)}, "restarts must be"),
        ("er", {"memory_size": 2.5}, "memory_size"),
        ("ewc", {"strength": -1}, "strength must be"),
        ("packnet", {"share": 0}, "share must be above 0"),
        ("gss", {"subsets": 0}, "subsets must be"),
        ("sgd", {"net": len}, "Linen module"),
    ],
)
def test_bad_options(method, options, message):
    with pytest.raises(InputError, match=message):
        learner(method, **options)
