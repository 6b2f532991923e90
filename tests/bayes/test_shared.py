"""The Gaussians with one covariance: as DeepCCG's head, and streamed on fixed features."""

import jax
import numpy as np
import pytest
from helpers import IDENTITY, KEY, fit, learner
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

import ccgjax
from ccgjax.bayes import shared_covariance_head

RNG = np.random.default_rng(0)
Y = RNG.permutation(np.repeat([0, 1, 2], [30, 20, 10]))
Z = np.float32((RNG.normal(size=(60, 4)) + np.eye(4)[Y]) @ RNG.normal(size=(4, 4)))
ALL = np.ones(60, bool)


def covariance(z, y, shrinkage, target=None):
    pooled = sum(np.cov(np.float64(z[y == c]).T) * ((y == c).sum() - 1) for c in range(3))
    pooled /= len(y) - 3
    return (1 - shrinkage) * pooled + shrinkage * (target or pooled.diagonal().mean()) * np.eye(4)


def log_probs(z, y, spread):
    z = np.float64(z)
    densities = [multivariate_normal(z[y == c].mean(0), spread).logpdf(z) for c in range(3)]
    return log_softmax(np.transpose(densities), 1)


def test_the_heads_predictive():
    head, mask = shared_covariance_head(0.3), np.arange(60) < 50
    p = head.posterior(np.where(mask[:, None], Z, np.nan), Y, mask, 4)
    got = head.log_predictive(p, Z[:50], None)
    want = log_probs(Z[:50], Y[:50], covariance(Z[:50], Y[:50], 0.3, 1))
    np.testing.assert_allclose(got[:, :3], want, atol=2e-3)
    assert np.isneginf(got[:, 3]).all()


def test_the_heads_kl_holds_the_covariance_fixed():
    head, part = shared_covariance_head(0.3), np.arange(60) < 35
    got = head.kl(head.posterior(Z, Y, ALL, 3), head.posterior(Z, Y, part, 3))
    inverse = np.linalg.inv(covariance(Z, Y, 0.3, 1))
    for c in range(3):
        whole, some = Z[c == Y], Z[(c == Y) & part]
        gap, ratio = whole.mean(0) - some.mean(0), len(some) / len(whole)
        want = 0.5 * (4 * (ratio - 1 - np.log(ratio)) + len(some) * gap @ inverse @ gap)
        assert got[c] == pytest.approx(want, rel=1e-3)


def test_each_head_selects_by_its_own_kl():
    z, y = Z[:9] * np.float32([30, 1, 1, 1]), np.zeros(9, int)
    heads = ccgjax.bayes.gaussian_head(), shared_covariance_head(0.05)
    models = (learner("deepccg", IDENTITY, num_classes=1, head=head) for head in heads)
    kept = [np.isin(z[:, 0], fit(m, [ccgjax.make_batch(z, y)]).memory.x[:, 0]) for m in models]
    for head, (own, other) in zip(heads, [kept, kept[::-1]], strict=True):
        whole, own, other = (head.posterior(z, y, rows, 1) for rows in (ALL[:9], own, other))
        assert head.kl(whole, own) < head.kl(whole, other)


@pytest.mark.parametrize(("method", "shrinkage"), [("lda", 0.01), ("class_means", 1)])
def test_streaming_equals_the_offline_fit_in_any_order(method, shrinkage):
    model = getattr(ccgjax, method)(
        num_classes=3, **{"shrinkage": shrinkage} if shrinkage < 1 else {}
    )
    z = Z + 100  # far from zero, to show cancelling
    data, want = ccgjax.data.from_arrays(z, Y, z, Y), log_probs(z, Y, covariance(z, Y, shrinkage))
    for stream in [
        ccgjax.data.shuffled(data, batch_size=7),
        ccgjax.data.class_incremental(data, tasks=3, batch_size=1),
    ]:
        got = ccgjax.predict_log_proba(model, fit(model, stream), z)
        np.testing.assert_allclose(np.exp(got), np.exp(want), atol=1e-3)


def test_random_features_separate_what_a_plane_cannot():
    x = np.random.default_rng(0).normal(size=(1000, 2))
    stream = ccgjax.data.shuffled(ccgjax.data.from_arrays(x, x.prod(1) > 0), batch_size=100)
    plain, random = (ccgjax.lda(num_classes=2, random_features=n) for n in (None, 50))
    assert ccgjax.evaluate(plain, fit(plain, stream), stream).accuracy < 0.7
    assert ccgjax.evaluate(random, fit(random, stream), stream).accuracy > 0.9


def test_ranpacs_scores_are_those_of_offline_ridge_regression():
    model = ccgjax.ranpac(num_classes=4, random_features=30, shrinkage=0.2, calibrate=False)
    data = ccgjax.data.from_arrays(Z, Y, Z, Y)
    state = fit(model, ccgjax.data.class_incremental(data, tasks=3, batch_size=7))
    h = np.maximum(np.float64(Z) @ np.float64(state.projection), 0)
    ridge = 0.2 / 0.8 * sum(h[c == Y].var(0).mean() * (c == Y).sum() for c in range(3))
    scores = h @ np.linalg.solve(h.T @ h + ridge * np.eye(30), h.T @ np.eye(3)[Y])
    got = ccgjax.predict_log_proba(model, state, Z)
    np.testing.assert_allclose(got[:, :3], log_softmax(3 * np.arcsinh(10 * scores), 1), atol=5e-3)
    assert np.isneginf(got[:, 3]).all()


def test_the_cosine_heads_scores():
    head, z = ccgjax.bayes.cosine_head(0.3), Z + 100
    got = head.log_predictive(head.posterior(z, Y, ALL, 4), z, None)
    means, counts = np.array([np.float64(z[c == Y]).mean(0) for c in range(3)]), np.bincount(Y)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance(z, Y, 0.3))).T
    rows, means = ((a - means.mean(0)) @ whitening for a in (z, means))
    lengths = np.linalg.norm(means, axis=1)
    usual = np.average(lengths**2 - 4 / counts, weights=counts)
    want = log_softmax(rows @ means.T / lengths * np.sqrt(usual + 2 / counts), 1)
    np.testing.assert_allclose(got[:, :3], want, atol=2e-3)
    assert np.isneginf(got[:, 3]).all()


def accuracies_by_distance_and_cosine(counts):
    rng, classes = np.random.default_rng(0), np.arange(len(counts))
    means, y = 0.4 * rng.normal(size=(len(counts), 200)), np.repeat(classes, counts)
    labels = np.repeat(classes, 100)
    train, test = (means[each] + rng.normal(size=(len(each), 200)) for each in (y, labels))
    accuracies = []
    for model in ccgjax.lda, ccgjax.cosine_lda:
        model = model(num_classes=len(counts), random_features=None, calibrate=False)
        found = ccgjax.predict_log_proba(model, fit(model, [ccgjax.make_batch(train, y)]), test)
        accuracies.append((found.argmax(1) == labels).mean())
    return accuracies


def test_cosines_find_the_rare_classes_that_distances_drown():
    by_distance, by_cosine = accuracies_by_distance_and_cosine([200] * 5 + [2] * 5)
    assert by_cosine > by_distance + 0.2


def test_between_two_classes_cosines_decide_as_distances_do():
    by_distance, by_cosine = accuracies_by_distance_and_cosine([1000, 2])
    assert by_cosine == by_distance


@pytest.mark.parametrize("labels", [[1], [1, 1], [0, 2], [0, 0, 2]])
def test_cosine_lda_starts_from_one_example(labels):
    model, x = ccgjax.cosine_lda(num_classes=3, random_features=50), Z[: len(labels)]
    found = ccgjax.predict_log_proba(model, fit(model, [ccgjax.make_batch(x, labels)]), x)
    assert found.argmax(1).tolist() == labels
    np.testing.assert_allclose(np.exp(found).sum(1), 1, rtol=1e-5)


def test_every_product_asks_for_full_precision():
    model, batch = ccgjax.lda(num_classes=3, random_features=5), ccgjax.make_batch(Z, Y)
    head = shared_covariance_head()

    def everything(z):
        state, _ = model.update(KEY, model.init(KEY, batch), batch._replace(x=z))
        p = head.posterior(z, Y, ALL, 3)
        return model.predictor(state)(z, None, None), head.log_predictive(p, z, None)

    program = str(jax.make_jaxpr(everything)(Z))
    assert program.count("precision=(Precision.HIGHEST") == program.count("dot_general") > 5
