"""The step at a task's end, restarting at each task, and what a run reports of tasks."""

import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import IDENTITY, KEY, assert_equal, blobs, built, fit, outcome, save_blobs, save_photos

import ccgjax
from ccgjax import InputError, parts
from ccgjax.data import class_incremental, with_boundaries, with_epochs
from ccgjax.settings.experiment import Experiment
from ccgjax.sweeps.grid import read_sweep
from ccgjax.testing import check_learner

pytestmark = pytest.mark.usefixtures("workplace")
DATA = blobs((7, 8, 12, 13, 4, 6))
STREAM = with_boundaries(with_epochs(class_incremental(DATA, class_order=range(6)), 2))
SGD = ccgjax.sgd(IDENTITY, optax.sgd(0.1), num_classes=6)


def zeroed(key, weights):
    return weights._replace(params=jax.tree.map(jnp.zeros_like, weights.params))


def test_the_marks_of_a_stream_on_the_host_and_in_its_plan():
    batches = ccgjax.stack(STREAM)
    last_pass = np.concatenate([np.repeat([False, True], size) for size in (15, 25, 10)])
    assert_equal(batches.last_pass[batches.mask], last_pass)
    assert np.flatnonzero(batches.ends_task[batches.mask]).tolist() == [29, 79, 99]
    assert_equal(STREAM.planned()[-2:], batches[-2:])


@pytest.mark.parametrize(
    "wrap",
    [lambda own: own, lambda own: ccgjax.repeated(own, 3), lambda own: ccgjax.rehearsed(own, 6)],
    ids=["alone", "repeated", "rehearsed"],
)
def test_the_step_comes_after_all_else_on_a_tasks_last_batch(wrap):
    learner = wrap(parts.at_task_end(SGD, zeroed))
    steps = ccgjax.train(learner, KEY, learner.init(KEY, STREAM[0]), STREAM, chunk_size=1)
    states = {p.step: getattr(p.state, "latest", p.state) for p in steps}
    assert (
        tuple(step for step, s in states.items() if not s.params["bias"].any()) == STREAM.boundaries
    )


def test_under_vmap_each_run_takes_the_step_at_its_own_boundaries_and_only_then():
    calls = []

    def shrink(key, weights):
        jax.debug.callback(lambda: calls.append(1))
        return weights._replace(params=jax.tree.map(lambda a: a / 2, weights.params))

    learner = parts.at_task_end(SGD, shrink)
    other = with_boundaries(with_epochs(class_incremental(DATA, class_order=range(6)[::-1]), 2))
    both = jax.tree.map(lambda *each: np.stack(each), *map(ccgjax.stack, (STREAM, other)))
    states, _ = jax.block_until_ready(
        jax.vmap(lambda own: ccgjax.scan(learner, KEY, None, own))(both)
    )
    assert len(calls) == len({*STREAM.boundaries, *other.boundaries}) == 5
    for got, stream in zip(states.params["weights"], (STREAM, other), strict=True):
        np.testing.assert_allclose(got, fit(learner, stream).params["weights"], atol=1e-5)


def test_the_contract_test_reaches_a_step_that_lies_beyond_its_batches():
    check_learner(parts.at_task_end(SGD, zeroed), STREAM, steps=3)
    ruined = parts.at_task_end(
        SGD, lambda key, w: w._replace(params=jax.tree.map(jnp.log, w.params))
    )
    with pytest.raises(ccgjax.NonFiniteError, match="step 2"):
        check_learner(ruined, with_boundaries(class_incremental(blobs())), steps=3)


def test_mistakes():
    with pytest.raises(InputError, match="with_boundaries"):
        fit(parts.at_task_end(SGD, zeroed), class_incremental(DATA))
    with pytest.raises(InputError, match="with_boundaries"):
        fit(parts.restarted(SGD), class_incremental(DATA))
    with pytest.raises(InputError, match="the state alone"):
        fit(parts.at_task_end(SGD, lambda key, state: (state, 0.0)), STREAM)
    with pytest.raises(InputError, match="mixes the tasks"):
        built("multitask", STREAM, schedule_by="task")
    with pytest.raises(InputError, match="only to --optimiser adam"):
        built("sgd", STREAM, beta2=0.9)


def test_a_schedule_by_task_starts_the_rate_and_the_optimiser_again():
    flags = {"optimiser": "adam", "schedule": "cosine", "schedule_by": "task", "width": 4}
    learner = built("sgd", STREAM, **flags, steps_per_batch=2)
    steps = ccgjax.train(learner, KEY, learner.init(KEY, STREAM[0]), STREAM, chunk_size=1)
    adams, schedules = zip(*(progress.state.opt_state for progress in steps), strict=True)
    assert [int(adam[0].count) // 2 for adam in adams] == [1, 2, 3, 4, 1, 2, 3, 4, 5, 6, 1, 2]
    middles = [batch.progress[batch.mask].mean() for batch in STREAM]
    np.testing.assert_allclose([s.step / s.total for s in schedules], middles, atol=1e-4)


@pytest.mark.parametrize("saved", [7, 8], ids=["before", "after"])
def test_a_run_that_is_killed_beside_a_boundary_resumes_as_if_it_never_was(saved):
    save_blobs(count=20)
    flags = {"method": "aligned-adapter", "width": 8, "epochs": 2, "batch_size": 10}
    flags |= {"head_steps": 20, "eval_steps": 1, "checkpoint_seconds": 0}
    code = f"""
import os, ccgjax
def kill(values):
    if values["step"] > {saved}:
        os.kill(os.getpid(), 9)
ccgjax.run("blobs.npz", "killed", callback=kill, **{flags})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    with np.load("killed/checkpoint-0.npz") as stored:
        (counts,) = (stored[name] for name in stored if name.endswith("earlier/counts"))
    assert counts.sum() == (40 if saved == 8 else 0)
    for out in ("killed", "whole"):
        ccgjax.run("blobs.npz", out, **flags)
    assert_equal(outcome(Path("killed")), outcome(Path("whole")))


def counting(num_classes):
    learner = ccgjax.class_means(num_classes=num_classes)

    def update(key, state, batch):
        state, info = learner.update(key, state, batch)
        return state, info._replace(metrics={"rows/|": batch.mask.sum(), "never": jnp.nan})

    return learner._replace(update=update)


def test_a_methods_metrics_and_the_incremental_accuracy_reach_the_results_and_the_report():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(4), [5, 10, 30, 60])
    x, tests = np.eye(4)[y] + rng.normal(0, 0.7, (2, 105, 4))
    data, flags = ccgjax.data.from_arrays(x, y, tests, y), {"setting": "class-incremental"}
    results = ccgjax.run(data, "out", method=counting, class_order=[0, 1, 2, 3], **flags)
    (run,) = results["runs"]
    assert run["metrics"] == {"rows/|": {"mean": 105 / 11, "last": 10}}
    want = (run["accuracy_matrix"][0][0] + run["share_right"]) / 2
    assert results["average_incremental_accuracy"] == pytest.approx(want)
    report = ccgjax.report("out")
    assert "Average incremental accuracy" in report and f"{100 * want:.2f}" in report
    assert r"metric rows/\|" in report and "9.545" in report
    assert "metric:rows/|" in Path("out/report/report.csv").read_text()
    seldom = ccgjax.run(data, "seldom", method=counting, eval_every=0, **flags)
    assert seldom["average_incremental_accuracy"] is None


def test_the_class_order_of_the_toolboxes():
    data = ccgjax.data.from_arrays(np.zeros((100, 1)), range(100), np.zeros((100, 1)), range(100))
    experiment = Experiment(setting="class-incremental", tasks=10, class_seed=1993, batch_size=10)
    for seed in (0, 1):  # as every log of theirs begins
        assert experiment.stream_of(data, seed).tasks[0] == (68, 56, 78, 8, 23, 84, 90, 65, 74, 76)


def test_the_toolboxs_sweep_reads_its_folders_and_those_of_the_sets_own_archives():
    rows = read_sweep(Path(__file__).parents[2] / "experiments/sweeps/many-epochs.toml").rows
    assert {Path(row.settings["data"]).name for row in rows} == {
        "cifar100",
        "imagenet-r",
        "imagenet-a",
        "cub",
    }
    for folder in ("split/train", "split/test", "imagenet-a"):
        save_photos(folder, ["red", "blue"], count=5)
        for colour, name in [("red", "n01498041"), ("blue", "n01443537")]:
            Path(folder, colour, "0.png").rename(
                Path(folder, colour, "0.0001_a clock _ a clock_0.86.jpg")
            )
            Path(folder, colour).rename(Path(folder, name))
    Path("imagenet-a/README.txt").write_text(
        "Natural adversarial examples.\n\nn01498041 stingray\nn01443537 goldfish\n"
    )
    for folder, sizes in [("split", (10, 10)), ("imagenet-a", (8, 2))]:
        data = ccgjax.data.load(f"{folder}/")
        assert data.classes == ("n01443537", "n01498041")
        assert (len(data.train.y), len(data.test.y)) == sizes
