"""A changed default: stored runs keep the old value, and are never pooled with new ones."""

import json
from pathlib import Path

import pytest

import ccgjax
from ccgjax import cli

SMALL = ["--method", "er-ace", "--per-class", "10", "--width", "8", "--eval-every", "0"]
OLD = {"logits": "linear", "unseen_classes": "masked"}
OLD_FLAGS = ["--logits", "linear", "--unseen-classes", "masked"]
pytestmark = pytest.mark.filterwarnings("default:.*under older defaults")


def as_the_release_stored_it(folder, lacked=OLD):
    for path in [*Path(folder).rglob("run.json"), *Path(folder).rglob("results.json")]:
        stored = json.loads(path.read_text("utf-8"))
        stored["settings"] = {k: v for k, v in stored["settings"].items() if k not in lacked}
        path.write_text(json.dumps(stored), "utf-8")


def test_an_old_run_is_found_by_its_command_and_reported_apart(workplace, capsys):
    assert cli.main(["run", *SMALL, *OLD_FLAGS]) == 0
    as_the_release_stored_it("runs")
    assert cli.main(["run", *SMALL]) == 0
    assert "keeps --logits linear --unseen-classes masked" in capsys.readouterr().err
    assert len(list(Path("runs").iterdir())) == 1
    assert cli.main(["run", *SMALL, "--seeds", "1"]) == 0
    report = ccgjax.report("runs", out="report")
    assert "er-ace (logits linear" in report and "er-ace (logits cosine" in report


def test_asking_for_the_old_value_does_not_make_it_the_default(workplace):
    assert cli.main(["run", *SMALL, *OLD_FLAGS]) == cli.main(["run", *SMALL]) == 0
    assert len(list(Path("runs").iterdir())) == 2


def test_more_seeds_of_an_old_sweep_keep_its_defaults(workplace):
    grid = 'method = "er-ace"\nper-class = 10\nwidth = 8\neval-every = 0\n'
    Path("grid.toml").write_text(grid + 'logits = "linear"\nunseen-classes = "masked"')
    assert cli.main(["sweep", "grid.toml"]) == 0
    as_the_release_stored_it("runs")
    Path("grid.toml").write_text(grid + "seeds = [0, 1]")
    assert cli.main(["sweep", "grid.toml"]) == 0
    (row,) = Path("runs/grid/cells").iterdir()
    assert OLD.items() <= json.loads((row / "seed-1/run.json").read_text())["settings"].items()


def test_an_old_forest_keeps_the_sizes_that_were_its_defaults(workplace, capsys):
    command = ["run", "--method", "bof", "--per-class", "10", "--trees", "2"]
    old = "--cutoff 0.0 --depth 5 8 --memory 0 --prior 0.001 --no-race --scaling standard"
    assert cli.main([*command, *old.split()]) == 0
    as_the_release_stored_it("runs", ["cutoff", "memory", "race", "scaling"])
    assert cli.main(command) == 0 and f"keeps {old}" in capsys.readouterr().err
    assert len(list(Path("runs").iterdir())) == 1
