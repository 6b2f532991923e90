"""The heads with a few examples a class, on features that are many and correlated."""

import numpy as np
import pytest
from helpers import fit
from sklearn.covariance import oas

import ccgjax
from ccgjax.bayes import moments
from ccgjax.bayes.shared import oracle_shrinkage

CLASSES, FEATURES = 10, 200
LDA = ccgjax.lda(num_classes=CLASSES, calibrate=True)


def scored(learner, per_class, stream=ccgjax.data.shuffled):
    """The accuracy and the mean probability of its answers, over five draws."""
    found = []
    for seed in range(5):
        rng, y = np.random.default_rng(seed), np.arange(CLASSES * (per_class + 100)) % CLASSES
        shared = rng.normal(size=(len(y), 5)) @ rng.normal(0, 0.4, (5, FEATURES))
        x = rng.normal(0, 0.25, (CLASSES, FEATURES))[y] + rng.normal(size=shared.shape) + shared
        count = CLASSES * per_class
        data = ccgjax.data.from_arrays(x[:count], y[:count], x[count:], y[count:])
        state = fit(learner, stream(data, batch_size=256, seed=seed))
        p = np.exp(ccgjax.predict_log_proba(learner, state, x[count:]))
        found.append((np.mean(p.argmax(1) == y[count:]), p.max(1).mean()))
    return np.mean(found, 0)


def test_the_shrinkage_is_scikit_learns():
    x = np.float32((rng := np.random.default_rng(0)).normal(size=(40, 12)) @ rng.random((12, 30)))
    found = oracle_shrinkage(moments(x, np.zeros(40, int), np.ones(40, bool), 1))
    assert found == pytest.approx(oas(x)[1], rel=0.04)


def test_lda_is_ahead_of_class_means_and_of_a_small_fixed_shrinkage():
    fixed, means = (
        ccgjax.lda(num_classes=CLASSES, shrinkage=0.01),
        ccgjax.class_means(num_classes=CLASSES),
    )
    assert scored(LDA, 20)[0] > max(scored(means, 20)[0], scored(fixed, 20)[0]) + 0.05


@pytest.mark.parametrize("stream", [ccgjax.data.shuffled, ccgjax.data.class_incremental])
@pytest.mark.parametrize("per_class", [1, 2, 5, 10, 20])
def test_it_is_calibrated_from_five_examples_and_modest_with_fewer(per_class, stream):
    accuracy, probability = scored(LDA, per_class, stream)
    assert abs(probability - accuracy) < 0.1 if per_class >= 5 else probability < 0.4


def test_blends_ridge_has_an_opinion_with_one_example_of_each_class():
    x = np.random.default_rng(0).normal(size=(20, 64))
    learner = ccgjax.blend(
        num_classes=20, unit_length=True, heads="ranpac", random_features=99, sample=8
    )
    state = fit(learner, [ccgjax.make_batch(x, np.arange(20))])
    assert np.exp(ccgjax.predict_log_proba(learner, state, x)).diagonal().min() > 0.9
