import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, NormalisedNet, assert_equal, blobs, fit, learner
from jax.tree_util import Partial

import ccgjax
from ccgjax import InputError, NonFiniteError, make_batch, train
from ccgjax._fast import backend
from ccgjax.training.plain import train_step_by_step


def summing(traces=None):
    """Adds up its real inputs. Its loss is the batch's first input."""

    def update(key, total, batch):
        if traces is not None:
            traces.append(len(batch.y))
        return total + (batch.x[:, 0] * batch.mask).sum(), ccgjax.Info(batch.x[0, 0])

    predictor = Partial(lambda x, task, allowed: jnp.zeros((len(x), 3)))
    return ccgjax.Learner(lambda key, batch: jnp.zeros(()), update, lambda state: predictor)


def pair(*values):
    return np.array(values, float).reshape(-1, 1), np.zeros(len(values), int)


def test_each_example_of_a_generator_is_used_once():
    traces, sizes = [], [4, 4, 1, 0, 7, 4, 8, 3]
    batches = (pair(*np.arange(size) + 1) for size in sizes)
    chunks = list(train(summing(traces), KEY, jnp.zeros(()), batches))
    assert chunks[-1].step == 8 and sum(c.examples for c in chunks) == sum(sizes)
    assert chunks[-1].state == sum(n * (n + 1) / 2 for n in sizes)
    assert traces == [4, 8]


def test_a_generator_is_read_no_sooner_than_it_is_learnt():
    totals = [0]
    batches = (pair(totals[-1] + 1) for _ in range(4))
    for chunk in train(summing(), KEY, jnp.zeros(()), batches, chunk_size=1):
        totals.append(int(chunk.state))
    assert totals == [0, 1, 3, 7, 15]


def test_reading_a_list_ahead_loses_no_chunk_to_a_later_mistake():
    chunks = train(summing(), KEY, jnp.zeros(()), [pair(1), pair(2), "x"], chunk_size=1)
    assert [next(chunks).state for _ in range(2)] == [1, 3]
    with pytest.raises(InputError, match="batch 3"):
        next(chunks)


def test_tfds_style_mappings():
    batches = [{"image": x, "label": y, "id": b"?"} for x, y in (pair(1, 2), pair(3))]
    assert fit(summing(), batches, jnp.zeros(())) == 6


def test_an_empty_stream_yields_nothing():
    assert list(train(summing(), KEY, jnp.zeros(()), iter([]))) == []


def test_100_examples_make_10_updates():
    model, stream = learner("er", memory_size=1000), ccgjax.data.shuffled(blobs((50, 50)))
    (chunk,) = train(model, KEY, model.init(KEY, stream[0]), stream)
    assert len(chunk.losses) == 10 and chunk.state.memory.mask.sum() == 100


@pytest.mark.parametrize("method", ["deepccg", "er", "sgd"])
def test_5000_batches_compile_once_and_hold_no_more_memory(method):
    model, batch = learner(method), ccgjax.data.shuffled(blobs(), batch_size=2)[0]
    compilations, live = [], []

    def listen(event, seconds, **_):
        compilations.append(event)

    batches = (batch for _ in range(5000))
    for chunk in train(model, KEY, model.init(KEY, batch), batches, stops={1, 77}):
        live.append(sum(a.nbytes for a in jax.live_arrays()))
        if chunk.step == 1:
            jax.monitoring.register_event_duration_secs_listener(listen)
    during = list(compilations)
    jax.jit(lambda: jnp.ones(3))()  # shows that the listener hears
    jax.monitoring.clear_event_listeners()
    assert chunk.step == 5000 and not during and compilations
    assert max(live[2:]) <= live[1]


@pytest.mark.parametrize("method", ["deepccg", "er", "sgd"])
def test_chunks_do_not_change_a_bit(method):
    model, stream = learner(method, NormalisedNet()), ccgjax.data.window(blobs())
    want = fit(model, stream)
    assert_equal(fit(model, stream, chunk_size=1), want)
    assert_equal(fit(model, stream, chunk_seconds=1e-3, stops=stream.boundaries), want)
    resumed = fit(model, iter(stream), fit(model, stream[:7]), start=7)
    assert_equal(resumed, want)


@pytest.mark.parametrize("tuning", ["PLAIN", "TPU", "GPU"])
@pytest.mark.parametrize("kind", [list, lambda stream: stream], ids=["list", "stream"])
def test_the_tuned_loop_gives_what_the_plain_one_does(tuning, kind):
    model, stream = learner("er", NormalisedNet()), ccgjax.data.window(blobs())
    first = model.init(KEY, stream[0])
    states, infos = zip(
        *train_step_by_step(model, KEY, first, stream[2:], first_step=2), strict=True
    )
    with backend.tuned(getattr(backend, tuning)):
        chunks = list(train(model, KEY, first, kind(stream), start=2, stops=stream.boundaries))
    close = functools.partial(np.testing.assert_allclose, atol=1e-5)
    for chunk in chunks:  # each stays readable, though the steps work in place
        jax.tree.map(close, chunk.state, states[chunk.step - 3])
    close(np.concatenate([chunk.losses for chunk in chunks]), [info.loss for info in infos])
    assert len(chunks) > 2 and not first.memory.mask.any()


def test_chunks_end_at_stops_and_their_states_stay_readable():
    start = jnp.zeros(())
    chunks = list(train(summing(), KEY, start, [pair(1)] * 10, stops={3}, chunk_size=4))
    assert [(c.step, c.state) for c in chunks] == [(3, 3), (7, 7), (10, 10)]
    assert start == 0


@pytest.mark.parametrize(
    ("bad", "what", "step"), [((np.inf, 1), "loss", 5), ((1, np.nan), "state", 6)]
)
def test_divergence_stops_before_a_bad_state_is_yielded(bad, what, step):
    batches = [pair(1, 1)] * 4 + [pair(*bad)] + [pair(1, 1)] * 3
    chunks = train(summing(), KEY, jnp.zeros(()), batches, chunk_size=3)
    assert next(chunks).state == 6
    with pytest.raises(NonFiniteError, match=f"the {what} is not finite at step {step}"):
        next(chunks)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (([[1.0]], [3]), "batch 2: label 3 is outside 0 to 2"),
        (([[1.0]], [-1]), "label -1 is outside"),
        (([[1.0]], ["cat"]), "class indices"),
        (([[1.0]], [0.5]), "class indices"),
        (([[1.0]], [0, 1]), "one label a row"),
        (([[1.0, 2.0]], [0]), "rows have x as"),
        ((np.ones((1, 1), np.uint8), [0]), "uint8"),
        (make_batch([[1.0]], [0], task=0), "rows have task as"),
        ({"x": 1}, r"not one with the keys \['x'\]"),
        ({"image": [1.0], "label": 0}, "one example and not a batch"),
    ],
)
def test_bad_batches(second, message):
    with pytest.raises(InputError, match=message):
        fit(summing(), [pair(1), second], jnp.zeros(()))


@pytest.mark.parametrize(
    ("allowed", "message"), [([False, True, True], "not among"), ([True, True], "covers 2 classes")]
)
def test_bad_allowed_classes(allowed, message):
    with pytest.raises(InputError, match=message):
        fit(summing(), [make_batch([[1.0]], [0], allowed=allowed)])


@pytest.mark.parametrize("wrap", [list, iter])
def test_starting_past_the_end(wrap):
    with pytest.raises(InputError, match="has only 2"):
        fit(summing(), wrap([pair(1)] * 2), jnp.zeros(()), start=3)
