"""Adapters in a tiny transformer, and the methods that are made for them."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    IDENTITY,
    KEY,
    assert_equal,
    blobs,
    built,
    built_from_options,
    fit,
    save_backbone,
    save_photos,
    save_transformer,
)
from safetensors.numpy import save_file

import ccgjax
from ccgjax import InputError, bayes
from ccgjax._fast import backend, frozen
from ccgjax.common.rows import bytes_of
from ccgjax.settings.problem import Problem
from ccgjax.settings.registry import METHODS
from ccgjax.settings.resolve import complete, resolve
from ccgjax.testing import check_gradients, check_learner, check_options

IMAGES = np.random.default_rng(0).integers(0, 256, (48, 8, 8, 3), np.uint8)
STREAM = ccgjax.data.disjoint(ccgjax.data.from_arrays(IMAGES, np.arange(48) % 4))
X, VIT = IMAGES[:3], {"backbone": "vit", "backbone_size": 8}
# Its gradients can learn nothing but a linear map, which the moments should follow.
LINEAR = ccgjax.Embedding(lambda key, x: (jnp.eye(8), ()), lambda w, stats, x, *_: (x @ w, stats))


@pytest.fixture(autouse=True)
def weights(workplace):
    return save_transformer("vit")


def features(net, params=None):
    fresh, stats = net.init(KEY, X)
    return net.infer(fresh if params is None else params, stats, X)


def test_lora_is_the_network_with_its_factors_multiplied_into_the_weights(weights):
    net, rng = ccgjax.nets.adapted("vit", "lora", size=8, adapter_size=2), np.random.default_rng(0)
    before = features(ccgjax.nets.pretrained("vit", size=8))
    np.testing.assert_allclose(features(net), before, atol=1e-5)
    params = jax.tree.map(lambda a: np.float32(rng.normal(0, 0.3, a.shape)), net.init(KEY, X)[0])
    for block, (name, first) in [
        (b, part) for b in (0, 1) for part in [("query", 0), ("value", 32)]
    ]:
        own = params[f"block{block}"][name]
        weights[f"blocks.{block}.attn.qkv.weight"][first : first + 16] += (
            own["down"] @ own["up"]
        ).T
    save_file(weights, "vit/model.safetensors")
    want = features(ccgjax.nets.pretrained("vit", size=8))
    np.testing.assert_allclose(features(net, params), want, atol=1e-4)
    assert np.abs(want - before).max() > 0.1


def test_a_prefix_adds_keys_and_values_that_each_token_may_attend_to(weights):
    for block in (0, 1):  # so that every query is all ones
        weights[f"blocks.{block}.attn.qkv.weight"][:16] = 0
        weights[f"blocks.{block}.attn.qkv.bias"][:16] = 1
    save_file(weights, "vit/model.safetensors")
    net = ccgjax.nets.adapted("vit", "prefix", size=8, adapter_size=1)

    def with_key(key):
        prefix = {"key": jnp.full((1, 16), key), "value": jnp.ones((1, 16))}
        return features(net, {f"block{i}": {"prefix": prefix} for i in (0, 1)})

    np.testing.assert_allclose(with_key(-50.0), features(net, {}), atol=1e-5)
    assert np.ptp(with_key(50.0), axis=0).max() < 1e-5 < np.ptp(with_key(-50.0), axis=0).max()


def test_frozen_weights_are_arguments_of_a_program_and_no_part_of_a_state():
    net, constants = ccgjax.nets.adapted("vit", size=8, adapter_size=1), []
    params, stats = net.init(KEY, X)
    assert bytes_of((params, stats)) == 2 * 2 * 2 * 16 * 4

    def embed(params, stats):
        constants.extend(
            a for a in jax.tree.leaves(stats.arrays) if not isinstance(a, jax.core.Tracer)
        )
        return net.infer(params, stats, X), stats

    z, after = frozen.jit(embed)(params, stats)
    assert not constants and after.arrays is stats.arrays
    np.testing.assert_allclose(z, jax.jit(embed)(params, stats)[0], atol=1e-5)
    assert constants


@pytest.mark.parametrize("name", ["single-prompt", "l2p"])
def test_the_prompted_methods_keep_the_contract(name):
    flags = VIT | {"adapter_size": 2, "augment": "none"}
    check_learner(built(name, STREAM, **flags), STREAM, steps=4)
    for check in (check_options, check_gradients):
        check(*built_from_options(name, STREAM, **flags), STREAM, steps=3)


def test_an_accelerators_attention_keeps_64_bits_for_finite_differences():
    flags = VIT | {"adapter_size": 2, "augment": "none"}
    with backend.tuned(backend.GPU):
        check_gradients(*built_from_options("single-prompt", STREAM, **flags), STREAM, steps=3)


@pytest.mark.parametrize("name", [name for name in METHODS if "adapter" in METHODS[name].options])
def test_every_gradient_method_takes_an_adapter_as_on_a_gpu(name):
    flags = {} if "adapter" in METHODS[name].defaults else {"adapter": "lora"}
    with backend.tuned(backend.GPU):
        learner = built(name, STREAM, **VIT, **flags, precision="bfloat16")
        batch = ccgjax.data.with_boundaries(STREAM)[0]
        state = jax.eval_shape(learner.init, KEY, batch)
        after, _ = jax.eval_shape(learner.update, KEY, state, batch)
    assert after == state and (16, 24) not in [a.shape for a in jax.tree.leaves(state)]


def test_a_run_shares_the_weights_between_seeds_and_notices_other_ones():
    save_photos("photos", ["red", "blue"])
    options = {"method": "deepccg", "adapter": "prefix", "adapter_size": 2, "average": 0.9}
    results = ccgjax.run("photos", "out", **VIT, **options, seeds=[0, 1], seeds_at_once=2)
    assert results["accuracy"] == 1
    assert ccgjax.load_run("out").predict("photos/red/0.png").tolist() == ["red"]
    with np.load("out/checkpoint-0.npz") as stored:
        assert not [name for name in stored if "kernel" in name]
    save_transformer("vit", seed=1)
    with pytest.raises(InputError, match="not those that the adapter was trained on"):
        ccgjax.load_run("out")


@pytest.mark.parametrize(
    ("method", "flags", "message"),
    [
        ("er", {"adapter": "lora"}, "--adapter needs a --backbone"),
        ("er", VIT | {"adapter_size": 2}, "needs an --adapter"),
        ("er", VIT | {"adapter": "lora", "fine_tune": True}, "freezes it"),
        ("er", VIT | {"adapter": "lora", "net": "mlp"}, "--net does not apply"),
        ("er", VIT | {"adapter": "lora", "adapter_size": 0}, "at least 1"),
        ("er", {"backbone": "resnet", "adapter": "lora"}, "is a ResNet"),
        ("single-prompt", {}, "needs a transformer"),
        ("l2p", VIT | {"adapter": "lora"}, "pool of prompts"),
        ("l2p", VIT | {"top_k": 11}, "pool_size"),
        ("ranpac-adapter", {"steps_per_batch": 2}, "see --first-epochs"),
        ("adaptive-lda", {"average": 0.9}, "--average does not apply"),
        ("adaptive-lda", {"temperature": 0}, "temperature"),
    ],
)
def test_mistakes(method, flags, message):
    save_backbone(Path("resnet"))
    with pytest.raises(InputError, match=message):
        built(method, STREAM, **flags)


def test_single_prompt_leaves_the_classes_that_a_batch_lacks():
    learner = ccgjax.single_prompt(IDENTITY, optax.sgd(0.1), num_classes=6)
    stream = ccgjax.data.class_incremental(blobs(), class_order=range(6))
    first = fit(learner, stream[: stream.boundaries[0]])
    old, new = (s.params["weights"][0] for s in (first, fit(learner, [stream[-1]], first)))
    assert (old != new).any(1).tolist() == [False] * 4 + [True] * 2


def test_l2p_trains_just_the_nearest_prompts_and_draws_their_keys_closer():
    net = ccgjax.nets.adapted("vit", "prompt", size=8, adapter_size=2)
    learner = ccgjax.l2p(net, optax.sgd(1e-4), num_classes=2, pool_size=5, top_k=2, form="batch")
    batch = ccgjax.make_batch(X[[0, 0]], [0, 1])
    query = np.asarray(features(ccgjax.nets.pretrained("vit", size=8))[0])
    state = learner.init(KEY, batch)
    old, new = (s.params["net"] for s in (state, fit(learner, [batch], state)))
    before, after = (p["keys"] @ query / np.linalg.norm(p["keys"], axis=1) for p in (old, new))
    nearest = (before >= np.sort(before)[-2]).tolist()
    assert (after > before).tolist() == nearest
    assert (old["prompts"] != new["prompts"]).any((1, 2)).tolist() == nearest


def l2p_step(labels=(2, 3, 3, 2, 3, 2), **fields):
    """One step of SGD at 1 from seeded weights, so that the change in them is the gradient."""
    net, rng = (
        ccgjax.nets.adapted("vit", "prompt", size=8, adapter_size=2),
        np.random.default_rng(1),
    )
    learner = ccgjax.l2p(net, optax.sgd(1.0), num_classes=4, pool_size=5, top_k=2)
    batch = ccgjax.make_batch(IMAGES[:6], labels, **fields)
    state = learner.init(KEY, batch)
    params = jax.tree.map(lambda a: np.float32(rng.uniform(-1, 1, a.shape)), state.params)
    after, info = learner.update(KEY, state._replace(params=params, seen=jnp.ones(4, bool)), batch)
    return params, info.loss, jax.tree.map(np.subtract, params, after.params)


@pytest.mark.parametrize("fields", [{"allowed": [False, False, True, True]}, {"ends_task": False}])
def test_a_step_of_l2p_is_that_of_its_authors_pytorch_form(fields):
    """The figures are what JH-LEE-KR/l2p-pytorch gives for the same weights and batch."""
    _, loss, grads = l2p_step(**fields)
    rng = np.random.default_rng(2)
    along = [(a * rng.normal(size=a.shape)).sum() for a in jax.tree.leaves(grads)]
    np.testing.assert_allclose(
        [loss, *along], [0.79021, -0.408572, 0.058684, -0.532394, 1.884785], atol=1e-4
    )


def test_l2p_without_tasks_has_all_seen_classes_in_its_loss_and_keeps_its_keys():
    _, _, grads = l2p_step()
    assert grads["bias"].all() and not grads["net"]["keys"].any()


def test_l2p_leaves_the_classes_of_earlier_tasks_and_a_run_chooses_its_form():
    stream = ccgjax.data.class_incremental(STREAM.data, class_order=range(4))
    stream, flags = ccgjax.data.with_boundaries(stream), VIT | {"augment": "none"}
    learner = built("l2p", stream, setting="class-incremental", **flags)
    first = fit(learner, stream[: stream.boundaries[0]])
    old, new = (
        s.params["weights"][0] for s in (first, fit(learner, stream[stream.boundaries[0] :], first))
    )
    assert old.any(1).tolist() == (old == new).all(1).tolist() == [True, True, False, False]
    check_learner(learner, stream, steps=4)
    for setting, form, rate in [
        ("class-incremental", "original", 0.00375),
        ("si-blurry", "si-blurry", 0.005),
    ]:
        problem = Problem.of(stream)._replace(batch_size=32)
        found = complete(resolve({"method": "l2p", "setting": setting, **VIT}), problem)
        assert (found["form"], found["learning_rate"], found["beta2"]) == (form, rate, 0.999)


def exact_moments(batches, matrix):
    x, y, mask = (np.concatenate(a) for a in zip(*(batch[:3] for batch in batches), strict=True))
    return bayes.moments(np.float32(x @ matrix), y, mask, 6)


@pytest.mark.parametrize(("room", "adapts_at"), [(100, 6), (45, 4)])
def test_ranpac_adapts_once_and_then_has_the_moments_of_the_adapted_features(room, adapts_at):
    stream = ccgjax.data.with_boundaries(ccgjax.data.class_incremental(blobs()))
    options = {"first_examples": room, "first_epochs": 2, "random_features": 12}
    learner = ccgjax.ranpac_adapter(LINEAR, optax.sgd(0.1), num_classes=6, **options)
    steps = ccgjax.train(learner, KEY, learner.init(KEY, stream[0]), stream, chunk_size=1)
    *_, last = states = [progress.state for progress in steps]
    matrices = np.array([np.eye(8), *(state.model.params["net"] for state in states)])
    assert np.flatnonzero(np.diff(matrices, axis=0).any((1, 2))).tolist() == [adapts_at]
    head = ccgjax.ranpac(num_classes=6, random_features=12, calibrate=False)
    want = fit(head, [batch._replace(x=batch.x @ matrices[-1]) for batch in stream])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-3), last.head, want)
    assert not last.memory.mask.any()


@pytest.mark.parametrize(("drift", "tolerance"), [("carry", 0.15), ("freeze", 1e-3)])
def test_adaptive_ldas_moments_follow_its_embedding(drift, tolerance):
    stream = ccgjax.data.shuffled(ccgjax.data.with_label_noise(blobs(), 0.3))
    sizes = {"num_classes": 6, "memory_size": 45}
    learner = ccgjax.adaptive_lda(LINEAR, optax.adam(0.03), **sizes, drift=drift)
    early, last = (fit(learner, batches) for batches in (stream[:5], stream))
    want, stale = (exact_moments(stream, matrix) for matrix in (last.settled[0], np.eye(8)))
    assert_equal(last.moments.counts, want.counts)
    for got, exact, old in zip(last.moments[1:], want[1:], stale[1:], strict=True):
        assert np.abs(got - exact).max() < tolerance * np.abs(old - exact).max()
    assert np.array_equal(early.settled[0], last.settled[0]) == (drift == "freeze")


@pytest.mark.parametrize(("drift", "room"), [("carry", 1000), ("freeze", 1000), ("freeze", 45)])
def test_adaptive_lda_predicts_with_what_it_has_learnt_since_it_last_settled(drift, room):
    stream = ccgjax.data.shuffled(ccgjax.data.with_label_noise(blobs(), 0.3))
    sizes = {"num_classes": 6, "memory_size": room}
    learner = ccgjax.adaptive_lda(LINEAR, optax.adam(0.03), **sizes, drift=drift)
    state = fit(learner, stream)
    (settled, _), learnt = state.settled, state.params
    assert np.abs(learnt - settled).max() > 0.01
    want = settled if room == 45 else (settled + learnt) / 2  # once frozen, it stays as it is
    got = ccgjax.predict_features(learner, state, np.eye(8))
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_adaptive_ldas_loss_expects_the_classes_that_fill_a_step():
    learner = ccgjax.adaptive_lda(LINEAR, optax.sgd(0.1), num_classes=2, memory_size=9)
    x = np.zeros((4, 8))
    state = fit(learner, [ccgjax.make_batch(x, [0, 0, 1, 1])])
    state = state._replace(memory=state.memory._replace(mask=state.memory.y < 0))
    _, info = jax.jit(learner.update)(KEY, state, ccgjax.make_batch(x, [0, 0, 0, 1]))
    np.testing.assert_allclose(info.loss, -np.log([4 / 6] * 3 + [2 / 6]).mean(), 1e-5)


def test_adaptive_lda_does_not_drown_a_class_of_two_examples():
    rng = np.random.default_rng(0)
    means, y = rng.normal(0, 0.4, (4, 200)), np.repeat(np.arange(4), [200, 200, 200, 2])
    batches = [ccgjax.make_batch(means[y] + rng.normal(size=(602, 200)), y)]
    rare, recalls = means[3] + rng.normal(size=(200, 200)), []
    for options in ({}, {"head": "distance"}):
        learner = ccgjax.adaptive_lda(
            IDENTITY, optax.sgd(0.1), num_classes=4, memory_size=9, **options
        )
        recalls.append(
            np.mean(ccgjax.predict_log_proba(learner, fit(learner, batches), rare).argmax(1) == 3)
        )
    assert recalls[0] > 0.5 and recalls[1] < 0.1


@pytest.mark.parametrize("head", [bayes.gaussian_head(), bayes.pooled_variance_head()])
def test_adaptive_lda_takes_any_head_of_moments(head):
    stream = ccgjax.data.class_incremental(blobs())
    learner = ccgjax.adaptive_lda(
        LINEAR, optax.adam(0.01), num_classes=6, memory_size=45, head=head
    )
    assert ccgjax.evaluate(learner, fit(learner, stream), stream).accuracy > 0.95


@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_adaptive_ldas_predictor_embeds_its_memory_only_if_the_network_has_moved(rate):
    calls = []

    def apply(w, stats, x, *_):
        jax.debug.callback(lambda: calls.append(len(x)))
        return x @ w, stats

    net, stream = LINEAR._replace(apply=apply), ccgjax.data.shuffled(blobs())
    learner = ccgjax.adaptive_lda(net, optax.sgd(rate), num_classes=6, memory_size=1000)
    state = jax.block_until_ready(fit(learner, stream))
    calls.clear()
    jax.block_until_ready(jax.jit(learner.predictor)(state))
    assert bool(calls) == bool(rate)


def test_aligned_adapters_gaussians_follow_its_embedding_and_keep_the_old_classes():
    stream = ccgjax.data.with_epochs(ccgjax.data.class_incremental(blobs((60,) * 6)), 4)
    stream, data = ccgjax.data.with_boundaries(stream), stream.data.train
    falling = optax.adam(optax.linear_schedule(0.03, 0, 36))  # so the last pass is at rest
    learner = ccgjax.aligned_adapter(
        LINEAR, falling, num_classes=6, drift_ridge=1e-4, distillation=0
    )
    learner = ccgjax.parts.restarted(learner)
    first, state = fit(learner, stream[: stream.boundaries[0]]), fit(learner, stream)
    whole = [ccgjax.make_batch(data.inputs(), data.y)]
    want, stale = (exact_moments(whole, s.model.params["net"]) for s in (state, first))
    assert (
        state.earlier.counts.ravel().tolist() == [60] * 6
        and np.abs(stale.means - want.means).max() > 0.3
    )
    np.testing.assert_allclose(state.earlier.means[:, 0], want.means, atol=0.02)
    np.testing.assert_allclose(state.earlier.scatter.sum(0), want.scatter, atol=0.2)
    assert ccgjax.evaluate(learner, state, stream).accuracy > 0.98


def test_adaptive_lda_clips_its_gradients():
    rng, y = np.random.default_rng(0), np.arange(8) % 2
    batches = [ccgjax.make_batch(rng.normal(size=(8, 8)), y) for _ in range(2)]

    def step_length(**options):
        sizes = {"num_classes": 2, "memory_size": 40, "temperature": 0.1}
        learner = ccgjax.adaptive_lda(LINEAR, optax.sgd(1.0), **sizes, **options)
        return np.linalg.norm(fit(learner, batches).params - np.eye(8))

    assert step_length() == pytest.approx(1, 1e-4) and step_length(max_gradient_norm=0) > 2


def test_adaptive_lda_is_not_sure_after_one_batch_of_noise():
    rng, net = np.random.default_rng(0), ccgjax.nets.MLP((200,))
    learner = ccgjax.adaptive_lda(net, optax.adam(0.001), num_classes=3, memory_size=40)
    state = fit(learner, [ccgjax.make_batch(rng.normal(size=(24, 200)), np.arange(24) % 3)])
    surest = ccgjax.predict_log_proba(learner, state, rng.normal(size=(200, 200))).max(1)
    assert np.exp(surest).mean() < 0.5


def test_adaptive_ldas_defaults_do_not_depend_on_the_number_of_classes():
    flags = {"method": "adaptive-lda", "eval_every": 0}
    x, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 4
    first, second = (ccgjax.data.from_arrays(x[rows], y[rows]) for rows in (y < 2, y >= 2))
    settings = ccgjax.run(first, "first", **flags)["settings"]
    assert (settings["memory"], settings["max_gradient_norm"]) == (2000, 1)
    assert ccgjax.run(second, "second", continue_from="first")["settings"]["memory"] == 2000
