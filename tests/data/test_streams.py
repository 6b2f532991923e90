from collections import Counter

import numpy as np
import pytest
from helpers import assert_equal
from hypothesis import given
from hypothesis import strategies as st

from ccgjax import InputError, data


def numbered(counts, labels=None):
    """Each training example's input is its own row number."""
    labels = np.arange(len(counts)) if labels is None else np.array(labels)
    y = np.repeat(labels, counts)
    return data.from_arrays(np.arange(len(y))[:, None], y, np.zeros((len(labels), 1)), labels)


def examples(batches):
    return [int(x) for batch in batches for x in batch.x[batch.mask, 0]]


@pytest.mark.parametrize("seed", range(20))
def test_every_stream_uses_each_example_once(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(8, 30, rng.integers(2, 9))
    source, size, n = numbered(counts), int(rng.integers(1, 12)), int(rng.integers(len(counts))) + 1
    for stream in [
        data.disjoint(source, tasks=n, batch_size=size, seed=seed),
        data.class_incremental(source, tasks=n, batch_size=size, seed=seed),
        data.window(source, length=n, wrap=True, batch_size=size, seed=seed),
        data.shuffled(source, batch_size=size, seed=seed),
        data.as_given(source, batch_size=size),
    ]:
        assert sorted(examples(stream)) == list(range(counts.sum()))
        for step, batch in enumerate(stream):
            task = np.searchsorted(stream.boundaries, step, "right")
            assert len(batch.y) == size and stream.allowed[task, batch.y[batch.mask]].all()
            assert batch.mask.all() or step + 1 in stream.boundaries
            assert batch.y[batch.mask].tolist() == source.train.y[examples([batch])].tolist()
            assert (batch.task is not None) == stream.task_labels


def test_the_seed_alone_fixes_the_stream():
    source = numbered([20] * 6)
    assert_equal(list(data.disjoint(source, seed=1)), list(data.disjoint(source, seed=1)))
    assert data.disjoint(source, seed=1).tasks != data.disjoint(source, seed=2).tasks
    assert examples(data.as_given(source)) == list(range(120))


def test_three_classes_make_two_tasks_only_without_task_labels():
    three = numbered((5, 5, 5))
    assert list(map(len, data.class_incremental(three).tasks)) == [2, 1]
    assert list(map(len, data.disjoint(three).tasks)) == [3]


def test_tasks_are_reported_in_the_users_labels():
    stream = data.disjoint(numbered([5] * 6), tasks=2, class_order=[5, 4, 3, 2, 1, 0])
    assert stream.tasks == ((5, 4, 3), (2, 1, 0))
    assert stream[0].allowed[0].tolist() == [False] * 3 + [True] * 3
    assert stream[1].progress[:5] == pytest.approx(np.arange(10, 15) / 15)


def test_the_papers_task_sizes():
    assert [len(data.disjoint(numbered([1] * n)).tasks) for n in (10, 100)] == [5, 20]
    assert [len(task) for task in data.disjoint(numbered([1] * 7), tasks=3).tasks] == [3, 2, 2]


def test_the_window():
    source = numbered([30] * 5, list("abcde"))
    stream = data.window(source, length=3, class_order="abcde")
    assert ["".join(task) for task in stream.tasks] == ["abc", "bcd", "cde"]
    used = examples(stream)
    assert len(set(used)) == len(used)
    assert np.bincount(source.train.y[used]).tolist() == [10, 20, 30, 20, 10]


def test_validation_comes_out_of_the_training_set():
    source = numbered([50, 20, 1]).validation(0.1, seed=3)
    assert np.bincount(source.test.y).tolist() == [5, 2]
    assert sorted([*source.train.inputs()[:, 0], *source.test.inputs()[:, 0]]) == list(range(71))
    assert np.bincount(source.limit(19).train.y).tolist() == [19, 18, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: data.disjoint(d, tasks=4), "only 3 classes"),
        (lambda d: data.window(d, length=0), "at least 1"),
        (lambda d: data.shuffled(d, batch_size=0), "batch_size"),
        (lambda d: data.disjoint(d, class_order=[0, 1]), "has '2' 0 times"),
        (lambda d: data.disjoint(d, class_order=[0, 1, 7]), "unknown class '7'"),
        (lambda d: d.validation(1.5), "between 0 and 1"),
        (lambda d: d.validation(0.01), "too few examples"),
        (lambda d: data.from_arrays([[1], [2]], [1, "a"]), "one sortable type"),
        (lambda d: data.from_arrays([[1], [2]], [1, np.nan]), "row 1 .* has no label"),
        (lambda d: data.from_arrays([[1], [2]], [1]), "one label for each"),
        (lambda d: data.from_arrays([[1], [2, 3]], [1, 2]), "not an array of numbers"),
        (lambda d: data.from_arrays([[1]], [1], [[1, 2]], [1]), "but test inputs are"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        make(numbered([5] * 3))


def test_multitask_mixes_the_tasks_in_as_many_batches_of_twice_the_size():
    stream = data.window(numbered((20,) * 6))
    mixed = data.multitask(stream, seed=1)

    def rows(batches):
        return Counter(
            (x.tobytes(), y, task, allowed.tobytes())
            for b in batches
            for x, y, task, allowed in zip(b.x, b.y, b.task, b.allowed, strict=True)
        )

    assert len(mixed) == len(stream) and mixed[0].mask.sum() == 20 and len(set(mixed[0].task)) > 2
    assert rows(mixed[:5]) == rows(mixed[5:]) == rows(stream)


@given(
    st.lists(st.integers(1, 30), min_size=2, max_size=8),
    st.integers(1, 12),
    st.floats(0, 5),
    st.integers(0, 99),
)
def test_blurring_keeps_each_example_once(counts, size, blur, seed):
    source = numbered(counts)
    stream = data.class_incremental(source, tasks=2, blur=blur, batch_size=size, seed=seed)
    assert sorted(examples(stream)) == list(range(sum(counts))) and stream[0].task is None


def test_blurred_classes_fade_in_and_out_with_no_short_batch_between():
    stream = data.class_incremental(numbered([503] * 4), tasks=4, blur=0.3, class_order=range(4))
    y = np.concatenate([batch.y[batch.mask] for batch in stream])
    assert all(batch.mask.all() for batch in stream[:-1])
    assert set(y[:50]) == {0} and 0.3 < y[453:553].mean() < 0.7 and set(y[-50:]) == {3}


def test_a_long_tail():
    thinned = data.long_tailed(numbered([80] * 4), 8, seed=3)
    assert sorted(np.bincount(thinned.train.y)) == [10, 20, 40, 80] and len(thinned.test.y) == 4


def test_label_noise_changes_exactly_its_share():
    clean = numbered([50] * 4)
    noisy = data.with_label_noise(clean, 0.2)
    assert (noisy.train.y != clean.train.y).sum() == 40 and noisy.test is clean.test


def test_outliers_are_their_share_of_the_stream():
    clean, other = numbered([40, 40]), data.from_arrays(np.full((50, 1), -1), [0, 1] * 25)
    mixed = examples(data.as_given(data.with_outliers(clean, 0.2, source=other)))
    assert [x for x in mixed if x >= 0] == list(range(80)) and mixed.count(-1) == 20
    with pytest.raises(InputError, match="80 outliers are needed"):
        data.with_outliers(clean, 0.5, source=other)

    ramps = data.from_arrays(np.tile(np.arange(30), (50, 1)), [0, 1] * 25)
    x = data.with_outliers(ramps, 0.2).train.inputs()
    assert (x != np.arange(30)).any(1).sum() == 10 and (np.sort(x) == np.arange(30)).all()


@pytest.mark.parametrize("kind", ["disjoint", "class_incremental", "window", "shuffled"])
def test_classes_without_training_examples_are_in_no_task(kind):
    x, y = np.zeros((80, 2)), np.arange(8).repeat(10)
    evens = data.from_arrays(x[y % 2 == 0], y[y % 2 == 0], x, y)
    with pytest.warns(UserWarning, match="1, 3, 5, 7 have no training examples"):
        stream = getattr(data, kind)(data.with_label_noise(evens, 0.3))
    taught = {int(label) for batch in stream for label in batch.y[batch.mask]}
    assert set().union(*stream.tasks) == taught == {0, 2, 4, 6}
