"""Seeds that share an accelerator, under a GPU's tuning on one device of whatever kind."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import blobs, outcome, save_blobs

import ccgjax
from ccgjax import checkpoint
from ccgjax._fast import backend, hardware
from ccgjax.runs import placement
from ccgjax.runs.machine import Execution
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import complete, resolve

pytestmark = pytest.mark.usefixtures("workplace", "one_gpu")
IMAGES = np.zeros((100, 32, 32, 3), np.uint8), np.arange(100)
CIFAR = Problem.of(ccgjax.data.disjoint(ccgjax.data.from_arrays(*IMAGES, *IMAGES)))


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(backend, "devices", lambda: jax.local_devices()[:1])
    monkeypatch.setattr(backend, "on_cpu", lambda: False)
    with backend.tuned(backend.GPU):
        yield


def assert_same(first, second, seeds):
    for seed in seeds:
        (got, scores), (want, own) = (outcome(Path(each), seed) for each in (first, second))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-4), got, want)
        assert [scores[k] for k in ("accuracy", "steps")] == [own[k] for k in ("accuracy", "steps")]


@pytest.mark.parametrize(
    ("flags", "runs", "gigabytes", "at_once"),
    [
        ({"method": "er"}, 16, 60, [16]),
        ({"method": "er"}, 20, 60, [10]),
        ({"method": "deepccg"}, 3, 60, [3]),
        ({"method": "deepccg"}, 16, 11, [1, 2]),
        ({"method": "deepccg-plus", "preset": "large"}, 3, 60, [1]),
        ({"method": "ewc"}, 3, 60, [1]),
    ],
)
def test_how_many_go_together(flags, runs, gigabytes, at_once, monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda: gigabytes * 10**9)
    settings = complete(resolve({"data": "cifar100", **flags}), CIFAR)
    assert placement.plan(settings, CIFAR, Execution(), runs, False)[0] in at_once


@pytest.mark.parametrize(
    "setting",
    ["disjoint", "window", "class-incremental", "si-blurry", "shuffled", "permuted", "prequential"],
)
def test_seeds_train_together_by_default_and_give_what_each_gives_alone(setting, capsys):
    flags = {"method": "er", "setting": setting, "width": 8, "batch_size": 10, "seeds": [0, 1, 2]}
    ccgjax.run(data := blobs((31, 17, 40, 23, 30, 29)), "together", **flags)
    assert "seeds 0 1 2 on" in capsys.readouterr().err
    with backend.tuned(backend.PLAIN):
        ccgjax.run(data, "alone", **flags, seeds_at_once=1)
    assert_same("together", "alone", flags["seeds"])


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_evaluation_compiles_on_another_thread_and_only_there(seeds):
    threads = []

    def note(event, _, fun_name="", **__):
        if event.endswith("backend_compile_duration") and "outcomes" in fun_name:
            threads.append(threading.current_thread())

    def after_the_other_thread(_):
        while not threads and time.monotonic() < deadline:
            time.sleep(0.05)

    jax.monitoring.register_event_duration_secs_listener(note)
    flags, deadline = {"method": "er", "width": 4 + len(seeds)}, time.monotonic() + 60
    ccgjax.run(blobs(), "out", **flags, seeds=seeds, callback=after_the_other_thread)
    jax.monitoring.clear_event_listeners()
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


KILLED = """
import os, signal, ccgjax
from ccgjax._fast import backend

def kill(values):
    if values["step"] > 100:
        os.kill(os.getpid(), signal.SIGKILL)

with backend.tuned(backend.GPU):
    ccgjax.run("blobs.npz", "killed", callback=kill, checkpoint_seconds=0, **{})
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
def test_they_resume_after_a_kill():
    save_blobs()
    flags = {"method": "er", "width": 8, "epochs": 9, "seeds": [0, 1], "seeds_at_once": 2}
    assert subprocess.run([sys.executable, "-c", KILLED.format(flags)]).returncode == -9
    assert 0 < checkpoint.read_notes(Path("killed/checkpoint-1.npz"))["record"]["steps"] <= 100
    for out in ("killed", "whole"):
        ccgjax.run("blobs.npz", out, **flags)
    assert_same("killed", "whole", flags["seeds"])


@pytest.mark.parametrize(
    ("flags", "autotune"),
    [
        ({}, True),
        ({"precision": "bfloat16"}, False),
        ({"precision": "bfloat16", "width": 64}, True),
    ],
)
def test_only_banded_products_in_bfloat16_skip_autotuning(flags, autotune):
    settings = complete(resolve({"data": "cifar100", **flags}), CIFAR)
    assert placement.tuning_for(settings, CIFAR, Execution()).autotune == autotune
