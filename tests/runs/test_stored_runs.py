"""What a stored run may do when it is opened, and what it keeps when things around it change."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_equal, blobs, outcome, save_blobs

import ccgjax
from ccgjax import InputError, cli
from ccgjax.settings import registry
from ccgjax.settings.method import Method

pytestmark = pytest.mark.usefixtures("workplace")
MEANS = ["--data", "blobs.npz", "--method", "class-means"]
CODE = """
import pathlib
import ccgjax

pathlib.Path("it ran").touch()


def build(num_classes):
    return ccgjax.class_means(num_classes=num_classes, calibrate=True)
"""


def edit(path, **changes):
    stored = json.loads(Path(path).read_text("utf-8"))
    Path(path).write_text(json.dumps(stored | {"settings": stored["settings"] | changes}))


@pytest.fixture
def planted():
    """A finished run whose record names a stranger's file."""
    save_blobs()
    assert cli.main(["run", *MEANS, "--out", "out"]) == 0
    Path("file.py").write_text(CODE)
    edit("out/run.json", method="file.py:build")
    stored = json.loads(Path("out/run.json").read_text("utf-8"))
    del stored["settings"]["method.calibrate"]
    Path("out/run.json").write_text(json.dumps(stored))
    Path("grid.toml").write_text('data = "blobs.npz"\ncontinue-from = "out"')
    np.save("x.npy", np.eye(8))


@pytest.mark.parametrize(
    "command",
    ["predict out x.npy", "run --data blobs.npz --continue-from out", "sweep grid.toml --dry-run"],
)
def test_code_that_a_folder_names_runs_only_if_trusted(planted, command, capsys):
    assert cli.main(command.split()) == 2 and not Path("it ran").exists()
    assert (
        "would run the code file.py:build. If you trust that, give --trust"
        in capsys.readouterr().err
    )
    assert cli.main([*command.split(), "--trust"]) == 0 and Path("it ran").exists()


def test_naming_it_is_trust_but_a_report_or_another_run_there_needs_none(planted):
    Path("out/results.json").unlink()
    assert "file.py:build" in ccgjax.report("out")
    assert cli.main(["run", *MEANS, "--out", "out"]) == 2 and not Path("it ran").exists()
    ccgjax.run("blobs.npz", "later", continue_from="out", method="file.py:build")
    assert len(ccgjax.load_run("out").classes) == 4


@pytest.mark.parametrize("source", ["by_name", "by_path.py"])
def test_importing_it_is_trust(planted, source, monkeypatch):
    Path("file.py").rename(f"{Path(source).stem}.py")
    edit("out/run.json", method=f"{source}:build")
    with pytest.raises(InputError, match="trust=True"):
        ccgjax.load_run("out")
    monkeypatch.syspath_prepend(Path.cwd())
    __import__(Path(source).stem)
    assert len(ccgjax.load_run("out").classes) == 4


@pytest.mark.parametrize("name", ["timeit:timeit", "ccgjax:run", "pytest:main", "builtins:exec"])
def test_a_library_that_happens_to_be_imported_is_not_trusted(planted, name):
    __import__(name.partition(":")[0])
    edit("out/run.json", method=name)
    with pytest.raises(InputError, match="would run the code"):
        ccgjax.load_run("out")


def test_resuming_does_not_take_a_strangers_network():
    ccgjax.run(blobs(), "out", method="sgd")
    Path("file.py").write_text(CODE)
    edit("out/run.json", net="file.py:build")
    with pytest.raises(InputError, match="would run the code"):
        ccgjax.run(blobs(), "out", method="sgd")
    assert not Path("it ran").exists()


def test_a_sweep_runs_afresh_on_changed_data_and_keeps_the_old_result(capsys):
    def sweep(labels):
        Path("t.csv").write_text("".join(f"{i % 2},{label}\n" for i, label in enumerate(labels)))
        assert cli.main(["sweep", "grid.toml", "--out", "out"]) == 0
        (cell,) = Path("out/cells").glob("*/seed-0")
        return cell, json.loads((cell / "results.json").read_text("utf-8"))["accuracy"]

    Path("grid.toml").write_text('data = "t.csv"\nmethod = "class-means"')
    assert sweep("ab" * 100)[1] == 1
    cell, accuracy = sweep("aabb" * 50)
    assert accuracy < 0.7 and "runs afresh" in capsys.readouterr().err
    assert json.loads((cell / "earlier/1/results.json").read_text("utf-8"))["accuracy"] == 1
    assert sweep("aabb" * 50)[1] == accuracy and not (cell / "earlier/2").exists()


@pytest.mark.filterwarnings("default:.*under older defaults")
def test_a_changed_default_moves_no_run_until_it_is_run_again(monkeypatch, capsys):
    save_blobs()
    assert cli.main(["run", *MEANS]) == 0
    (folder,), row = Path("runs").iterdir(), registry.METHODS["class-means"]
    changed = Method(row.builder, defaults={"batch_size": 8, "calibrate": False})
    monkeypatch.setitem(registry.METHODS, "class-means", changed)
    assert cli.main(["run", *MEANS]) == 0 and list(Path("runs").iterdir()) == [folder]
    assert "keeps --batch-size 256 --calibrate" in capsys.readouterr().err
    assert cli.main(["run", *MEANS, "--rerun-stale", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["settings"]["batch_size"] == 8
    assert len(ccgjax.load_run(folder / "earlier/1").classes) == 4


def test_a_run_keeps_its_split_and_its_scaling(monkeypatch):
    def stop(values):
        if values["step"] > 4:
            raise KeyboardInterrupt

    data = blobs()
    np.savez("rows.npz", x=data.train.inputs(), y=data.train.y)
    flags = {"method": "class-means", "batch_size": 10, "checkpoint_seconds": 0}
    ccgjax.run("rows.npz", "whole", **flags)
    with pytest.raises(KeyboardInterrupt):
        ccgjax.run("rows.npz", "stopped", callback=stop, **flags)
    monkeypatch.setattr("ccgjax.data.held_out.HELD_OUT_SHARE", 0.5)
    monkeypatch.setattr("ccgjax.model.encoding.fitted_scaler", None)
    ccgjax.run("rows.npz", "stopped", **flags)
    assert_equal(outcome(Path("stopped")), outcome(Path("whole")))


def test_a_column_that_was_constant_counts_once_it_varies():
    y = np.arange(200) % 2
    ccgjax.run(ccgjax.data.from_arrays(np.c_[y, 0 * y] * 1.0, y), "monday", method="class-means")
    later = ccgjax.data.from_arrays(np.c_[0 * y, 0.002 + 0.004 * y], y + 2)
    assert ccgjax.run(later, "tuesday", continue_from="monday")["accuracy"] == 1


def test_importing_the_library_loads_no_reader_and_no_plotter():
    heavy = "PIL pandas pyarrow sklearn matplotlib platformdirs tqdm docstring_parser ccgjax.data"
    code = f"""
import sys, ccgjax
assert not sys.modules.keys() & {set(heavy.split())}
assert ccgjax.run and ccgjax.data.load and "run" in dir(ccgjax) and "PIL" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
