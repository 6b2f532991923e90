"""Using what a run has learnt: predicting with it, and learning on from it."""

import csv
import errno
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, save_photos

import ccgjax
from ccgjax import InputError, checkpoint, cli

pytestmark = pytest.mark.usefixtures("workplace")

NAMES = ["=1+1", "bee", "cat", "dog", "émeu", "fox", "gnu", "hen", "ibis", "jay"]


def table(classes, count=60, seed=0):
    """Columns that are far from standard, so that predictions need the run's scaling."""
    rng, y = np.random.default_rng(seed), np.repeat(classes, count)
    x = 1000 + 50 * (np.eye(10)[y] + rng.normal(scale=0.1, size=(len(y), 10)))
    return pd.DataFrame(x, columns=list("abcdefghij")).assign(kind=np.array(NAMES)[y])


@pytest.fixture
def command(capsys):
    def call(line, status=0):
        got, printed = cli.main(line.split()), capsys.readouterr()
        assert got == status, printed.err
        assert not (status and printed.out)
        return printed.err if status else list(csv.reader(io.StringIO(printed.out)))

    return call


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_five_classes_today_and_five_tomorrow_in_another_process(command):
    table(range(5)).to_csv("monday.csv", index=False)
    command("run --data monday.csv --out monday")
    Path("monday.csv").unlink()
    before = contents("monday")

    table(range(5, 10)).iloc[:, ::-1].to_csv("tuesday.csv", index=False)
    line = "run --data tuesday.csv --continue-from monday --out tuesday"
    subprocess.run([sys.executable, "-m", "ccgjax", *line.split()], check=True)
    assert contents("monday") == before
    shutil.rmtree("monday")

    new = table(range(10), 10, seed=1)
    new.drop(columns="kind").to_csv("new.csv", index=False)
    header, *rows = command("predict tuesday new.csv --all")
    assert header == ["input", "label", "probability", "'=1+1", *NAMES[1:]]
    assert rows[0][:2] == ["new.csv:1", "'=1+1"]
    right = np.array([row[1].lstrip("'") for row in rows]) == new.kind
    assert right[:50].mean() > 0.9 and right[50:].mean() > 0.9
    probabilities = ccgjax.load_run("tuesday").predict_proba(new)
    np.testing.assert_allclose(np.float32([row[3:] for row in rows]), probabilities, atol=1e-5)


@pytest.mark.parametrize("method", ["deepccg-plus", "packnet"])
def test_continuing_with_task_labels_from_python(method):
    data = blobs((200,) * 4)
    x, y = data.train.inputs() / 4, np.array(list("bdac"))[data.train.y]
    first, second = (ccgjax.data.from_arrays(x[s], y[s]) for s in (slice(400), slice(400, 800)))
    ccgjax.run(first, "first", method=method, setting="disjoint", standardise=False)
    ccgjax.run(second, "second", continue_from="first")
    run = ccgjax.load_run("second")
    assert run.classes == ("b", "d", "a", "c") and run.tasks == (("b", "d"), ("a", "c"))
    assert (run.predict(x[:400], task=0) == y[:400]).mean() > 0.9
    assert (run.predict(x[400:], task=1) == y[400:]).mean() > 0.9
    with pytest.raises(InputError, match=r"--task from 0 to 1 \(0: b, d; 1: a, c\)"):
        run.predict(x)


@pytest.mark.parametrize("setting", ["class-incremental", "disjoint"])
def test_earlier_classes_in_the_test_set_are_scored_apart(setting, capsys):
    table(range(4)).to_csv("monday.csv", index=False)
    table(range(4, 8)).to_csv("tuesday.csv", index=False)
    test = table(range(8), 20, seed=1)
    test.loc[:4, list("abcdefghij")] = test.iloc[20:25, :10].to_numpy()  # five look like bees
    test.to_csv("all.csv", index=False)
    ccgjax.run("monday.csv", "monday", method="sgd", setting=setting, seeds=[0, 1])
    line = "run --data tuesday.csv --test all.csv --continue-from monday --out tuesday"
    assert cli.main(line.split()) == 0
    printed = capsys.readouterr()
    assert "On the earlier tasks" in printed.out and "after, from 80 examples." in printed.out
    assert "warning" not in printed.err
    assert cli.main(["inspect", "tuesday"]) == 2 and "ccgjax report" in capsys.readouterr().err

    def accuracy(run, tasks):
        each = []
        for task, labels in enumerate(tasks):
            rows = test[test.kind.isin(labels)]
            known = task if setting == "disjoint" else None
            each.append((run.predict(rows, task=known) == rows.kind).mean())
        return np.mean(each)

    for result in json.loads(Path("tuesday/results.json").read_text("utf-8"))["runs"]:
        first, second = (ccgjax.load_run(day, seed=result["seed"]) for day in ("monday", "tuesday"))
        want = {"before": accuracy(first, first.tasks), "after": accuracy(second, first.tasks)}
        assert result["earlier_accuracy"] == pytest.approx(want)
        assert sorted(np.concatenate(result["tasks"])) == sorted(NAMES[4:8])
        assert setting == "disjoint" or want["after"] < want["before"] < 1


def test_earlier_classes_go_unscored_without_test_examples_and_in_tuning():
    x, y = np.float32(np.eye(4).repeat(20, 0)), np.arange(4).repeat(20)
    ccgjax.run(ccgjax.data.from_arrays(x[:40], y[:40]), "first", method="class-means")

    def go_on(out, *test, **flags):
        data = ccgjax.data.from_arrays(x[40:], y[40:], *test)
        return ccgjax.run(data, out, continue_from="first", **flags)["runs"][0]["earlier_accuracy"]

    assert go_on("all", x, y) == {"before": 1, "after": 1}
    assert go_on("held-out") is None and go_on("tuning", x, y, validation=0.2) is None
    assert go_on("old", x[:40], y[:40]) == {"before": 1, "after": 1}
    with pytest.raises(InputError, match="none of the training data's classes"):
        ccgjax.run(ccgjax.data.from_arrays(x[40:], y[40:], x[:40], y[:40]), "new", method="lda")


@pytest.mark.parametrize("setting", ["class-incremental", "shuffled", "window"])
def test_classes_that_only_the_test_set_has_change_nothing(setting):
    table(range(2, 6)).to_csv("train.csv", index=False)
    test = table(range(10), 10, seed=1)
    test.to_csv("all.csv", index=False)
    test[20:60].to_csv("known.csv", index=False)
    flags = {"method": "lda", "setting": setting, "label_noise": 0.3, "imbalance": 3}
    ccgjax.run("train.csv", "known", test="known.csv", **flags)
    with pytest.warns(UserWarning, match="their 60 test examples are not scored"):
        results = ccgjax.run("train.csv", "all", test="all.csv", **flags)
    assert any("not scored" in note for note in results["notes"])
    task = 0 if setting == "window" else None
    got, want = (ccgjax.load_run(out).predict_proba(test, task=task) for out in ("all", "known"))
    np.testing.assert_array_equal(got, want)


def test_a_continued_run_knows_the_run_that_it_started_from(command):
    table(range(2)).to_csv("monday.csv", index=False)
    table(range(2, 4)).to_csv("tuesday.csv", index=False)
    first = "run --data monday.csv --method lda --out monday"
    second = "run --data tuesday.csv --class-order bee dog cat --out tuesday --continue-from monday"
    command(first)
    command(second)
    assert json.loads(contents("tuesday")["results.json"])["runs"][0]["tasks"] == [["dog", "cat"]]
    shutil.rmtree("monday")
    command(first)
    command(f"{second}/")
    before = contents("tuesday")
    shutil.rmtree("monday")
    command(f"{first} --label-noise 0.5")
    assert "monday is not the run that it continued" in command(second, status=2)
    assert contents("tuesday") == before


def test_a_sweep_continues_and_tunes_with_the_earlier_method(command):
    table(range(2)).to_csv("monday.csv", index=False)
    table(range(2, 4)).to_csv("tuesday.csv", index=False)
    command("run --data monday.csv --method er --replay 5 --seeds 3 --out monday")
    keys = 'data = "tuesday.csv"\ncontinue-from = "monday"\nreplay = 10\ntune.learning-rate = [0.1]'
    Path("more.toml").write_text(keys)
    command("sweep more.toml --out more")
    cells = [json.loads(path.read_text("utf-8")) for path in Path("more").rglob("results.json")]
    found = [[cell["settings"][key] for key in ("method", "replay", "seeds")] for cell in cells]
    assert found == [["er", 10, [3]]] * 2


def test_images_of_any_size_get_their_labels(command):
    save_photos("photos", ["red", "blue"])
    save_photos("new", ["blue", "red"], count=1, size=(50, 31))
    command("run --data photos --method class-means --out out")
    rows = command("predict out new photos/red/3.png")[1:]
    assert [(Path(name).as_posix(), label) for name, label, _ in rows] == [
        ("new/blue/0.png", "blue"),
        ("new/red/0.png", "red"),
        ("photos/red/3.png", "red"),
    ]
    assert ccgjax.load_run("out").predict(np.uint8([[[[200, 9, 9]]]])).tolist() == ["red"]


def test_a_run_older_than_an_option_keeps_its_default(command):
    table(range(2)).to_csv("t.csv", index=False)
    command("run --data t.csv --method sgd --out out")
    record = json.loads(Path("out/run.json").read_text())
    del record["settings"]["output_layer"]
    Path("out/run.json").write_text(json.dumps(record))
    more = "run --data t.csv --continue-from out --out more"
    assert "a continued run keeps it" in command(f"{more} --output-layer shared", status=2)
    command(more)


def test_mistakes_are_named_and_change_nothing(command, monkeypatch):
    table(range(2)).to_csv("t.csv", index=False)
    table(range(2)).drop(columns="c").to_csv("narrow.csv", index=False)
    command("run --data t.csv --method lda --out out")
    more = "run --data t.csv --continue-from out --out"
    for line, message in [
        ("predict out t.csv narrow.csv", "narrow.csv lacks the training data's column 'c'"),
        ("predict out t.csv --task 0", "takes no --task"),
        ("predict out t.csv --seed 3", "unknown seed"),
        ("predict out gone.png", "no file gone.png"),
        ("predict gone t.csv", "gone is missing"),
        (f"{more} out", "needs another --out"),
        (f"{more} more --shrinkage 0.5", "a continued run keeps it"),
        (f"{more} more --setting disjoint", "whether they have task labels"),
    ]:
        assert message in command(line, status=2)

    path = Path("out/checkpoint-0.npz")
    damaged = path.read_bytes()[:-30]
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", 99)
        checkpoint.save("newer.npz", ())
    for content, message in [(damaged, "damaged"), (Path("newer.npz").read_bytes(), "upgrade")]:
        path.write_bytes(content)
        for line in (
            "predict out t.csv",
            f"{more} more",
            "run --data t.csv --method lda --out out",
        ):
            assert message in command(line, status=2)
        assert path.read_bytes() == content
    path.unlink()
    assert "no checkpoint at" in command("predict out t.csv", status=2)
    assert not Path("more").exists()


def test_a_full_disk_loses_nothing(command, monkeypatch):
    table(range(4)).to_csv("t.csv", index=False)
    line, room = "run --data t.csv --method lda --checkpoint-seconds 0 --out", iter(range(5))
    command(f"{line} whole")

    def fsync(file):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left on device: 'out" in command(f"{line} out", status=1)
    assert checkpoint.read_notes("out/checkpoint-0.npz")["record"]["steps"] == 1
    assert "has not finished" in command("predict out t.csv", status=2)
    command(f"{line} out")
    assert command("predict out t.csv --all") == command("predict whole t.csv --all")
