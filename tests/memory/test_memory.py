from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from helpers import KEY

import ccgjax
from ccgjax import memory
from ccgjax.common.rows import pad_rows
from ccgjax.memory import Search, matching
from ccgjax.memory.matching import match_means


def candidates(seed, count):
    """Correlated, off-centre features of unit variance, as the lasso's step size assumes."""
    rng = np.random.default_rng(seed)
    z = np.maximum(rng.normal(size=(count, 8)) @ rng.normal(size=(8, 30)), 0)
    return (z / np.sqrt(z.var(0).sum())).astype(np.float32)


def test_eq_4_and_eq_5():
    z, beta = candidates(0, 12), np.random.default_rng(1).uniform(size=12)
    gram, kept = matching.centred_gram(z, np.ones(12, bool)), beta > 0.4
    assert matching.mean_error(kept, gram) == pytest.approx(oracle.selection_error(z, kept), 1e-4)
    got = matching.lasso_loss(jnp.asarray(beta), gram, 0.01)
    assert got == pytest.approx(oracle.lasso_loss(beta, z, 0.01), 1e-4)


def test_the_lasso_descends_eq_5():
    z, valid = candidates(0, 12), np.ones(12, bool)
    want = start = np.random.default_rng(1).uniform(size=12)
    for _ in range(5):
        want = np.clip(
            want - 10 * oracle.gradient(lambda b: oracle.lasso_loss(b, z, 1e-3), want), 0, 1
        )
    search = Search(steps=5, rate=10, penalty=1e-3)
    got = matching.lasso(jnp.asarray(start), matching.centred_gram(z, valid), valid, search)
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_swap_is_the_best_one():
    z, valid, kept = candidates(2, 9), np.ones(9, bool), np.arange(9) < 5
    options = [kept ^ np.isin(range(9), [i, j]) for i in range(5) for j in range(5, 9)]
    want = min([kept, *options], key=lambda subset: oracle.selection_error(z, subset))
    assert (want != kept).any()
    np.testing.assert_array_equal(
        matching.best_swap(kept, matching.centred_gram(z, valid), valid), want
    )


@pytest.mark.parametrize("count", [12, 15])
def test_the_default_search_is_near_the_optimum(count):
    def ratio(search):
        valid, ratios = np.arange(20) < count, []
        choose = jax.jit(lambda z: matching.choose(KEY, z, valid, 10, search))
        for z, best in problems:
            kept = np.asarray(choose(np.vstack([z, np.full((20 - count, 30), np.nan)])))
            assert kept.sum() == kept[:count].sum() == 10
            ratios.append(oracle.selection_error(z, kept[:count]) / best)
        return np.mean(ratios)

    problems = [(z := candidates(s, count), oracle.best_selection_error(z, 10)) for s in range(20)]
    assert ratio(Search()) < 1.05 < 2 < ratio(Search(restarts=1, steps=0, swaps=0))


def test_identical_candidates():
    assert matching.choose(KEY, jnp.ones((6, 3)), jnp.ones(6, bool), 4, Search()).sum() == 4


def test_matching_keeps_the_subset_nearest_the_mean():
    old = ccgjax.make_batch([[-1.0], [50.0], [7.0]], [0, 0, 1])
    stored = memory.write(memory.empty(old, 4), old, jnp.array([0, 1, 3]))
    new = pad_rows(ccgjax.make_batch([[9.0], [1.0], [-20.0], [-30.0]], [1, 0, 0, 0]), 5)
    slots = match_means(KEY, stored, stored.x, new, new.x, 2)
    assert slots.tolist() == [2, 1, -1, -1, -1]
    assert memory.write(stored, new, slots).x[:, 0].tolist() == [-1, 1, 9, 7]


def test_the_reservoir_keeps_every_example_equally_often():
    def kept(key):
        stored, count = memory.empty(ccgjax.make_batch([[0]], [0]), 5), 0
        for step, real in enumerate([3, 8, 1, 8]):
            batch = pad_rows(ccgjax.make_batch(np.zeros((real, 1)), count + np.arange(real)), 8)
            slots = memory.reservoir(jax.random.fold_in(key, step), 5, count, batch.mask)
            stored, count = memory.write(stored, batch, slots), count + real
        return stored.y

    labels = np.asarray(jax.jit(jax.vmap(kept))(jax.random.split(KEY, 8000)))
    assert all(len(set(row)) == 5 for row in labels)
    np.testing.assert_allclose(np.bincount(labels.ravel()) / 8000, np.full(20, 0.25), atol=0.02)


def test_sampling_is_uniform_over_filled_slots():
    stored = pad_rows(ccgjax.make_batch(np.zeros((4, 1)), np.arange(4)), 9)
    slots = jax.vmap(lambda key: memory.sample_slots(key, stored, 2))(jax.random.split(KEY, 4000))
    assert (slots[:, 0] != slots[:, 1]).all()
    np.testing.assert_allclose(np.bincount(slots.ravel()) / 4000, np.full(4, 0.5), atol=0.03)
    assert sorted(memory.sample_slots(KEY, stored, 6)[:4].tolist()) == [0, 1, 2, 3]


def test_floats_cannot_enter_a_memory_of_pixels():
    stored = memory.empty(ccgjax.make_batch(np.zeros((1, 2), np.uint8), [0]), 3)
    with pytest.raises(ccgjax.InputError, match=r"uint8\[2\].*float32\[2\]"):
        memory.join(stored, ccgjax.make_batch([[0.5, 1]], [0]))


class Notes(NamedTuple):
    memory: ccgjax.Batch
    examples: jax.Array
    notes: jax.Array


def test_remembering_stores_and_counts_only_first_visits():
    batch = pad_rows(ccgjax.make_batch([[1], [2], [3]], [0, 0, 0], revisit=[False, True, False]), 4)
    state = Notes(memory.empty(batch, 4), jnp.int32(5), jnp.zeros(4))
    state = memory.remember(KEY, state, batch, lambda *_: jnp.arange(4), notes=jnp.arange(5.0, 9))
    assert state.examples == 7 and state.memory.mask.tolist() == [True, False, True, False]
    assert state.memory.x[:, 0].tolist() == [1, 0, 3, 0] and state.notes.tolist() == [5, 0, 7, 0]
