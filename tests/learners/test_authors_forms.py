"""Each method's loss or selection on a small input, against float64 NumPy from its description."""

import jax
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, blobs, built, fit, learner
from scipy.special import expit, log_softmax, logsumexp, softmax

import ccgjax
from ccgjax import make_batch, parts
from ccgjax.learners.gdumb import balance

RNG = np.random.default_rng(0)
OLD = make_batch(RNG.normal(size=(6, 4)), [0, 1] * 3, progress=np.arange(6) / 6)
NEW = make_batch(RNG.normal(size=(6, 4)), [2, 3] * 3, progress=np.arange(6) / 6)
BOTH = np.float64(np.r_[OLD.x, NEW.x]), np.r_[OLD.y, NEW.y]


def logits(params, x):
    return np.float64(x) @ np.float64(params["weights"][0]).T + np.float64(params["bias"][0])


def unit(a):
    return a / np.linalg.norm(a, axis=-1, keepdims=True)


def cross_entropy(scores, y, classes=range(6)):
    scores = np.where(np.isin(np.arange(6), classes), scores, -np.inf)
    return -log_softmax(scores, 1)[np.arange(len(y)), y].mean()


def kl(target, scores, temperature):
    p, q = log_softmax(target / temperature, 1), log_softmax(scores / temperature, 1)
    return temperature**2 * (np.exp(p) * (p - q)).sum(1).mean()


def after_old(method, **options):
    """All six old examples are stored, so all are replayed beside the new ones."""
    model = learner(method, IDENTITY, **options)
    state = fit(model, [OLD])
    return model, state, float(model.update(KEY, state, NEW)[1].loss)


def test_er_ace_masks_only_the_old_classes_and_only_for_new_examples():
    _, state, loss = after_old("er_ace", unseen_classes="compete")
    w = unit(np.float64(state.model.params["weights"][0]))
    old, new = (10 * unit(np.float64(batch.x)) @ w.T for batch in (OLD, NEW))
    want = cross_entropy(old, OLD.y) + cross_entropy(new, NEW.y, [2, 3, 4, 5])
    assert loss == pytest.approx(want, rel=1e-4)


def centred(params, stats, x, mask, key, train):
    """BatchNorm's essence. Like Flax's, it gives NaN for a batch with no real row."""
    mean = x.mean(0, where=mask[:, None]) if train else stats
    return (x - mean) * params, 0.5 * (stats + mean)


def test_er_ace_normalises_new_and_replayed_examples_apart():
    model = learner("er_ace", ccgjax.Embedding(lambda *_: (np.ones(4), np.zeros(4)), centred))
    state, (a, b) = fit(model, [OLD]), (np.float64(batch.x).mean(0) for batch in (OLD, NEW))
    np.testing.assert_allclose(state.model.stats, a / 2, atol=1e-6)  # the memory was empty
    w, scale = unit(np.float64(state.model.params["weights"][0])), state.model.params["net"]
    old, new = (10 * unit(np.float64(x * scale)) @ w.T for x in (OLD.x - a, NEW.x - b))
    state, info = jax.jit(model.update)(KEY, state, NEW)
    want = cross_entropy(old, OLD.y, range(4)) + cross_entropy(new, NEW.y, [2, 3])
    assert info.loss == pytest.approx(want, rel=1e-4)
    np.testing.assert_allclose(state.model.stats, a / 8 + b / 4 + a / 2, atol=1e-6)


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_er_aces_output_layer_takes_the_authors_steps_in_any_run(optimiser):
    stream = ccgjax.data.class_incremental(blobs())
    ours, theirs = (
        fit(built("er-ace", stream, width=4, optimiser=name), stream[:1]).model.params
        for name in (optimiser, "sgd")
    )
    np.testing.assert_allclose(ours["weights"], theirs["weights"], atol=1e-6)
    assert not np.allclose(*(jax.tree.leaves(p["net"])[1] for p in (ours, theirs)))


def test_derpp_uses_all_logits():
    model, state, loss = after_old("derpp", alpha=3.0)
    then, now = logits(model.init(KEY, OLD).model.params, OLD.x), logits(state.model.params, OLD.x)
    want = cross_entropy(logits(state.model.params, NEW.x), NEW.y)
    want += 3 * np.mean((then - now) ** 2) + 0.5 * cross_entropy(now, OLD.y)
    assert loss == pytest.approx(want, rel=1e-4)


def test_gss_admits_a_batch_only_if_its_gradient_opposes_the_memorys():
    model = learner("gss", IDENTITY, 2, optax.sgd(0.0), memory_size=6, subsets=1)
    state, update, outcomes = fit(model, [OLD]), jax.jit(model.update), set()
    params = state.model.params

    def gradient(batch):
        errors = softmax(logits(params, batch.x), 1) - np.eye(2)[batch.y]
        return (errors.T @ np.c_[batch.x, np.ones(6)]).ravel()

    for step in range(60):
        batch = OLD._replace(x=np.float32(np.random.default_rng(step).normal(size=(6, 4))))
        entered = (update(jax.random.key(step), state, batch)[0].memory.x != OLD.x).any()
        outcomes.add((bool(gradient(batch) @ gradient(OLD) < 0), bool(entered)))
    assert (False, True) not in outcomes and {(True, True), (False, False)} <= outcomes


def test_mir_replays_what_a_step_would_harm_most():
    _, state, loss = after_old("mir", replay_size=2)
    params, seen = jax.tree.map(np.float64, state.model.params), range(4)
    errors = np.pad(softmax(logits(params, NEW.x)[:, :4], 1), [(0, 0), (0, 2)]) - np.eye(6)[NEW.y]
    stepped = {
        "weights": params["weights"] - 0.1 * errors.T @ NEW.x / 6,
        "bias": params["bias"] - 0.1 * errors.mean(0),
    }
    before, after = (
        np.array([cross_entropy(logits(p, OLD.x[[i]]), OLD.y[[i]], seen) for i in range(6)])
        for p in (params, stepped)
    )
    want = before[np.argsort(after - before)[-2:]].mean()
    assert loss == pytest.approx(want + cross_entropy(logits(params, NEW.x), NEW.y, seen), rel=1e-4)


def test_mkd_distils_from_a_teacher_that_lags():
    model, state, loss = after_old("mkd", teacher_rate=0.25)
    first, now = model.init(KEY, OLD).model.params, state.model.params
    teacher = 0.75 * logits(first, BOTH[0]) + 0.25 * (student := logits(now, BOTH[0]))
    want = cross_entropy(student, BOTH[1]) + 5.5 * kl(teacher, student, 4)
    # A GPU's exponential is less exact, and the divergence's factor of 88 magnifies that.
    assert loss == pytest.approx(want, rel=1e-6 if jax.default_backend() == "cpu" else 1e-4)
    want = log_softmax((teacher + student)[:, :2] / 2, 1)
    got = ccgjax.predict_log_proba(model, state, BOTH[0])[:, :2]
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_lwf_keeps_the_old_classes_predictions_from_the_start_of_the_task():
    model, start, _ = after_old("lwf", distillation=50.0, optimiser=optax.sgd(1.0))
    state, later = fit(model, [NEW], start), NEW._replace(progress=NEW.progress + 0.5)
    then, now = (logits(s.model.params, NEW.x) for s in (start, state))
    want = cross_entropy(now, NEW.y, range(4)) + 50 * (gap := kl(then[:, :2], now[:, :2], 2))
    assert gap > 1e-4 and model.update(KEY, state, later)[1].loss == pytest.approx(want, rel=1e-3)


def test_icarl_fits_sigmoids_and_predicts_the_nearest_mean():
    model, state, loss = after_old("icarl")
    p = expit(logits(state.model.params, BOTH[0])[:, :4])
    targets = np.c_[p[:, :2], np.eye(4)[BOTH[1]][:, 2:]]
    want = -(targets * np.log(p) + (1 - targets) * np.log(1 - p)).sum(1).mean()
    assert loss == pytest.approx(want, rel=1e-4)
    means = unit(np.array([unit(np.float64(OLD.x[OLD.y == c])).mean(0) for c in (0, 1)]))
    got = ccgjax.predict_log_proba(model, state, NEW.x)[:, :2]
    np.testing.assert_allclose(got, log_softmax(10 * unit(NEW.x) @ means.T, 1), atol=1e-4)


def test_scrs_loss_is_supervised_contrastive():
    _, state, loss = after_old("scr")
    (first, bias), (second, offset) = jax.tree.map(np.float64, state.params["head"])
    u = np.tile(unit(np.maximum(BOTH[0] @ first + bias, 0) @ second + offset), (2, 1))
    y, terms = np.tile(BOTH[1], 2), []
    for i in range(24):
        scores, same = np.delete(u @ u[i] / 0.07, i), np.delete(y == y[i], i)
        terms.append(logsumexp(scores) - scores[same].mean())
    assert loss == pytest.approx(np.mean(terms), rel=1e-4)


def test_gdumb_keeps_its_memory_balanced():
    stored = ccgjax.memory.empty(OLD, 6)
    for y, want in [([0] * 6, [6]), ([0, 1, 1, 1, 1, 1], [3, 3]), ([2] * 6, [2, 2, 2])]:
        batch = jax.device_put(OLD._replace(y=np.int32(y)))
        stored = ccgjax.memory.write(stored, batch, balance(KEY, stored, batch, 6))
        assert np.bincount(stored.y).tolist() == want and stored.mask.all()


@pytest.mark.parametrize("method", ["mir", "gdumb", "scr", "icarl", "mkd"])
def test_it_remembers_without_task_labels(method):
    stream = ccgjax.data.with_boundaries(ccgjax.data.class_incremental(blobs((200,) * 6)))
    short = {"teacher_rate": 0.1} if method == "mkd" else {}  # the stream has only 120 steps
    model = learner(method, ccgjax.nets.MLP((32, 32)), **short)
    assert ccgjax.evaluate(model, fit(model, stream), stream).accuracy > 0.9


@pytest.mark.parametrize("method", ["lwf", "icarl"])
def test_a_method_that_needs_boundaries_says_so(method):
    with pytest.raises(ccgjax.InputError, match="with_boundaries"):
        fit(learner(method), ccgjax.data.class_incremental(blobs()))


def test_a_strong_view_is_sometimes_grey_and_stays_in_range():
    rows = make_batch(np.tile(np.uint8([200, 40, 90]), (500, 8, 8, 1)), [0] * 500)
    plain, strong = (np.asarray(view.x) for view in parts.views(KEY, rows, None, "strong"))
    np.testing.assert_allclose(plain, rows.x / 127.5 - 1, atol=1e-6)
    grey, same = np.ptp(strong, axis=(1, 2, 3)) < 1e-4, np.abs(strong - plain).max((1, 2, 3)) < 1e-4
    assert grey.mean() == pytest.approx(0.2, abs=0.06) and np.abs(strong).max() < 1.001
    assert same.mean() == pytest.approx(0.2 * 0.8, abs=0.06)
