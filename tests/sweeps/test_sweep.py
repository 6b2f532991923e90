"""`ccgjax sweep`, as a user meets it."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import assert_equal, outcome, save_blobs

from ccgjax import cli
from ccgjax._fast import hardware
from ccgjax.sweeps import slurm
from ccgjax.sweeps.grid import read_sweep
from ccgjax.sweeps.plan import write_plan

# A learner that compiles at once. Its options make it better or worse, slow, or broken.
TOY = """
import os
import time

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

import ccgjax


def means(num_classes, jitter=0.0, fault="none", pause=0.0):
    with open("log", "a") as log:
        print(fault, file=log)
    if fault == "raise":
        raise RuntimeError("a fault in the user's code")
    if fault == "kill" and float(jitter) != 0.5:
        os.kill(os.getpid(), 9)

    def note(step):
        with open("steps", "a") as steps:
            print(step, file=steps)
        time.sleep(pause)

    def init(key, batch):
        return jnp.zeros((num_classes, batch.x.shape[1]))

    def update(key, sums, batch):
        jax.debug.callback(note, jax.random.bits(key))
        rows = batch.x + jitter * jax.random.normal(key, batch.x.shape)
        loss = jnp.sqrt(jnp.float32(jitter))
        return sums.at[batch.y].add(rows * batch.mask[:, None]), ccgjax.Info(loss)

    def predict(sums, x, task, allowed):
        return jax.nn.log_softmax(x @ sums.T)

    return ccgjax.Learner(init, update, lambda sums: Partial(predict, sums))
"""
TOP = 'data = "blobs.npz"\nmethod = "toy:means"\neval-every = 0\n'


@pytest.fixture(autouse=True)
def toy_files(workplace, monkeypatch):
    sys.modules.pop("toy", None)  # an earlier test's, from its own folder
    monkeypatch.syspath_prepend(Path.cwd())
    save_blobs()
    Path("toy.py").write_text(TOY)


@pytest.fixture
def sweep(capsys):
    def call(text, flags="", status=0):
        if text is not None:
            Path("grid.toml").write_text(text, "utf-8")
        got = cli.main(f"sweep grid.toml --out out {flags}".split())
        printed = capsys.readouterr()
        assert got == status, printed.err
        return printed.err if status else printed.out

    return call


def in_new_process(flags=""):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, "-m", "ccgjax", *f"sweep grid.toml --out out {flags}".split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def lines(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def finished():
    return {path: path.stat().st_mtime_ns for path in Path("out").rglob("results.json")}


def test_a_dry_run_lists_the_cells_and_writes_nothing(sweep):
    text = """
        setting = ["disjoint", "window"]
        window = 3
        seeds = [4, 5]
        [[grid]]
        method = ["sgd", "er"]
        memory = [20, 30]
        [[grid]]
        method = "bof"
        setting = "shuffled"
        depth = [[3], [4, 5]]
        seeds = 9
        [[grid]]
        method = "sgd"
        seeds = [5, 6]
    """
    listed = sweep(text, "--dry-run").splitlines()
    assert len(listed) == 2 * (3 + 2 * 2) + 2 and not Path("out").exists()
    assert "not run   er on digits, window (window 3, memory 30), seed 5" in listed
    assert "not run   bof on digits, shuffled (depth 4 5), seed 9" in listed
    assert sweep(text, "--dry-run --only method=sgd,bof seed=6,9").count("\n") == 4
    assert "did you mean 'method'" in sweep(text, "--only methd=er", status=2)
    assert "no cell matches" in sweep(text, "--only memory=25", status=2)


def test_a_grid_can_fix_what_the_top_tunes(sweep):
    listed = sweep("tune.replay = [1, 2]\n[[grid]]\n[[grid]]\nreplay = 3", "--dry-run").splitlines()
    assert len(listed) == 4 and listed[-1].endswith("disjoint (replay 3), seed 0")


def test_the_same_file_name_in_another_folder_is_not_the_same_data(sweep):
    Path("other").mkdir()
    Path("other/grid.toml").write_text('data = "blobs.npz"')
    write_plan(read_sweep(Path("other/grid.toml")), Path("out"))
    assert "blobs.npz may be another file" in sweep('data = "blobs.npz"', status=2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows(sweep, encoding):
    Path("grid.toml").write_bytes('# café\r\nmethod = "er"\r\nper_class = 9\r\n'.encode(encoding))
    assert "er on digits, disjoint (per-class 9), seed 0" in sweep(None, "--dry-run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods = ['er']", "did you mean 'method'"),
        ("seed = 1", "did you mean 'seeds'"),
        ("[[grids]]\nmethod = 'er'", "did you mean 'grid'"),
        ("[[grid]]\nmemroy = 10", "did you mean 'memory'"),
        ("method = 'ewc'\ntune.strenght = [1]", "did you mean 'strength'"),
        ("[tuning]\nvalidaton = 0.2", "did you mean 'validation'"),
        ("method = ['er', 'sdg']", "did you mean 'sgd'"),
        ("method = 'sgd'\nmemory = 10", "memory applies to none"),
        ("window = 2", "window applies to none"),
        ("tune.per-class = [1, 2]", "cannot be tuned"),
        ("memory = 5\ntune.memory = [1, 2]", "both fixed and tuned"),
        ("memory = []", "empty list"),
        ("memory = 1.5", "whole number"),
        ("data = [['digits']]", "takes text"),
        ("per-class = 1\nper_class = 2", "given twice"),
        ("[[grid]]\nslurm.time = 1", "belongs at the top"),
        ("seeds = [1, 1]", "must differ"),
        ("name = 3", "name must be"),
        ("format = 2", "upgrade"),
        ("method = er", "line 1"),
        ("# to do", "sets no key"),
        ("data = 'gone.npz'", "start from the sweep's folder"),
    ],
)
def test_mistakes_in_the_file(sweep, text, message):
    error = sweep(text, status=2)
    assert message in error and error.count("\n") == 1 and not Path("out").exists()


def test_failing_cells_stop_no_others_and_finished_ones_are_skipped(sweep):
    text = TOP + 'fault = ["raise", "kill", "none"]'
    errors = sweep(text, status=1)
    assert "RuntimeError: a fault in the user's code" in errors and "killed by signal 9" in errors
    before = finished()
    assert len(before) == 1

    Path("toy.py").write_text(TOY.replace('fault == "raise"', "False"))
    table = sweep(text, "--only fault=raise,none")
    assert "1 failed" in table and table.count("100.00") == 2
    assert len(finished()) == 2 and before.items() <= finished().items()


def test_a_process_that_dies_takes_no_other_row_of_its_family(sweep):
    errors = sweep(TOP + 'fault = "kill"\njitter = [0.5, 0.7]', status=1)
    assert "jitter 0.7, fault kill), seed 0: failed: its process was killed" in errors
    assert len(finished()) == 1


def test_cells_of_edited_code_are_named_and_run_again_on_request(sweep, capsys):
    sweep(TOP)
    Path("toy.py").write_text(TOY + "# edited")
    assert cli.main(["sweep", "grid.toml", "--out", "out"]) == 0
    assert "toy:means has changed since 1 of the cells began" in capsys.readouterr().err
    for _ in range(2):
        sweep(None, "--rerun-stale")
    assert len(list(Path("out").glob("cells/*/seed-0/earlier/*/results.json"))) == 1
    assert len(finished()) == 2


def test_options_are_chosen_before_the_test_set_is_touched(sweep, capsys, tmp_path, monkeypatch):
    text = TOP + "tune.jitter = [30, -1, 0.1]"  # -1 diverges
    assert sweep(text, "--dry-run").splitlines()[-1].startswith("to tune")
    monkeypatch.chdir(tmp_path.parent)  # paths and modules go by the file's folder
    assert cli.main(["sweep", f"{tmp_path.name}/grid.toml", "--out", f"{tmp_path}/out"]) == 0
    monkeypatch.chdir(tmp_path)
    built = lines("log")
    results = [json.loads(path.read_text("utf-8")) for path in finished()]
    assert [r["settings"]["jitter"] for r in results if r["scored_on"] == "test"] == [0.1]

    sweep(text)
    assert lines("log") == built
    assert cli.main(["report", "out"]) == 0 and "jitter 0.1" in capsys.readouterr().out


def test_two_sweeps_never_take_the_same_cell(sweep):
    Path("grid.toml").write_text(TOP + "pause = 0.1\nseeds = [0, 1, 2, 3]")
    other = in_new_process("--workers 2")
    table = sweep(None)
    assert other.communicate()[0] == table and "over 4 seeds" in table and other.returncode == 0
    assert len(lines("steps")) == len(set(lines("steps"))) == 4 * 16


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_broken_off_cell_resumes(sweep):
    Path("grid.toml").write_text(TOP + "pause = 0.4\njitter = 1")
    for sent, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        process, before = in_new_process("--checkpoint-seconds 0"), len(lines("steps"))
        while len(lines("steps")) < before + 3:
            assert process.poll() is None, process.communicate()
            time.sleep(0.01)
        process.send_signal(sent)
        errors = process.communicate()[1]
        assert process.returncode == status and ("command resumes" in errors) == (status == 130)
        assert sweep(None, "--dry-run").startswith("started")
    before = len(lines("steps"))
    sweep(None)
    assert len(lines("steps")) - before < 16

    flags = "--data blobs.npz --method toy:means --eval-every 0 --jitter 1 --out whole"
    assert cli.main(["run", *flags.split()]) == 0
    (path,) = finished()
    assert_equal(outcome(path.parent), outcome(Path("whole")))


def test_cells_train_together(sweep):
    table = sweep('data = "blobs.npz"\nmethod = "er"\nseeds = [0, 1]', "--seeds-at-once 2")
    runs = [json.loads(path.read_text("utf-8"))["runs"] for path in sorted(finished())]
    assert "over 2 seeds" in table and [run["seed"] for (run,) in runs] == [0, 1]
    assert runs[0][0]["seconds"] == runs[1][0]["seconds"]


def test_slurm_mistakes(sweep, monkeypatch):
    assert "did you mean 'partition'" in sweep("slurm.partiton = 'a'", "--slurm", status=2)
    monkeypatch.setenv("PATH", "")
    assert "sbatch is not on the PATH" in sweep("seeds = 0", "--slurm", status=2)


@pytest.mark.parametrize(
    ("text", "want"),
    [(90, 90), ("04:00:00", 240), ("30:01", 31), ("2-1", 2940), ("1-00:30", 1470), ("0-1:2:3", 63)],
)
def test_slurms_forms_of_a_time_limit(text, want):
    assert slurm.minutes(text) == want


@pytest.mark.skipif(sys.platform == "win32", reason="fakes Slurm with shell scripts")
def test_a_site_with_a_small_array_limit_and_a_failing_squeue(sweep, tmp_path, monkeypatch):
    for name, script in {
        "sbatch": 'while read -r line; do echo "$line"; done < "$1" > script; echo Submitted job 7',
        "scontrol": "echo 'MaxArraySize            = 2'",
        "squeue": 'echo "$@" >> asked; echo no controller >&2; exit 1',
        "srun": "",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(slurm.time, "sleep", lambda seconds: None)
    errors = sweep('seeds = [0, 1, 2]\nslurm.time = "04:00:00"', "--slurm", status=1)
    assert "submitted 2 to Slurm" in errors and "keeps failing (no controller)" in errors
    assert "--time=240" in lines("script") and lines("asked").count("--all") == 40
    assert "must be minutes" in sweep('slurm.time = "4h"', "--slurm", status=2)


def test_workers_cannot_share_a_tpu(sweep, monkeypatch):
    monkeypatch.setattr(hardware, "has_tpu", lambda: True)
    assert "--seeds-at-once" in sweep("seeds = [0, 1]", "--workers 2", status=2)
