"""`ccgjax run` and its run folder, as a user meets them."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from filelock import FileLock
from helpers import FOR_ANY_DATA, assert_equal, outcome, save_blobs

import ccgjax
from ccgjax import checkpoint, cli
from ccgjax.runs import seeds as runner
from ccgjax.settings.registry import METHODS


@pytest.fixture(autouse=True)
def blobs_file(workplace):
    save_blobs()


@pytest.fixture
def run(capsys):
    """Runs a command line. Returns its results, or its last line if it is meant to fail."""

    def call(flags="", status=0):
        got = cli.main(f"run --data blobs.npz --out out --json {flags}".split())
        printed = capsys.readouterr()
        assert got == status, printed.err
        assert not (status and printed.out)
        return printed.err.splitlines()[-1] if status else json.loads(printed.out)

    return call


def in_new_process(flags):
    command = [sys.executable, "-m", "ccgjax", *f"run --data blobs.npz {flags}".split()]
    # If the tests run as a background job, they and their children would ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_with_no_flags_it_learns_the_digits(tmp_path, capsys):
    assert cli.main(["run"]) == 0
    printed, (folder,) = capsys.readouterr(), (tmp_path / "runs").iterdir()
    assert "deepccg on digits" in printed.out and "held out" in printed.out
    assert "100%" in printed.err
    assert json.loads((folder / "results.json").read_text())["accuracy"] > 0.95
    assert (folder / "accuracy.png").read_bytes().startswith(b"\x89PNG")
    record = json.loads((folder / "run.json").read_text())
    assert record["format"] == 2 and record["settings"]["memory"] == 100
    assert record["versions"]["jax"] and record["hardware"]["devices"]


def test_the_json_output(run, tmp_path):
    flags = (
        "--method er --setting disjoint --seeds 3 1 --per-class 27 --class-order émeu cat bee ant"
    )
    results = run(flags)
    first, second = results["runs"]
    assert (first["seed"], first["steps"], first["examples"]) == (3, 12, 108)
    assert first["tasks"] == [["émeu", "cat"], ["bee", "ant"]]
    assert [len(row) for row in first["accuracy_matrix"]] == [1, 2] and first["seconds"] > 0
    assert results["accuracy"] == pytest.approx((first["accuracy"] + second["accuracy"]) / 2)
    assert set(results["allowed_classes"].values()) == {"those of the example's task"}
    assert (
        checkpoint.read_notes(tmp_path / "out/checkpoint-3.npz")["problem"]["classes"][-1] == "émeu"
    )
    assert run(flags) == results  # finished seeds are not run again


@pytest.mark.parametrize("setting", ["window", "class-incremental", "shuffled", "as-given"])
def test_each_setting(run, setting):
    results = run(f"--method er --setting {setting} --validation 0.25")
    assert results["scored_on"] == "validation" and results["accuracy"] > 0.5
    assert (results["forgetting"] is None) == (setting in ("shuffled", "as-given"))
    assert (results["forgetting"] is None) == ("one task" in str(results["notes"]))
    assert (results["allowed_classes"]["testing"] == "all seen so far") == (setting != "window")


def test_grey_images_train_as_they_are(run):
    y = [0, 1, 2] * 20
    images = np.random.default_rng(0).integers(0, 50, (60, 28, 28), np.uint8)
    images[np.arange(60), np.array(y) * 9] = 255
    np.savez("blobs.npz", x=images, y=y)
    results = run("--method sgd --width 2")
    assert results["settings"]["net"] == "resnet18" and results["runs"][0]["examples"] == 48


def test_evaluating_rarely_gives_the_same_state(run, tmp_path):
    run("--method sgd --tasks 4")
    (rarely,) = run("--method sgd --tasks 4 --eval-every 3 --out rare")["runs"]
    assert [len(row) for row in rarely["accuracy_matrix"]] == [3, 4]
    assert_equal(outcome(tmp_path / "rare")[0], outcome(tmp_path / "out")[0])


def test_every_method_stopped_at_step_7_and_resumed_in_a_new_process(run, tmp_path, monkeypatch):
    small = {
        "blend": "--random-features 99",
        "random-lda": "--random-features 99",
        "cosine-lda": "--random-features 99",
        "ranpac": "--random-features 99",
        "aligned-adapter": "--head-steps 50",
        "ranpac-adapter": "--random-features 99 --first-examples 99 --first-epochs 2",
        "bof": "--depth 2 3",
    }
    flags = {
        name: f"--method {name} --setting disjoint --batch-size 10 {small.get(name, '')}"
        for name in FOR_ANY_DATA
    }
    train = runner.train

    def interrupted(*args, stops, **options):
        for progress in train(*args, stops={7, *stops}, **options):
            yield progress
            if progress.step == 7:
                raise KeyboardInterrupt

    for name in FOR_ANY_DATA:
        assert run(f"{flags[name]} --out {name}-whole")["runs"][0]["accuracy_matrix"][-1][-1] > 0.6
        with monkeypatch.context() as patch:
            patch.setattr(runner, "train", interrupted)
            assert "resumes" in run(f"{flags[name]} --out {name}", status=130)
        assert checkpoint.read_notes(tmp_path / name / "checkpoint-0.npz")["record"]["steps"] == 7

    lines = [f"run --data blobs.npz {flags[name]} --out {name}".split() for name in FOR_ANY_DATA]
    code = f"from ccgjax.cli import main; assert not any(map(main, {lines}))"
    resumed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert resumed.returncode == 0 and resumed.stderr.count(" 7/16") >= len(FOR_ANY_DATA)
    for name in FOR_ANY_DATA:
        assert_equal(outcome(tmp_path / name), outcome(tmp_path / f"{name}-whole"))


def test_seeds_at_once_match_seeds_in_turn(run, tmp_path):
    flags = "--method er --seeds 0 1 2"
    apart, together = run(flags), run(f"{flags} --seeds-at-once 3 --out together")
    for seed in range(3):
        assert together["runs"][seed]["accuracy_matrix"] == apart["runs"][seed]["accuracy_matrix"]
        states = (outcome(tmp_path / name, seed)[0] for name in ("out", "together"))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *states)


OWN = """
from __future__ import annotations
import ccgjax

def build(net, optimiser, num_classes, slots: int, replay=3, wide=True, learning_rate=0.2):
    assert not wide and learning_rate == 0.2
    return ccgjax.er(net, optimiser, num_classes=num_classes, memory_size=slots, replay_size=replay)

def vague(thing): ...
def clashing(tasks=2): ...
def empty(): ...
"""


def test_a_users_own_learner(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    results = run("--method mine:build --slots 7 --no-wide --width 16")
    assert results["settings"]["replay"] == 3 and results["accuracy"] > 0.5
    assert outcome(tmp_path / "out")[0]["state/memory/x"].shape == (7, 8)
    for flags, message in [
        ("mine:build", "needs --slots"),
        ("mine.py:build --slots many", "--slots takes a whole number"),
        ("mine:biuld", "did you mean 'build'"),
        ("mien:build", "cannot import mien"),
        ("mine:vague", "needs thing"),
        ("mine:clashing", "--tasks is taken"),
        ("mine:empty", "must return a ccgjax.Learner"),
    ]:
        assert message in run(f"--out other --method {flags}", status=2)


def clashing(
    net, optimiser, num_classes, momentum=2, window="wide", tensorboard=3, learning_rate=0.3
):
    assert (momentum, window, tensorboard, learning_rate) == (5, "tall", 7, 0.3)
    return ccgjax.sgd(net, optimiser, num_classes=num_classes)


def test_a_users_parameter_has_its_own_namespace(run):
    """So no option that a later release adds can take a flag from someone's method."""
    flags = f"--method {__name__}:clashing --momentum 5 --window tall --tensorboard 7"
    assert cli.main(f"run --data blobs.npz --out out {flags}".split()) == 0
    stored = json.loads(Path("out/run.json").read_text())["settings"]
    assert (stored["momentum"], stored["method.momentum"], stored["learning_rate"]) == (
        None,
        5,
        0.3,
    )
    assert len(ccgjax.load_run("out").classes) == 4


@pytest.mark.parametrize("method", METHODS)
def test_the_help_is_short_and_has_the_methods_own_options(method, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    texts = []
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            cli.main(["run", "--method", method, flag])
        texts.append(capsys.readouterr().out)
    assert texts[0].count("\n") <= 70 and ("--trees" in texts[0]) == (
        method in ("bof", "committee")
    )
    assert "--trees" in texts[1] and "--label-noise" in texts[1]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_real_signals(run, tmp_path):
    save_blobs(count=3000)
    flags, path, steps = (
        "--method deepccg --batch-size 2 --checkpoint-seconds 0 --width 16",
        tmp_path / "out/checkpoint-0.npz",
        0,
    )
    run(f"{flags} --out whole")
    for sent, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        process, before = in_new_process(f"{flags} --out out"), steps
        while steps < before + 100:
            assert process.poll() is None, process.communicate()
            steps = checkpoint.read_notes(path)["record"]["steps"] if path.exists() else 0
            time.sleep(0.005)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate()[1] and process.returncode == status
        steps = checkpoint.read_notes(path)["record"]["steps"]
    assert steps < 6000
    run(flags)
    assert_equal(outcome(tmp_path / "out"), outcome(tmp_path / "whole"))


def test_ctrl_c_during_garbage_collection_is_not_lost(run, monkeypatch):
    class Interrupting:
        def __del__(self):
            raise KeyboardInterrupt

    def work(*args, **options):
        Interrupting()
        for _ in range(1000):
            time.sleep(0.01)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr("ccgjax.runs.runner.run", work)
    assert "interrupted" in run(status=130)


def test_divergence_keeps_the_last_good_checkpoint(run, tmp_path):
    assert "not finite at step" in run("--method sgd --learning-rate 1e18", status=1)
    with np.load(tmp_path / "out/checkpoint-0.npz") as archive:
        assert all(np.isfinite(archive[name]).all() for name in archive.files if name != "header")
    assert not (tmp_path / "out/results.json").exists()


def test_a_folder_is_never_taken_over(run, tmp_path):
    run("--method sgd")
    path = tmp_path / "out/checkpoint-0.npz"
    whole = path.read_bytes()
    assert "--width was 128 and is now 9" in run("--method sgd --width 9", status=2)
    assert "--method was sgd and is now er" in run("--method er", status=2)
    with FileLock(tmp_path / "out/.lock"):
        assert "another process" in run("--method sgd", status=2)
    path.write_bytes(whole[:-40])
    assert "checkpoint-0.npz is damaged" in run("--method sgd", status=2)
    save_blobs(seed=1)
    assert "contents of blobs.npz have changed" in run("--method sgd", status=2)
    (tmp_path / "out/run.json").write_text("{")
    assert "run.json is damaged" in run("--method sgd", status=2)
    (tmp_path / "out/run.json").unlink()
    assert "choose another --out" in run("--method sgd", status=2)
    assert path.read_bytes() == whole[:-40]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data digits --memory 5", "must be at least 10"),
        ("--method depccg", "did you mean 'deepccg'"),
        ("--setting windw", "did you mean 'window'"),
        ("--memroy 3", "did you mean '--memory'"),
        ("--memory lots", "--memory takes a whole number"),
        ("--method deepccg --variance big", "a number or exact"),
        ("--method deepccg --learning-rate nan", "takes a number"),
        ("--method deepccg --learning-rate -1", "must be positive"),
        ("--method sgd --memory 5", "--memory does not apply to sgd"),
        ("--window 2", "does not apply to the shuffled setting"),
        ("--width 8", "the default for this data; --method deepccg takes it"),
        ("--method deepccg --net resnet18", "needs images"),
        ("--method lda --precision bfloat16", "this run has none"),
        ("--method ewc", "ewc needs task labels"),
        ("--method packnet --setting shuffled", "packnet needs task labels"),
        ("--seeds-at-once 0", "at least 1"),
        ("--tasks 9", "only 4 classes"),
        ("--seeds 1 1", "must differ"),
        ("--seeds", "expected at least one"),
        ("--data gone.npz", "no file gone.npz"),
        ("--out blobs.npz", "is a file"),
    ],
)
def test_mistakes_exit_with_status_2_and_leave_nothing(run, tmp_path, flags, message):
    assert message in run(flags, status=2)
    assert not (tmp_path / "out").exists()


def test_bad_data_files(run, tmp_path):
    path = tmp_path / "blobs.npz"
    path.write_bytes(path.read_bytes()[:999])
    assert "cannot read blobs.npz" in run(status=2)
    np.savez(path, x_train=np.eye(5), kinds=np.arange(5), ages=np.arange(5))
    assert "needs inputs with their labels" in run(status=2)
    np.savez(path, x=np.where(np.arange(20) == 13, np.nan, 1)[:, None], y=np.arange(20) % 2)
    assert "row 13" in run("--method lda --no-standardise", status=2)
    np.savez(path, x=np.where(np.arange(20) == 13, 1e300, 1)[:, None], y=np.arange(20) % 2)
    assert "row 13" in run(status=2)


@pytest.mark.skipif(sys.platform == "win32" or jax.default_backend() != "cpu", reason="fakes a GPU")
def test_a_run_names_its_device_and_warns_of_a_gpu_that_jax_cannot_use(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-1234")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for platforms, warns in [("", True), ("cpu", False)]:
        monkeypatch.setenv("JAX_PLATFORMS", platforms)
        flags = f"--method class-means --deterministic --out out{platforms}"
        printed, errors = in_new_process(flags).communicate()
        assert "Average accuracy" in printed and "seed 0 on the CPU" in errors
        assert ('pip install ".[cuda]"' in errors) == warns


def test_importing_loads_no_heavy_library():
    heavy = {"tensorflow_datasets", "sklearn", "matplotlib", "tensorflow", "torch"}
    code = f"import sys, ccgjax.cli; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
