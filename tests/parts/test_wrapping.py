"""The forest's wrappers, around other learners."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, blobs, fit, learner
from jax.tree_util import Partial

import ccgjax
from ccgjax import InputError, make_batch
from ccgjax.parts.race import GRACE_ROWS
from ccgjax.testing import check_learner

MEANS = ccgjax.class_means(num_classes=6)
WRAPPED = {
    "scaled": lambda: ccgjax.scaled(MEANS),
    "rehearsed": lambda: ccgjax.rehearsed(learner("sgd"), 12),
    "raced": lambda: ccgjax.raced([MEANS, learner("sgd")]),
}


def recorder(classes=2, guess=0):
    """It keeps the real rows that it is given, and always predicts one class."""

    def init(key, batch):
        return 0, jax.tree.map(lambda a: jnp.zeros((2000, *a.shape[1:]), a.dtype), batch)

    def update(key, state, batch):
        places = jnp.where(batch.mask, state[0] + jnp.cumsum(batch.mask) - 1, 2000)
        kept = jax.tree.map(lambda a, b: a.at[places].set(b), state[1], batch)
        return (state[0] + batch.mask.sum(), kept), ccgjax.Info(1.0, {"rows": batch.mask.sum()})

    def predict(x, task, allowed):
        return jax.nn.log_softmax(jax.nn.one_hot(jnp.full(len(x), guess), classes))

    return ccgjax.Learner(init, update, lambda state: Partial(predict))


def step(model, batch):
    return jax.jit(lambda: model.update(KEY, model.init(KEY, batch), batch))()


def recorded(state):
    return jax.tree.map(lambda a: np.asarray(a)[: int(state[0])], state[1])


@pytest.mark.parametrize("name", WRAPPED)
def test_contract(name):
    check_learner(WRAPPED[name](), ccgjax.data.disjoint(blobs((13,) * 6)), steps=4)


def test_scaled_makes_the_units_irrelevant():
    rows, model = blobs().train, ccgjax.scaled(MEANS)
    rows = rows.select(np.random.default_rng(0).permutation(180))
    x = rows.inputs() * 10.0 ** np.arange(8) + 5
    state = fit(model, [make_batch(x, rows.y)])
    assert np.mean(ccgjax.predict_log_proba(model, state, x).argmax(1) == rows.y) > 0.98


def test_replayed_rows_are_raw_and_marked_and_are_scaled_but_not_counted():
    y = np.repeat([0, 1], [20, 200])
    images = np.broadcast_to(np.arange(220, dtype=np.uint8)[:, None, None, None], (220, 2, 2, 1))
    batch = make_batch(images, y, task=y, allowed=np.eye(2, dtype=bool)[y])
    batch = batch._replace(mask=np.arange(220) != 7)
    state, info = step(ccgjax.rehearsed(recorder(), 10), batch)
    rows = recorded(state.latest)
    numbers, again = rows.x[:, 0, 0, 0], rows.revisit
    assert numbers[~again].tolist() == [n for n in range(220) if n != 7]
    assert again.sum() > 50 and 7 not in numbers and not rows.y[again].any()
    assert (rows.y == y[numbers]).all() and (rows.task == rows.y).all()
    assert (rows.allowed.all(1) == again).all()
    assert info.loss == pytest.approx(1) and 150 < info.metrics["rows"] < 220

    state, _ = step(ccgjax.rehearsed(ccgjax.scaled(recorder(), "standard"), 10), batch)
    np.testing.assert_allclose(state.latest.scaler.mean, numbers[~again].mean(), rtol=1e-5)
    assert (recorded(state.latest.latest).x[again][-50:] < -0.5).all()


@pytest.mark.parametrize("eliminate", [True, False])
def test_raced_follows_the_better_learner_and_judges_no_revisit(eliminate):
    y, revisit = np.tile([1, 0], 700), np.tile([False, True], 700)
    model = ccgjax.raced([recorder(guess=0), recorder(guess=1)], eliminate)
    state, info = step(model, batch := make_batch(np.zeros((1400, 1)), y, revisit=revisit))
    assert state.best == 1 and state.examples == 700
    assert state.cumulative_loss[1] == pytest.approx(np.log1p(np.exp(-1)), abs=0.01)
    assert info.predictions[0].argmax() == 0 and info.predictions[10:].argmax(1).all()
    assert ccgjax.predict_log_proba(model, state, batch.x[:1]).argmax() == 1
    learnt = [int(entrant[0]) for entrant in state.entrants]
    assert learnt == [2 * (2 * GRACE_ROWS + 1) if eliminate else 1400, 1400]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ccgjax.raced(MEANS), "a list"),
        (lambda: ccgjax.raced([MEANS], patience=[1, 2]), "patience"),
        (lambda: ccgjax.raced([recorder(2), recorder(3)]), "same num_classes"),
        (lambda: ccgjax.rehearsed(MEANS, 0), "memory"),
        (lambda: ccgjax.scaled(MEANS, "rank"), "scaling"),
        (lambda: ccgjax.scaled(ccgjax.lda), "a Learner"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        make().init(KEY, make_batch([[0.0]], [0]))
