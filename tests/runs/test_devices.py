"""One run on several devices, and in several processes, gives what one device gives."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import linen as nn
from helpers import KEY, NET, NormalisedNet, blobs, fit, learner, outcome, save_blobs

import ccgjax
from ccgjax import InputError, cli
from ccgjax._fast import backend
from ccgjax._fast.devices import summing_over_devices

pytestmark = [
    pytest.mark.usefixtures("workplace"),
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="counts on several CPU devices"),
]
STREAM = ccgjax.data.disjoint(blobs((13,) * 6))


class Dropped(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(8)(nn.Dropout(0.3, deterministic=not train)(x))


def assert_close(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-4), first, second)


def sums_over_devices(model):
    state = jax.jit(model.init)(KEY, STREAM[0])
    return "all-reduce" in jax.jit(model.update).lower(KEY, state, STREAM[0]).compile().as_text()


@pytest.mark.parametrize(
    ("method", "net"), [("deepccg", NET), ("er", Dropped()), ("er", NormalisedNet()), ("ewc", NET)]
)
def test_a_split_network_learns_what_a_whole_one_does_as_on_a_gpu(method, net):
    with backend.tuned(backend.GPU):
        split, whole = learner(method, ccgjax.nets.split_over_devices(net)), learner(method, net)
        assert sums_over_devices(split) and not sums_over_devices(whole)
        assert_close(fit(split, STREAM), fit(whole, STREAM))


def test_cpu_devices_do_not_each_repeat_a_step_with_batch_statistics():
    model = learner("er", ccgjax.nets.split_over_devices(NormalisedNet()))
    state, _ = jax.jit(model.update)(KEY, jax.jit(model.init)(KEY, STREAM[0]), STREAM[0])
    assert {len(array.devices()) for array in jax.tree.leaves(state)} == {1}


def test_each_device_finds_the_moments_of_its_own_rows():
    whole = ccgjax.lda(num_classes=6, random_features=12)
    split = summing_over_devices(whole, jax.devices()[:2])
    assert sums_over_devices(split)
    assert_close(fit(split, STREAM), fit(whole, STREAM))


def test_four_devices_give_the_results_of_one():
    save_blobs()
    flags = "run --data blobs.npz --method deepccg --replay 3 --eval-every 0 --devices"
    environment = {k: v for k, v in os.environ.items() if k != "JAX_NUM_CPU_DEVICES"}
    command = [sys.executable, "-m", "ccgjax", *flags.split(), "4", "--out", "four"]
    subprocess.run(command, env=environment, check=True)
    assert cli.main([*flags.split(), "1", "--out", "one"]) == 0
    assert len(json.loads(Path("four/run.json").read_text())["hardware"]["devices"]) == 4
    assert_close(outcome(Path("four"))[0], outcome(Path("one"))[0])


def processes(*commands):
    """Each has a folder and a cache of its own, as on machines that share no disk."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def start(number, command):
        (home := Path(f"machine-{number}").resolve()).mkdir(exist_ok=True)
        flags = f"--distributed --coordinator {address} --processes 2 --process {number}"
        own = os.environ | {"CCGJAX_CACHE_DIR": str(home / "cache"), "JAX_NUM_CPU_DEVICES": "1"}
        own["JAX_COMPILATION_CACHE_DIR"] = str(home / "compiled")
        with (home / "printed").open("w") as file:
            command = [sys.executable, *command, *flags.split()]
            return subprocess.Popen(command, cwd=home, env=own, stdout=file, stderr=file)

    return [start(*numbered) for numbered in enumerate(commands)]


def printed(number):
    return Path(f"machine-{number}/printed").read_text("utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="JAX has no collectives there")
def test_two_processes_resume_after_a_kill_and_give_the_results_of_one():
    save_blobs()
    flags = f"run --data {Path('blobs.npz').resolve()} --method er --width 8 --epochs 60 --out out"
    command = ["-m", "ccgjax", *flags.split(), "--checkpoint-seconds", "0"]
    first, second = processes(command, command)
    while not Path("machine-0/out/checkpoint-0.npz").exists():
        assert first.poll() is None, printed(0)
        time.sleep(0.01)
    second.kill()
    assert first.wait(200) == 1 and "another process of this run has stopped" in printed(0)
    assert not Path("machine-0/out/results.json").exists() and second.wait()

    assert [each.wait(200) for each in processes(command, command)] == [0, 0], printed(1)
    assert " 0/960" not in printed(1) and "/960" in printed(1)
    # Only the first process would have written one, and then skipped compiling without the other.
    assert not list(Path().glob("machine-*/compiled/*_for_each_run*"))
    assert not Path("machine-1/out").exists() and cli.main(flags.split()) == 0
    assert_close(outcome(Path("machine-0/out"))[0], outcome(Path("out"))[0])

    statuses = [each.wait(200) for each in processes(command, [*command, "--memory", "9"])]
    assert all(statuses) and "process 1 and process 0 differ in their options" in printed(
        0
    ) + printed(1)


SHARING = """
import sys, jax, numpy as np, ccgjax
from ccgjax.data import features
from ccgjax.runs.distributed import in_step

address, number = sys.argv[-5], int(sys.argv[-1])
jax.distributed.initialize(address, 2, number, coordinator_bind_address=address)
sys.path.append(sys.argv[1])
from helpers import blobs

rows = []
features.frozen = lambda *_: (lambda x: rows.append(len(x)) or 2 * x, 7)
with in_step():
    data = ccgjax.data.embedded(blobs((13,) * 5), None)
assert np.array_equal(data.train.inputs(), 2 * blobs((13,) * 5).train.inputs())
assert sum(rows) == 25 + 33 - number, rows
ccgjax.run(data, "out", method="lda", distributed=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="JAX has no collectives there")
def test_each_process_embeds_its_own_share_and_their_moments_are_summed():
    command = ["-c", SHARING, str(Path(__file__).parents[1])]
    assert [each.wait(200) for each in processes(command, command)] == [0, 0], printed(0)
    data = blobs((13,) * 5).map(lambda split: split.whole(2 * split.inputs(), split.y))
    ccgjax.run(data, "out", method="lda")
    assert_close(outcome(Path("machine-0/out"))[0], outcome(Path("out"))[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 9}, "--devices is 9, but JAX has only 3"),
        ({"devices": 0}, "--devices must be"),
        ({"devices": 2, "seeds_at_once": 2}, "only one of"),
        ({"devices": 2, "method": "bof"}, "learns row by row"),
        ({"processes": 2}, "need --distributed"),
        ({"distributed": True, "coordinator": "here"}, "takes HOST:PORT"),
        ({"distributed": True, "processes": 2, "process": 2}, "must be below --processes"),
        ({"distributed": True}, r"call jax\.distributed\.initialize"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        ccgjax.run(blobs(), "out", **{"method": "sgd"} | options)
    assert not Path("out").exists()
