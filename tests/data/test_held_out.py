"""The rows that we choose to test on say how a model will do on new ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import ccgjax
from ccgjax.data import from_arrays
from ccgjax.data.copies import repeat_by_chance, row_hashes
from ccgjax.data.held_out import held_out, seeded_hold_out
from ccgjax.data.split import Split


def memorised(data):
    """The score of a model that knows its training rows by heart."""
    model = KNeighborsClassifier(1).fit(data.train.inputs(), data.train.y)
    return model.score(data.test.inputs(), data.test.y)


def copied(rng, originals, copies, columns, noise):
    """Rows with random labels, and the original of each."""
    source = np.repeat(np.arange(originals), copies)
    x = rng.normal(size=(originals, columns))[source]
    return x + noise * rng.normal(size=x.shape), rng.permutation(originals)[source] % 2, source


def leaked(data, source):
    return np.isin(source[data.test.rows], source[data.train.rows]).mean()


@settings(max_examples=30)
@given(
    st.integers(0, 999),
    st.sampled_from([2, 5, 12]),
    st.sampled_from([4, 10, 60]),
    st.sampled_from([0, 0.001, 0.02]),
    st.sampled_from(["adjacent", "shuffled", "in rounds", "by class"]),
)
def test_random_labels_score_chance_however_they_are_copied_or_ordered(
    seed, copies, columns, noise, order
):
    x, y, source = copied(rng := np.random.default_rng(seed), 500, copies, columns, noise)
    place = np.arange(len(y))
    key = {"adjacent": place, "shuffled": rng.random(len(y)), "in rounds": place % copies}
    rows = np.argsort(key.get(order, y), stable=True)
    data = from_arrays(x[rows] * 10.0 ** rng.integers(-3, 4, columns), y[rows])
    assert leaked(data, source[rows]) < 0.02 and abs(memorised(data) - 0.5) < 0.17
    assert 0.17 < len(data.test.y) / len(y) < 0.23


@pytest.mark.parametrize("columns", [1, 2, 8])
def test_two_hundred_rows_five_times_over(columns):
    x, y, source = copied(rng := np.random.default_rng(0), 200, 5, columns, 0)
    data = from_arrays(x[rows := rng.permutation(1000)], y[rows])
    assert leaked(data, source[rows]) == 0 and "1,000 rows have copies" in data.notes[-1]


@pytest.mark.parametrize(("noise", "shuffled"), [(0.1, False), (0.1, True), (0.5, False)])
def test_a_patients_visits_stay_together(noise, shuffled):
    x, y, patient = copied(rng := np.random.default_rng(0), 40, 25, 8, noise)
    rows = rng.permutation(1000) if shuffled else np.arange(1000)
    assert leaked(from_arrays(x[rows], y[rows]), patient[rows]) == 0


def test_near_copies_of_images_stay_together():
    rng, source = np.random.default_rng(0), np.tile(np.arange(100), 3)
    images = rng.integers(5, 250, (100, 8, 8, 3))[source] + rng.integers(-4, 5, (300, 8, 8, 3))
    assert leaked(from_arrays(np.uint8(images), source % 2), source) == 0


def test_where_neighbours_are_alike_the_later_fifth_of_each_class_is_held_out():
    rng, y = np.random.default_rng(0), np.arange(600) // 10 % 3
    data = from_arrays(np.cumsum(rng.normal(size=(600, 5)), 0), y)
    assert "neighbouring rows are alike" in data.notes[-1] and abs(len(data.test.y) - 120) < 10
    for c in range(3):
        assert data.train.rows[data.train.y == c].max() < data.test.rows[data.test.y == c].min()


@pytest.mark.parametrize(("direction", "wanted"), [(1, range(80, 100)), (-1, range(20))])
def test_a_column_of_times_says_which_rows_are_later(direction, wanted):
    x = np.random.default_rng(0).normal(size=(100, 9)).astype("f")
    held, _ = held_out(Split.whole(x, np.arange(100) % 2), direction)
    assert np.flatnonzero(held).tolist() == list(wanted)


@pytest.mark.parametrize("by", ["nothing", "class", "a column"])
def test_independent_rows_get_a_seeded_fifth_even_if_they_are_sorted(by):
    x, y = (rng := np.random.default_rng(0)).normal(size=(500, 6)), rng.integers(0, 3, 500)
    rows = np.argsort({"class": y, "a column": x[:, 0]}.get(by, np.zeros(500)), stable=True)
    data, whole = from_arrays(x[rows], y[rows]), Split.whole(x, y[rows])
    assert np.isin(data.test.rows, seeded_hold_out(whole, 0.2, 0)[1].rows).mean() > 0.95


def test_equal_rows_of_a_table_with_few_values_are_no_copies():
    x = np.random.default_rng(0).integers(0, 2, (600, 5))
    data = from_arrays(x, x.sum(1) % 2)  # no pattern can be told from the others
    assert len(data.test.y) == 120 and memorised(data) == 1


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_one_category_are_no_near_copies(seed):
    rng = np.random.default_rng(seed)
    categories = [np.eye(4)[rng.integers(0, 4, 300)] for _ in range(3)]
    data = from_arrays(np.hstack([rng.normal(size=(300, 1)), *categories]), np.arange(300) % 2)
    assert "copies" not in data.notes[-1]


def test_tight_clusters_are_what_a_class_looks_like():
    corner = (rng := np.random.default_rng(0)).integers(0, 2, (400, 2))
    data = from_arrays(corner + rng.normal(0, 0.01, (400, 2)), corner.sum(1) % 2)
    assert len(data.test.y) > 70 and memorised(data) == 1


@pytest.mark.parametrize("labels", ["a", "ab", "aab", "abcabc"])
def test_too_few_rows_are_all_for_training(labels):
    data = from_arrays(np.arange(len(labels))[:, None], list(labels))
    assert (len(data.train.y), len(data.test.y)) == (len(labels), 0)


def test_the_digits_keep_their_split():
    whole = Split.whole(*load_digits(return_X_y=True))
    assert (
        ccgjax.data.load("digits").test.rows.tolist()
        == seeded_hold_out(whole, 0.2, 0)[1].rows.tolist()
    )


def test_a_hash_is_of_the_values_and_outlasts_new_categories():
    def hashes(rows):
        return row_hashes(Split.whole(np.float32(rows), np.zeros(len(rows)))).tolist()

    first, *others = hashes([[0, np.nan, 2], [-0.0, -np.nan, 2], [2, np.nan, 0], [0, 0, 2]])
    assert [first == other for other in others] == [True, False, False]
    assert hashes([[0, np.nan, 2, 0, 0]]) == [first]


@pytest.mark.parametrize(
    ("columns", "categories", "by_chance"), [(2, 2, True), (2, 9, True), (9, 9, False)]
)
def test_a_columns_one_hot_inputs_count_as_one_in_what_repeats_by_chance(
    columns, categories, by_chance
):
    codes = np.random.default_rng(0).integers(categories, size=(200, columns))
    x = np.eye(categories, dtype=np.float32)[codes].reshape(200, -1)
    assert repeat_by_chance(Split.whole(x, np.zeros(200))) == by_chance
