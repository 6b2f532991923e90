import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import blobs, fit, learner
from jax.tree_util import Partial

import ccgjax
from ccgjax.metrics import average_accuracy, backward_transfer, forgetting


@pytest.mark.parametrize(
    ("matrix", "want"),
    [
        ([[0.6], [0.8, 0.9], [0.5, 0.7, 0.9]], (0.7, 0.25, -0.15)),
        ([[0.8, 0.9], [0.5, 0.7, 0.9]], (0.7, 0.25, -0.2)),
        ([[None], [None, 0.9], [None, 0.7, 0.9]], (0.8, 0.2, -0.2)),
        ([[0.5, 0.7]], (0.6, None, None)),
    ],
)
def test_metrics(matrix, want):
    got = average_accuracy(matrix), forgetting(matrix), backward_transfer(matrix)
    assert got == pytest.approx(want)


@pytest.mark.parametrize("setting", ["disjoint", "window", "class_incremental"])
@pytest.mark.parametrize("tasks", [2, None])
def test_evaluation_equals_scoring_each_task_alone(setting, tasks):
    stream = getattr(ccgjax.data, setting)(blobs((7,) * 6))
    barely = optax.sgd(1e-3)  # so that there are mistakes to count
    model = learner("er", optimiser=barely, num_tasks=5 if setting == "window" else None)
    state, test, want = fit(model, stream), stream.data.test, []
    for task, allowed in enumerate(stream.allowed[:tasks]):
        given = {"task": task, "allowed": allowed} if stream.task_labels else {}
        own = test.select(allowed[test.y])
        want.append(
            np.mean(
                ccgjax.predict_log_proba(model, state, own.inputs(), **given).argmax(1) == own.y
            )
        )
    assert 0 < np.mean(want) < 1
    assert ccgjax.evaluate(model, state, stream, tasks=tasks).accuracies == pytest.approx(want)


def test_log_loss_and_calibration_error():
    # Sure at 90% and right 60% of the time; sure at 60% and right 80% of the time.
    p, y = np.repeat([[0.9, 0.1], [0.4, 0.6]], 5, 0), [0, 0, 0, 1, 1, 1, 1, 1, 1, 0]
    stream = ccgjax.data.shuffled(ccgjax.data.from_arrays(p, y, p, y))
    model = ccgjax.Learner(None, None, lambda state: Partial(lambda x, *_: jnp.log(x)))
    scores = ccgjax.evaluate(model, (), stream)
    assert scores.log_loss == pytest.approx(-np.log(p[range(10), y]).mean())
    assert scores.calibration_error == pytest.approx(0.25) and scores.accuracy == 0.7


def test_an_example_in_several_tasks_is_embedded_once():
    embedded = []

    def predict(x, task, allowed):
        jax.debug.callback(lambda x: embedded.append(int(x.any(1).sum())), x)
        return jax.nn.log_softmax(jnp.where(allowed, x[:, :6], -jnp.inf))

    model = ccgjax.Learner(None, None, lambda state: Partial(predict))
    assert ccgjax.evaluate(model, (), ccgjax.data.window(blobs(), length=3)).accuracies == [1.0] * 4
    jax.effects_barrier()
    assert sum(embedded) == 60


def test_classes_without_test_examples():
    data = ccgjax.data.from_arrays(np.eye(8), list("aabbccdd"), np.eye(8)[:1], ["a"])
    with pytest.warns(UserWarning, match="classes 'b', 'c', 'd' have no test examples"):
        stream = ccgjax.data.disjoint(data, class_order="abcd")
    model = learner("sgd", num_classes=4)
    first, second = ccgjax.evaluate(model, fit(model, stream), stream).accuracies
    assert first in (0, 1) and second is None
