"""`ccgjax.run` and `ccgjax.report`, with what Python users pass them."""

import datetime
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, save_photos

import ccgjax
from ccgjax import InputError

pytestmark = pytest.mark.usefixtures("workplace")


def test_a_report_pools_seeds_of_the_same_data_only():
    for name, data, seed in [("a", 0, 0), ("b", 0, 1), ("c", 1, 2)]:
        ccgjax.run(blobs(seed=data), name, method="class-means", seeds=np.array([seed]))
    first, other = (blobs(seed=seed).fingerprint() for seed in range(2))
    assert "over 2 seeds" in (same := ccgjax.report("a", "b")) and first not in same
    mixed = ccgjax.report("a", "b", "c")
    assert "(2)" in mixed and "(3)" not in mixed and first in mixed and other in mixed


def test_one_of_our_functions_is_stored_under_its_public_name():
    x = np.uint8(np.arange(60) % 2 * 200)[:, None, None] + np.zeros((28, 28), np.uint8)
    data = ccgjax.data.from_arrays(x, ["dark", "light"] * 30)
    results = ccgjax.run(data, "out", method=ccgjax.class_means)
    assert results["settings"]["method"] == "ccgjax:class_means"
    assert ccgjax.load_run("out").predict(x[:2]).tolist() == ["dark", "light"]


def test_two_files_of_one_name_are_two_methods():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "my-method.py").write_text(f"def build(): raise LookupError('{folder}')")
    for folder in "ab":
        with pytest.raises(LookupError, match=folder):
            ccgjax.run(blobs(), "out", method=f"{folder}/my-method.py:build")


def averaging(net, optimiser, average=0.9): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "other.csv"}, "its own test set"),
        ({"label": "kind"}, "not to a Dataset"),
        ({"method": functools.partial(ccgjax.lda)}, "top level of a module"),
        ({"method": lambda: None}, "top level of a module"),
        ({"method": averaging}, "--average is taken"),
        ({"method": "absent.py:build"}, "cannot import absent.py"),
        ({"average": 1}, "--average must be"),
        ({"steps_per_batch": 0}, "--steps-per-batch must be"),
        ({"method": "er", "memory": 0}, "--memory must be"),
    ],
)
def test_mistakes_leave_no_folder(options, message):
    with pytest.raises(InputError, match=message):
        ccgjax.run(blobs(), "out", **{"method": "deepccg"} | options)
    assert not Path("out").exists()


def test_labels_that_a_folder_cannot_hold():
    days = [datetime.date(2020, 1, day) for day in (1, 2)]
    with pytest.raises(InputError, match="text or numbers, not datetime"):
        ccgjax.run(ccgjax.data.from_arrays(np.eye(10), days * 5), "out")
    assert not Path("out").exists()


def test_the_forests_size_limit_may_rise_when_it_learns_on():
    tiny = {"method": "bof", "trees": 1, "depth": 1}
    ccgjax.run(blobs(), "first", max_bytes=10**6, **tiny)
    later = ccgjax.run(blobs(seed=1), "second", continue_from="first", max_bytes=10**7)
    assert later["settings"]["max_bytes"] == 10**7


def test_library_calls_leave_the_configuration_of_jax_alone():
    save_photos("photos", ["red", "blue"])
    code = """
import os, jax, ccgjax
before = dict(jax.config.values), os.environ.get("XLA_FLAGS")
ccgjax.nets.split_over_cores(ccgjax.nets.MLP())
ccgjax.run("photos", "out", method="lda", seeds=[0, 1], seeds_at_once=2)
ccgjax.load_run("out").predict("photos/red")
now = dict(jax.config.values), os.environ.get("XLA_FLAGS")
assert {k: now[0][k] for k in before[0]} == before[0] and now[1] == before[1]
assert len(jax.devices("cpu")) == 1
"""
    environment = {k: v for k, v in os.environ.items() if k != "JAX_NUM_CPU_DEVICES"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
