"""Streams whose tasks have their own examples and test sets, and several epochs."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import KEY, blobs, fit, learner, save_photos

import ccgjax
from ccgjax import InputError, data

pytestmark = pytest.mark.usefixtures("workplace")


def rows(stream, start=0, stop=None):
    return np.vstack([batch.x[batch.mask] for batch in stream[start:stop]])


def test_each_task_is_scored_on_its_own_test_set():
    x, y = np.float32([[0], [1]] * 10), np.array(["a", "b"] * 10)
    stream = data.from_tasks([(x, y, x, y), (x[:2], y[:2], x[:4], y[1:5]), (x + 5, ["c"] * 20)])
    assert stream.tasks == (("a", "b"), ("a", "b"), ("c",)) and stream.boundaries == (2, 3, 5)
    model = ccgjax.class_means(num_classes=3)
    scores = ccgjax.evaluate(model, fit(model, stream), stream)
    assert scores.accuracies == [1, 0, 1]
    confusion = ccgjax.metrics.confusion_matrix(scores.labels, scores.predictions, 3)
    assert confusion.tolist() == [[10, 2, 0], [2, 10, 0], [0, 0, 4]]
    assert scores.balanced_accuracy == pytest.approx((10 / 12 + 10 / 12 + 1) / 3)
    assert stream.scorable(1) == 2


def test_a_task_permutes_training_and_test_pixels_alike_and_keeps_their_channels():
    images = np.tile(np.arange(48, dtype=np.uint8).reshape(4, 4, 3), (20, 1, 1, 1))
    stream = data.permuted(data.from_arrays(images, [0, 1] * 10), tasks=3, batch_size=16)
    firsts, test = [batch.x[0] for batch in stream], stream.data.test
    assert len({x.tobytes() for x in firsts}) == 3
    for task, x in enumerate(firsts):
        assert sorted(x[..., 0].ravel()) == list(range(0, 48, 3)) and (np.diff(x) == 1).all()
        assert (test.select(test.task == task).inputs() == x).all()


@pytest.mark.parametrize("shape", [(6, 6), (6, 6, 3), (36,)])
def test_rotation(shape):
    x = np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8).repeat(10, 0)
    upright, turned = data.rotated(data.from_arrays(x, [0, 1] * 5), tasks=2)
    np.testing.assert_array_equal(upright.x[0], x[0])
    np.testing.assert_array_equal(turned.x[0].ravel(), np.rot90(x[0].reshape(6, 6, -1)).ravel())
    with pytest.raises(InputError, match="rotation needs images"):
        data.rotated(blobs())


def test_tasks_from_a_column_come_in_the_files_order():
    table = pd.DataFrame(
        {"year": [2021] * 20 + [1999] * 10, "x": np.arange(30.0), "y": ["a", "b"] * 15}
    )
    table.to_csv("t.csv", index=False)
    table[::-1].to_csv("test.csv", index=False)
    held, given = (data.load("t.csv", task_column="year", test=test) for test in (None, "test.csv"))
    assert held.form.shape == (1,) and np.bincount(held.test.task).tolist() == [4, 2]
    assert given.test.task.tolist() == [1] * 10 + [0] * 20
    assert sorted(rows(data.by_task(given), 2).ravel()) == list(range(20, 30))
    table.replace(1999, 2000).to_csv("test.csv", index=False)
    with pytest.raises(InputError, match="'2000' has no training examples"):
        data.load("t.csv", task_column="year", test="test.csv")
    with pytest.raises(InputError, match="names no tasks"):
        data.by_task(blobs())


def test_tasks_from_folders_come_in_order_of_number():
    save_photos("photos/day10", ["red", "green"])
    save_photos("photos/day2", ["red", "blue"], size=(20, 20))
    results = ccgjax.run(Path("photos"), "out", task_folders=True, method="class-means")
    assert results["runs"][0]["tasks"] == [["blue", "red"], ["green", "red"]]
    assert results["settings"]["setting"] == "by-task" and results["accuracy"] == 1


def test_task_sizes():
    assert list(map(len, data.disjoint(blobs(), task_sizes=[4, 1, 1]).tasks)) == [4, 1, 1]
    with pytest.raises(InputError, match="must add up to the 6 classes"):
        data.class_incremental(blobs(), task_sizes=[4, 1])


def test_each_epoch_is_the_task_in_a_new_order():
    once = data.disjoint(blobs((13,) * 4))
    thrice = data.with_epochs(once, 3)
    assert thrice.boundaries == (9, 18) and once.boundaries == (3, 6)
    first, second, third = (rows(thrice, start, start + 3) for start in (9, 12, 15))
    np.testing.assert_array_equal(first, rows(once, 3))
    np.testing.assert_array_equal(np.sort(third, 0), np.sort(first, 0))
    assert (first != second).any() and (second != third).any()
    assert [bool(batch.revisit[0]) for batch in thrice[:9]] == [False] * 3 + [True] * 6
    progress = np.concatenate([batch.progress[batch.mask] for batch in thrice[:9]])
    np.testing.assert_allclose(progress, np.arange(78) / 78, atol=1e-6)


@pytest.mark.parametrize(
    "method",
    [
        "er",
        "agem",
        "derpp",
        "gss",
        "entropy_ss",
        "deepccg",
        "deepccg_plus",
        "deepccg_standard_head",
    ],
)
def test_an_example_is_offered_to_the_memory_once(method):
    stream = data.with_epochs(data.disjoint(blobs((3,) * 6)), 3)
    state = fit(learner(method), stream)
    stored = state.memory.x[state.memory.mask]
    assert len(stored) == len(np.unique(stored, axis=0)) == getattr(state, "examples", 18) == 18


def test_packnet_prunes_halfway_through_all_the_epochs():
    model, stream = learner("packnet"), data.with_epochs(data.disjoint(blobs()), 4)
    chunks = ccgjax.train(
        model, KEY, jax.jit(model.init)(KEY, stream[0]), stream[:24], chunk_size=1
    )
    assert [bool(chunk.state.pruned) for chunk in chunks] == [False] * 12 + [True] * 12
