import jax
import numpy as np
import pytest
from helpers import KEY, fit

import ccgjax
from ccgjax.bayes.scaling import from_bits
from ccgjax.parts import quiet_classes
from ccgjax.parts.quiet_classes import REPLAYS


def rehearsed(y, size=12, per_class=12, revisit=False):
    """Each row's one input is its number. Returns the store, and each visit's input and label."""
    batch = ccgjax.make_batch(np.arange(len(y))[:, None], np.int32(y), revisit=revisit)
    store, visits, _ = jax.jit(quiet_classes.rehearse, static_argnums=3)(
        KEY, quiet_classes.empty(size, per_class, 4, 1), batch, 0
    )
    return store, np.int32(visits.x[: visits.length, 0]), np.asarray(visits.y[: visits.length])


def test_a_shuffled_stream_replays_next_to_nothing():
    _, rows, _ = rehearsed(np.random.default_rng(0).integers(0, 4, 1000))
    assert len(rows) < 1010 and rows[-500:].tolist() == list(range(500, 1000))


def test_the_first_rows_of_a_class_do_not_wait_for_rehearsal():
    _, _, labels = rehearsed(np.r_[np.arange(900) % 3, [3] * 100])
    assert np.bincount(labels[900:]).min() > 60


def test_quiet_classes_are_replayed_under_their_own_labels():
    y = np.repeat(np.arange(4), 250)
    store, rows, labels = rehearsed(y)
    np.testing.assert_array_equal(labels, y[rows])
    assert set(labels[-100:]) == {0, 1, 2, 3} and np.mean(labels[-100:] == 3) == 1 / (1 + REPLAYS)
    assert store.held.tolist() == [3, 3, 3, 3]
    stored = np.int32(from_bits(store.rows)[store.slots[:, :3], 0])
    assert (y[stored] == np.arange(4)[:, None]).all() and len(np.unique(stored)) == 12


def test_a_class_keeps_an_even_sample_and_no_revisited_row():
    store = rehearsed(np.zeros(1000), 200, 100)[0]
    assert store.held[0] == 100 and 400 < from_bits(store.rows)[:100].mean() < 600
    assert not rehearsed(np.zeros(1000), 200, 100, revisit=True)[0].held.any()


def test_the_forest_keeps_its_classes_however_the_rows_are_cut():
    data = ccgjax.data.load("digits")

    def accuracy(memory, size):
        learner = ccgjax.bof(num_classes=10, trees=4, depth=6, cutoff=0.05, memory=memory)
        stream = ccgjax.data.class_incremental(data, batch_size=size)
        return ccgjax.evaluate(learner, fit(learner, stream), stream).accuracy

    kept = accuracy("auto", 256)
    assert kept > 0.94 and accuracy(0, 256) < 0.88
    assert accuracy("auto", 31) == pytest.approx(kept, abs=0.02)
