"""Streams that stay on the device, under a GPU's tuning on whatever device there is."""

import functools

import jax
import numpy as np
import pytest
from helpers import KEY, assert_equal, blobs, learner

import ccgjax
from ccgjax import data
from ccgjax._fast import backend, chunks, hardware, resident

assert_close = functools.partial(np.testing.assert_allclose, atol=1e-4)
BLOBS = blobs((31, 17, 40, 23, 30, 29))
STREAMS = {
    "disjoint": lambda seed: data.disjoint(BLOBS, seed=seed),
    "window": lambda seed: data.window(BLOBS, seed=seed),
    "class-incremental": lambda seed: data.class_incremental(BLOBS, seed=seed),
    "blurred": lambda seed: data.class_incremental(BLOBS, blur=0.5, seed=seed),
    "si-blurry": lambda seed: data.si_blurry(BLOBS, tasks=2, batch_size=10, seed=seed),
    "shuffled": lambda seed: data.shuffled(BLOBS, seed=seed),
    "permuted": lambda seed: data.permuted(BLOBS, tasks=2, batch_size=10, seed=seed),
    "multitask": lambda seed: data.multitask(data.window(BLOBS, seed=seed), seed=seed),
    "epochs": lambda seed: data.with_epochs(data.disjoint(BLOBS, seed=seed), 3, seed=seed),
    "boundaries": lambda seed: data.with_boundaries(data.class_incremental(BLOBS, seed=seed)),
    "validation": lambda seed: data.disjoint(BLOBS, seed=seed).validation(0.2, seed=seed),
    "continued": lambda seed: data.disjoint(BLOBS, seed=seed).after([4, 2], tasks=3),
    "repeats": lambda seed: data.shuffled(BLOBS, seed=seed).with_repeats(
        np.arange(170) // 2, np.array([3])
    ),
}


@pytest.fixture(autouse=True)
def as_on_a_gpu():
    with backend.tuned(backend.GPU):
        yield


@pytest.fixture
def uploads(monkeypatch):
    """The streams that have gone to the device."""
    found, upload = [], resident.uploaded
    monkeypatch.setattr(resident, "uploaded", lambda *a: found.extend(r := upload(*a)) or r)
    return found


@pytest.mark.parametrize("name", STREAMS)
def test_the_device_gathers_the_streams_own_batches(name, monkeypatch):
    monkeypatch.setattr(resident, "_BYTES_AT_ONCE", 2000)
    streams, starts = [STREAMS[name](seed) for seed in range(2)], [0, 5]
    for stream, start, own in zip(streams, starts, resident.uploaded(streams, starts), strict=True):
        got, want = resident.gathered(own, start, len(stream) - start), ccgjax.stack(stream[start:])
        jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), got, want)


def test_seeds_share_one_copy_of_the_data():
    first, second = resident.uploaded([STREAMS["window"](seed) for seed in range(2)], [0, 0])
    assert first.inputs is second.inputs


@functools.cache
def model(method):
    return learner(method)


@pytest.mark.parametrize(("method", "name"), [("deepccg", "window"), *(("er", s) for s in STREAMS)])
def test_runs_together_give_what_each_gives_alone_from_the_host(method, name, uploads):
    streams, keys = [STREAMS[name](seed) for seed in range(2)], jax.random.split(KEY)
    states = [jax.jit(model(method).init)(key, streams[0][0]) for key in keys]
    places = {"starts": [0, 3], "stops": [stream.boundaries for stream in streams]}
    found = list(
        ccgjax.train_together(
            model(method), keys, states, streams, **places, devices=jax.devices()[:1]
        )
    )
    assert len(uploads) == 2
    for run, start in enumerate(places["starts"]):
        got = [chunk[run] for chunk in found if run in chunk]
        with backend.tuned(backend.PLAIN):
            alone = model(method), keys[run], states[run], streams[run]
            want = list(ccgjax.train(*alone, start=start, stops=places["stops"][run]))
        assert len(uploads) == 2
        assert [(p.step, p.examples) for p in got] == [(p.step, p.examples) for p in want]
        jax.tree.map(assert_close, *([(p.state, p.losses) for p in each] for each in (got, want)))


def test_a_chunk_sends_the_device_only_step_numbers_and_waits_once(monkeypatch):
    stream = data.with_epochs(data.shuffled(BLOBS), 30)
    state = jax.jit(model("er").init)(KEY, stream[0])
    training = ccgjax.train(model("er"), KEY, state, stream)
    assert next(training).step == 250

    sent, waits = [], []
    for name in ("launch", "launch_in_place"):
        monkeypatch.setattr(chunks, name, noting(getattr(chunks, name), sent))
    monkeypatch.setattr(resident, "gathered", noting(resident.gathered, sent))
    monkeypatch.setattr(jax, "device_put", noting(jax.device_put, sent))
    monkeypatch.setattr(jax, "device_get", noting(jax.device_get, waits))
    assert next(training).step == 500
    leaves = jax.tree.leaves(sent)
    assert {type(a) for a in leaves if not (isinstance(a, jax.Array) or callable(a))} == {int}
    assert len(waits) == 1 and len(sent) == 1 + 1 + 1 + 250 // 10 + 1


def noting(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


def test_the_loop_is_the_longest_that_wastes_few_turns():
    tasks = [*range(250, 5001, 250)]
    assert chunks.loop_for([tasks], 250) == (50, False)
    assert chunks.loop_for([tasks, [7, *tasks]], 250) == chunks.loop_for([[7]], 250) == (10, True)
    assert chunks.loop_for([range(3, 5001, 3)], 250) == chunks.loop_for([tasks], 4) == (1, False)


@pytest.mark.parametrize("start", [0, 50, 7])
def test_loops_that_never_idle_give_what_the_host_does(start):
    stream = data.with_epochs(data.shuffled(blobs((20,) * 5)), 15)
    state = jax.jit(model("er").init)(KEY, stream[0])
    got, want = (
        list(ccgjax.train(model("er"), KEY, state, batches, start=start, stops=[100]))[-1]
        for batches in (stream, list(stream))
    )
    assert got.step == want.step == 150
    jax.tree.map(assert_close, got.state, want.state)


def test_a_stream_with_nothing_left_gives_no_chunk():
    stream = data.shuffled(BLOBS)
    state, empty = model("er").init(KEY, stream[0]), stream.replaced(_examples=[np.zeros(0, int)])
    assert not list(ccgjax.train(model("er"), KEY, state, stream, start=len(stream)))
    assert not list(ccgjax.train(model("er"), KEY, state, empty))


def test_data_that_does_not_fit_comes_from_the_host(uploads, monkeypatch):
    stream = STREAMS["disjoint"](0)
    state = jax.jit(model("er").init)(KEY, stream[0])
    (*_, want) = ccgjax.train(model("er"), KEY, state, stream)
    monkeypatch.setattr(hardware, "memory_bytes", lambda: 4 * BLOBS.train.inputs().nbytes)
    (*_, got) = ccgjax.train(model("er"), KEY, state, stream)
    assert len(uploads) == 1
    jax.tree.map(assert_close, got.state, want.state)
    assert_equal(got.state.memory, want.state.memory)


def test_a_label_without_room_is_still_named():
    small, stream = learner("er", num_classes=4), data.as_given(BLOBS)
    with pytest.raises(ccgjax.InputError, match="batch 12: label 4 is outside"):
        list(ccgjax.train(small, KEY, small.init(KEY, stream[0]), stream))
