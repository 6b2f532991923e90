import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, blobs, fit
from scipy.special import entr
from sklearn.datasets import load_digits

import ccgjax
from ccgjax import InputError, make_batch
from ccgjax._fast import forest as fast_forest
from ccgjax.bayes import bagging, forest, trees
from ccgjax.common.rows import nodes_of, pad_rows
from ccgjax.learners.bof import RECOMMENDED
from ccgjax.parts.race import RacedState
from ccgjax.testing import check_learner

VARIANTS = {
    "plain": {},
    "everything": {"features": 3, "projection": 6, "bagging": True, "covariance": "diagonal"},
    "newton": {"leaves": "newton", "prediction": "path", "forgetting": 0.01},
    "depths": {"depth": (2, 4), "calibrate": True},
    "recommended": RECOMMENDED | {"trees": 4, "depth": (2, 5)},
}
each_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


def small(num_classes=6, **options):
    return ccgjax.bof(num_classes=num_classes, **{"trees": 4, "depth": 4} | options)


def cut(x, y, size=256):
    return [make_batch(x[i : i + size], y[i : i + size]) for i in range(0, len(x), size)]


def shuffled_blobs(count):
    train = blobs((count,) * 6).train
    rows = train.select(np.random.default_rng(0).permutation(6 * count))
    return rows.inputs(), rows.y


def race_in(state):
    return nodes_of(RacedState, state)[0]


def accuracy(model, state, x, y):
    return np.mean(ccgjax.predict_log_proba(model, state, x).argmax(1) == y)


@each_variant
def test_contract(options):
    check_learner(small(**options), ccgjax.data.disjoint(blobs((13,) * 6)))


@each_variant
def test_it_learns_and_the_cut_into_batches_does_not_matter(options):
    model, (x, y) = small(**options), shuffled_blobs(40)
    whole, pieces = (fit(model, cut(x, y, size)) for size in (256, 7))
    assert accuracy(model, whole, x, y) > 0.9
    got, want = (np.exp(ccgjax.predict_log_proba(model, state, x)) for state in (pieces, whole))
    np.testing.assert_allclose(got, want, atol=2e-3)
    np.testing.assert_allclose(*(race_in(s).cumulative_loss for s in (pieces, whole)), rtol=1e-3)
    if options.get("calibrate"):
        np.testing.assert_allclose(pieces.power_losses, whole.power_losses, rtol=1e-2, atol=1e-4)


def test_one_tree_alone_learns_the_digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y, model = x[order], y[order], small(10, trees=1, depth=7, features="all", covariance="full")
    assert accuracy(model, fit(model, cut(x[:1500], y[:1500])), x[1500:], y[1500:]) > 0.88


@pytest.mark.parametrize("columns", [8, 50])  # one at a time, and in blocks
def test_bagging_repeats_each_row_as_often_as_drawn(columns):
    start = forest.prior(KEY, forest.ForestShape(3, 2, columns, 2, None, None, False), 0.1)
    x = np.random.default_rng(0).normal(size=(40, columns)).astype("f")
    rows = trees.Example(x, (x[:, 0] > 0) * 1, np.ones((40, 2), bool), np.arange(40) < 37)
    repeats = bagging.draw_repeats(KEY, jnp.arange(40), 3)
    learn_tree = functools.partial(fast_forest.learn_each, count=64, rule=trees.Rule())
    learn = jax.jit(forest.learn_trees, static_argnums=2)
    bagged, _ = learn(
        start, rows, functools.partial(bagging.learn_bagged, learn_tree, count=37), repeats
    )
    for tree in range(3):
        index = np.repeat(np.arange(37), repeats[tree, :37])
        repeated = pad_rows(jax.tree.map(lambda a, i=index: a[i], rows), 64)
        repeated.known[:] = True
        want, _ = learn(start, repeated, learn_tree)
        np.testing.assert_allclose(bagged.trees.alpha[tree], want.trees.alpha[tree], rtol=1e-2)


def test_bagging_draws_are_poisson():
    draws = np.asarray(bagging.draw_repeats(KEY, jnp.arange(5000), 4))
    np.testing.assert_allclose(
        np.bincount(draws.ravel())[:3] / 2e4, [0.368, 0.368, 0.184], atol=0.01
    )


def test_each_node_reads_distinct_features_and_the_bias():
    features = np.asarray(
        forest.prior(KEY, forest.ForestShape(2, 5, 11, 2, 4, None, True), 0.1).trees.features
    )
    assert (np.diff(np.sort(features, 1), axis=1) > 0).all() and (features[:, -1] == 11).all()
    assert set(features[0, :-1].ravel()) == set(range(11))


def test_model_selection_follows_section_c3():
    model, (x, y) = small(depth=(1, 4)), shuffled_blobs(30)
    state = fit(model, cut(x, y))
    race = state.latest
    assert race.cumulative_loss[1] < race.cumulative_loss[0] and accuracy(model, state, x, y) > 0.9
    shallow = race._replace(mean_probability=race.mean_probability[::-1])
    assert accuracy(model, state._replace(latest=shallow), x, y) < 0.9

    model = small()
    (*chunks,) = ccgjax.train(model, KEY, model.init(KEY, cut(x, y)[0]), cut(x, y, 1))
    given = np.exp(-np.concatenate([chunk.losses for chunk in chunks]))
    firsts = np.sort(np.unique(y, return_index=True)[1])
    given[firsts] = 1 / np.arange(1, 7)  # a class's first row is a guess
    assert race_in(chunks[-1].state).cumulative_loss[0] == pytest.approx(
        -np.log(given.mean()), 1e-3
    )


def test_calibration_lowers_the_log_loss_and_keeps_the_labels():
    x, y = shuffled_blobs(60)
    plain, calibrated = small(), small(calibrate=True)
    state = fit(calibrated, cut(x[:300], y[:300]))
    before = ccgjax.predict_log_proba(plain, state.latest, x[300:])
    after = ccgjax.predict_log_proba(calibrated, state, x[300:])
    np.testing.assert_array_equal(before.argmax(1), after.argmax(1))
    assert -after[range(60), y[300:]].mean() < -0.8 * before[range(60), y[300:]].mean()


def test_uncertainty():
    model, (x, y) = small(trees=8), shuffled_blobs(60)
    state = fit(model, cut(x, y))
    between = (x[y == 0][:50] + x[y == 1][:50]) / 2
    sure, unsure = (ccgjax.bof_uncertainty(state, rows) for rows in (x[:50], between))
    want = entr(np.exp(ccgjax.predict_log_proba(model, state, between))).sum(1)
    np.testing.assert_allclose(unsure.entropy, want, atol=1e-2)
    assert (unsure.disagreement < unsure.entropy).all()
    assert unsure.disagreement.mean() > 3 * sure.disagreement.mean() > 0


def test_awkward_columns_keep_the_accuracy():
    (x, y), model = shuffled_blobs(300), small(trees=8, features="all")
    holes = np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, x)
    opening = np.where(np.arange(1800)[:, None] < 900, 3, x[:, :2])
    for name, table, least in [
        ("scaled", np.hstack([x, x]) * 1e6 + 1e7, 0.98),
        ("duplicated", np.hstack([x, x[:, [0] * 8]]), 0.98),
        ("constant", np.hstack([x, opening, np.ones((1800, 6))]), 0.98),
        ("missing", np.hstack([holes, np.full_like(x, np.nan)]), 0.78),
    ]:
        state = fit(model, cut(table[:1500], y[:1500]))
        assert accuracy(model, state, table[1500:], y[1500:]) > least, name


def test_forgetting_follows_a_drift_sooner():
    x, y = shuffled_blobs(300)
    batches = cut(x, np.where(np.arange(1800) < 1500, y, (y + 1) % 6), 50)

    def loss_since_the_drift(model):
        (chunk,) = ccgjax.train(model, KEY, model.init(KEY, batches[0]), batches)
        return chunk.losses[30:].sum()

    assert loss_since_the_drift(small(forgetting=0.1)) < 0.8 * loss_since_the_drift(small())


def test_classes_that_arrive_later_and_spare_room():
    x, y = shuffled_blobs(40)
    early, late = cut(x[y < 2], y[y < 2]), cut(x, y)
    two, six, nine = (small(n) for n in (2, 6, 9))
    grown = ccgjax.grow(fit(two, early), six.init(KEY, late[0]))
    got = np.exp(ccgjax.predict_log_proba(six, fit(six, late, grown), x))
    want = np.exp(ccgjax.predict_log_proba(nine, fit(nine, late, fit(nine, early)), x))
    np.testing.assert_allclose(got, want[:, :6], atol=2e-3)
    assert np.mean(got.argmax(1) == y) > 0.9 and not want[:, 6:].any()


@pytest.mark.parametrize(
    "options", [{"features": "all", "covariance": "full"}, {"features": 5, "projection": 20}]
)
def test_the_size_is_known_before_training_and_never_grows(options):
    x = np.random.default_rng(0).normal(size=(20_000, 61)).astype("f")
    batches, tiny = cut(x, x[:, 0] > 0), {"trees": 1, "depth": 3} | options
    model = small(2, **tiny)
    size = sum(a.nbytes for a in jax.tree.leaves(fit(model, batches).latest.entrants[0].forest))
    jax.eval_shape(small(2, **tiny, max_bytes=size).init, KEY, batches[0])
    with pytest.raises(InputError, match="over the limit"):
        small(2, **tiny, max_bytes=size - 1).init(KEY, batches[0])


def test_a_forest_too_large_is_refused_before_it_is_allocated():
    wide = make_batch(np.zeros((1, 50_000)), [0])
    with pytest.raises(InputError, match=r"needs [\d,.]+ MB.*fewer trees.*diagonal covariance"):
        ccgjax.bof(num_classes=2, features="all", covariance="full").init(KEY, wide)
    state = jax.eval_shape(ccgjax.bof(num_classes=2).init, KEY, wide)
    assert sum(a.size for a in jax.tree.leaves(state)) < 2e7


def test_every_product_asks_for_full_precision():
    model, batch = (
        small(projection=50, features="all", covariance="full"),
        make_batch(np.ones((32, 60)), [0] * 32),
    )

    def everything(key):
        state = model.update(key, model.init(key, batch), batch)[0]
        return model.predictor(state)(batch.x, None, None)

    program = str(jax.make_jaxpr(everything)(KEY))
    assert (
        program.count("dot_general[") == program.count("Precision.HIGHEST, Precision.HIGHEST") > 5
    )
    assert "f64" not in program


@pytest.mark.parametrize(
    "options",
    [
        {"depth": 0},
        {"depth": ()},
        {"features": "most"},
        {"prior": 0},
        {"forgetting": 1},
        {"leaves": "x"},
    ],
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        small(**options)


def test_a_pruned_forest_follows_a_boundary_that_moves_after_it_was_sure():
    x = np.random.default_rng(0).normal(size=(4096, 2))
    y = x[:, 0] > np.where(np.arange(4096) < 3584, 0, 1)
    model = small(2, cutoff=0.05, prior=1e-4)
    state, between = fit(model, cut(x, y)), x[(x[:, 0] > 0.2) & (x[:, 0] < 0.8)]
    assert accuracy(model, state, between, 0) > 0.95


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_checkpoint_holds_the_papers_arrays_whatever_the_path(covariance, tmp_path):
    options = {"trees": 2, "depth": 2, "features": 3, "cutoff": 0.05, "covariance": covariance}
    batch, path = make_batch(np.ones((1, 5)), [0]), tmp_path / "state.npz"
    fast, plain = (
        jax.jit(ccgjax.forest(num_classes=2, fast=fast, **options).init)(KEY, batch)
        for fast in (True, False)
    )
    for saved, other in [(fast, plain), (plain, fast)]:
        ccgjax.checkpoint.save(path, saved)
        loaded, _ = ccgjax.checkpoint.load(path, jax.tree.map(jnp.zeros_like, other))
        jax.tree.map(np.testing.assert_array_equal, loaded, other)
