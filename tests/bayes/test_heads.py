"""Any head, under DeepCCG and on a stream."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, blobs, fit, learner

import ccgjax
from ccgjax import bayes, parts

STREAM = ccgjax.data.class_incremental(blobs())
X, Y = STREAM.data.train.inputs(), STREAM.data.train.y
HEADS = {
    "gaussian": bayes.gaussian_head(),
    "pooled": bayes.pooled_variance_head(),
    "shared": bayes.shared_covariance_head(),
    "cosine": bayes.cosine_head(0.5),
    "ridge": bayes.ridge_head(0.5),
}
each_head = pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)


@each_head
def test_a_stream_gives_what_all_its_rows_at_once_would(head):
    model = ccgjax.streaming(head, num_classes=7)
    got = ccgjax.predict_log_proba(model, fit(model, STREAM), X)
    want = head.log_predictive(head.posterior(X, Y, np.ones(len(Y), bool), 7), X, None)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-3)
    assert (got.argmax(1) == Y).all()


@pytest.mark.parametrize("name", ["pooled", "ridge"])
def test_deepccg_trains_its_network_through_the_head(name):
    model = learner("deepccg", optimiser=optax.adam(0.01), head=HEADS[name])
    first = jax.jit(model.init)(KEY, STREAM[0])
    state = fit(model, STREAM, first)
    # The loss of a step, as a test's log loss is mostly that of its one or two mistakes.
    update, untrained = jax.jit(model.update), state._replace(params=first.params)
    after, before = (sum(update(KEY, s, b)[1].loss for b in STREAM) for s in (state, untrained))
    assert ccgjax.evaluate(model, state, STREAM).accuracy > 0.9 and after < before


@pytest.mark.parametrize(("name", "shape"), [("gaussian", None), ("pooled", ()), ("ridge", (8, 8))])
def test_a_stream_keeps_only_the_scatter_that_its_head_needs(name, shape):
    state = jax.eval_shape(ccgjax.streaming(HEADS[name], num_classes=6).init, KEY, STREAM[0])
    assert getattr(state.scatter, "shape", None) == shape


def test_two_learners_merge_and_one_forgets():
    model = ccgjax.lda(num_classes=6)
    early, late, both = (fit(model, rows) for rows in (STREAM[:8], STREAM[8:], STREAM))
    merged = early.with_moments(bayes.merge(early.moments, late.moments))
    forgot = both.with_moments(bayes.subtract(both.moments, late.moments))
    for pair in [(merged, both), (forgot, early)]:
        got, want = (ccgjax.predict_log_proba(model, state, X) for state in pair)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)


def test_a_head_that_needs_the_examples_works_under_deepccg_alone():
    def log_predictive(examples, z, allowed):
        """The nearest allowed example's class gets all the probability."""
        stored_z, y, mask = examples
        mask = mask if allowed is None else mask & allowed[:, y]
        nearest = jnp.where(mask, jnp.square(z[:, None] - stored_z).sum(-1), jnp.inf).argmin(1)
        return jnp.log(jax.nn.one_hot(y[nearest], 6) * (1 - 6e-6) + 1e-6)

    head = bayes.Head(lambda z, y, mask, _: (z, y, mask), log_predictive, couples_classes=True)
    model = learner("deepccg", IDENTITY, head=head)
    state, allowed = fit(model, STREAM), np.arange(6) < 2
    assert (ccgjax.predict_log_proba(model, state, X).argmax(1) == Y).all()
    assert ccgjax.predict_log_proba(model, state, X, allowed=allowed).max(1).min() > -1e-3
    with pytest.raises(ccgjax.InputError, match="moments_head"):
        ccgjax.streaming(head, num_classes=6)


def test_a_replaced_predictive_is_the_one_that_predicts():
    def softer(posterior, z, allowed):
        return HEADS["gaussian"].log_predictive(posterior, z / 2, allowed)

    head = HEADS["gaussian"]._replace(log_predictive=softer)
    posterior = head.posterior(X, Y, np.ones(len(Y), bool), 7)
    got = parts.head_predictor(lambda x, task: x, head, posterior)(X, None, None)
    np.testing.assert_allclose(got, softer(posterior, X, None), atol=1e-5)


def test_bad_heads_are_refused():
    for build, message in [
        (lambda: bayes.moments_head(jnp.dot, scatter="dense"), "unknown scatter"),
        (lambda: bayes.moments_head("cosine"), "scores must be a function"),
        (lambda: bayes.shared_covariance_head(target=0), "target must be"),
        (lambda: ccgjax.streaming(bayes.ridge_head, num_classes=2), "not the function ridge_head"),
        (lambda: HEADS["ridge"].fit(bayes.Moments(np.ones(1), np.ones((1, 1)))), "full scatter"),
    ]:
        with pytest.raises(ccgjax.InputError, match=message):
            build()
