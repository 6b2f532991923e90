"""A stranger's machine: too little memory, a GPU, and whichever fonts it has."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import blobs

import ccgjax
from ccgjax import InputError, cli
from ccgjax._fast import backend, hardware
from ccgjax.reports.collect import collect
from ccgjax.reports.layout import arrange
from ccgjax.reports.plots import plot_confusions
from ccgjax.runs import fonts, seeds
from ccgjax.settings import sizes

pytestmark = pytest.mark.usefixtures("workplace")


def test_running_out_of_device_memory_gives_one_line_with_what_shrinks_the_run(monkeypatch, capsys):
    def train(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory\nBufferAssignment OOM")

    monkeypatch.setattr(seeds, "train", train)
    assert cli.main(["run", "--method", "er"]) == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith("ccgjax: error: the device ran out of memory")
    assert all(flag in line for flag in ("--memory than 100", "--batch-size", "--precision"))


@pytest.mark.skipif(sys.platform != "linux", reason="sets a limit that only Linux keeps")
def test_a_forest_of_30000_classes_is_refused_under_a_limit_on_data():
    x, y = np.random.default_rng(0).normal(size=(60_000, 4)), np.arange(60_000) // 2
    np.savez("many.npz", x_train=x, y_train=y, x_test=x[::2], y_test=y[::2])
    line = f"ulimit -d {4 * 2**20} && {sys.executable} -m ccgjax run --data many.npz --method bof"
    ran = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=200)
    assert ran.returncode == 2 and "less depth" in ran.stderr, ran.stderr


def test_the_advice_is_only_what_shrinks_the_state(monkeypatch):
    monkeypatch.setattr(sizes, "memory_bytes", lambda: 16 * 2**30)
    wide = ccgjax.data.from_arrays(np.eye(20, 90_000), np.arange(20) % 2)
    with pytest.raises(InputError, match=r"fewer inputs than 90,000.*class-means") as refusal:
        ccgjax.run(wide, "out", method="lda")
    assert "--batch-size" not in str(refusal.value) and "classes" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "platform"), [({}, "cpu"), ({"accelerator": True}, "gpu"), ({"cutoff": 0}, "gpu")]
)
def test_on_a_gpu_machine_only_a_pruned_forest_uses_the_cpu(options, platform, monkeypatch, capsys):
    platforms, devices = [], jax.local_devices()
    if jax.default_backend() != "gpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(jax, "local_devices", lambda backend=None: devices)
        monkeypatch.setattr(hardware, "nvidia_gpus", list)
    flags = {"method": "bof", "trees": 1, "depth": 1, **options}
    ccgjax.run(blobs(), "out", callback=lambda _: platforms.append(backend.platform()), **flags)
    assert set(platforms) == {platform}
    assert ("so it runs on the CPU" in capsys.readouterr().err) == (platform == "cpu")


def test_estimators_let_processes_share_a_gpu(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    code = """
import ccgjax.estimators, os
from jax._src.xla_bridge import backends_are_initialized
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false" and not backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def watching(num_classes, boundaries):
    inner = ccgjax.class_means(num_classes=num_classes)

    def update(key, state, batch):
        state, info = inner.update(key, state, batch)
        return state, ccgjax.Info(info.loss, {"=1+1": batch.progress[0]})

    return inner._replace(update=update)


def test_a_users_method_can_ask_for_boundaries_and_its_metrics_name_stays_text():
    ccgjax.run(blobs(), "out", method=watching, setting="class-incremental", batch_size=20)
    steps = pd.read_csv("out/steps-0.csv")
    np.testing.assert_allclose(steps["'=1+1"], [0, 1 / 3, 2 / 3] * 3, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_labels_in_any_script_give_plots_that_can_be_read():
    data = blobs((20, 20), labels=["猫", "狗"])
    np.savez("动物.npz", x=data.train.inputs(), y=np.array(data.classes)[data.train.y])
    ccgjax.run("动物.npz", "out", method="class-means")
    ccgjax.report("out")
    layout = arrange(collect([Path("out")]))
    ticks = plot_confusions(layout, layout.columns[0]).axes[0].get_yticklabels()
    want = list(data.classes) if fonts.can_draw("猫狗") else ["1", "2"]
    assert [tick.get_text() for tick in ticks] == want
    assert fonts.escaped("é\U000f0000") == "é\\U000f0000"
