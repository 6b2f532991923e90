"""More room, in a state and in a continued run."""

import jax
import numpy as np
import optax
import pytest
from helpers import KEY, blobs, fit, learner, save_photos

import ccgjax
from ccgjax import InputError

pytestmark = pytest.mark.usefixtures("workplace")


def counts(stored):
    return np.bincount(stored.y[stored.mask]).tolist()


@pytest.mark.parametrize("method", ["deepccg", "deepccg_standard_head"])
def test_more_slots_for_each_class(method):
    def sized(per_class, classes=2):
        return learner(method, num_classes=classes, memory_per_class=per_class)

    first, more = (ccgjax.data.shuffled(blobs(each)) for each in [(30, 30), (30,)])
    state = fit(sized(10), first)
    grown = jax.jit(ccgjax.grow)(state, sized(20).init(KEY, first[0]))
    np.testing.assert_array_equal(grown.memory.x[grown.memory.mask], state.memory.x)
    assert counts(fit(sized(20), more, grown).memory) == [20, 10]
    with pytest.raises(InputError, match="fewer slots for each class"):
        ccgjax.grow(state, sized(5, classes=6).init(KEY, first[0]))


@pytest.mark.parametrize("method", ["er", "derpp", "agem", "deepccg_plus"])
def test_a_larger_reservoir_fills_its_new_slots_first(method):
    stream, larger = ccgjax.data.shuffled(blobs()), learner(method, memory_size=44)
    state = ccgjax.grow(fit(learner(method), stream), larger.init(KEY, stream[0]))
    assert fit(larger, stream[:2], state).memory.mask.all()


def test_a_continued_reservoir_uses_the_room_of_its_new_classes():
    x, y = blobs((60,) * 6).train.inputs() / 4, np.arange(6).repeat(60)
    first, second = (ccgjax.data.from_arrays(x[s], y[s]) for s in (y < 2, y >= 2))
    ccgjax.run(first, "first", method="deepccg-reservoir", width=8)
    ccgjax.run(second, "second", continue_from="first")
    stored = counts(ccgjax.load_run("second").state.memory)
    assert sum(stored) == 60 and len(stored) == 6 and min(stored) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"learning_rate": -0.01}, "must be positive"), ({"steps_per_batch": 0}, "--steps-per-batch")],
)
def test_a_continued_run_checks_its_options_as_a_fresh_one_does(options, message):
    ccgjax.run(blobs(), "first", method="sgd", width=8)
    with pytest.raises(InputError, match=message):
        ccgjax.run(blobs(), "second", continue_from="first", **options)


def own_embedding(net, num_classes):
    embedding = ccgjax.as_embedding(net)
    doubled = embedding._replace(apply=lambda *a: (2 * embedding.apply(*a)[0], a[1]))
    return ccgjax.sgd(doubled, optax.sgd(0.01), num_classes=num_classes)


def test_as_embedding_takes_the_net_of_a_table_and_of_images():
    save_photos("photos", ["red", "blue"])
    for out, data in enumerate([blobs(), "photos"]):
        assert ccgjax.run(data, str(out), method=own_embedding, width=2)["runs"][0]["steps"] > 1
