"""Programs written against a release keep working, and what it stored opens whole.

Each folder here was made by `record.py` with that release's code. Never make one anew.
"""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import record

import ccgjax
from ccgjax import checkpoint, cli
from ccgjax._fast import backend
from ccgjax.sweeps.cells import final_cells
from ccgjax.sweeps.grid import read_sweep

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/interface.json"))
pytestmark = pytest.mark.filterwarnings("ignore:.*under older defaults")
each_release = pytest.mark.parametrize("release", RELEASES, indirect=True, ids=lambda p: p.name)


def each_stored(pattern):
    pairs = [(folder, path.stem) for folder in RELEASES for path in sorted(folder.glob(pattern))]
    return pytest.mark.parametrize(
        ("release", "name"), pairs, indirect=["release"], ids=lambda value: Path(value).name
    )


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """Works in a copy of the release's folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    record.replace_in_json(record.PLACE, str(Path.cwd()))
    if request.param.name in ("0.1.0", "0.2.0"):  # so that a converted forest learns as it did
        monkeypatch.setattr("ccgjax.parts.quiet_classes._FIRST_ROWS", 0)


@each_release
def test_every_public_name_parameter_and_flag_remains(release):
    now = record.interface()
    for name, parameters in read("interface.json").items():
        assert parameters.items() <= now[name].items(), name


@each_stored("stopped/*")
def test_a_run_that_was_stopped_halfway_ends_as_it_would_have(release, name):
    run, stopped = read("runs.json")[name], Path("stopped", name)
    notes, record_before = (
        checkpoint.read_notes(stopped / "checkpoint-0.npz"),
        read(stopped / "run.json"),
    )
    assert 0 < notes["record"]["steps"] < notes["length"]
    np.testing.assert_allclose(record.run(run["options"], stopped), run["probabilities"], atol=1e-3)
    assert read(stopped / "run.json") == record_before


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True, ids=lambda p: p.name)
@pytest.mark.parametrize("name", ["er", "deepccg", "deepccg-plus"])
def test_it_ends_so_too_on_a_gpus_path_beside_a_new_seed(release, name):
    run, together = read("runs.json")[name], {"seeds": [0, 1], "seeds_at_once": 2}
    manifest = read(path := Path("stopped", name, "run.json"))
    manifest["settings"]["seeds"] = [0, 1]  # as if it had stopped before it came to the second
    path.write_text(json.dumps(manifest))
    with backend.tuned(backend.GPU):
        got = record.run(run["options"] | together, Path("stopped", name))
    np.testing.assert_allclose(got, run["probabilities"], atol=1e-3)


@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True, ids=lambda p: p.name)
@pytest.mark.parametrize("name", record.SEEDED)
def test_a_seed_gives_the_same_run_on_images_as_it_did(release, name):
    run = read("runs.json")[name]
    np.testing.assert_allclose(record.run(run["options"], "fresh"), run["probabilities"], atol=1e-3)


@each_stored("*.pickle")
def test_a_pickled_estimator_predicts_and_learns_as_it_did(release, name):
    model = pickle.loads(Path(f"{name}.pickle").read_bytes())
    (x, y), (before, after) = np.load("table.npz").values(), np.load(f"{name}.npz").values()
    np.testing.assert_allclose(model.predict_proba(x[:8]), before, atol=1e-4)
    got = model.partial_fit(x[:20], 2 + y[:20]).predict_proba(x[:8])
    np.testing.assert_allclose(got, after, atol=1e-3)


@each_stored("*.model")
def test_a_model_predicts_learns_and_forgets_as_it_did(release, name):
    model = ccgjax.Model.load(f"{name}.model", backbone=record.MODELS[name].get("backbone"))
    want = np.loadtxt(f"{name}.csv", delimiter=",")
    as_opened, later = record.answers(model, name)
    np.testing.assert_allclose(as_opened, want[0], atol=1e-3)
    # A committee depends on the order of a lesson's rows, which is no promise.
    np.testing.assert_allclose(later, want[1], atol=0.05 if name == "table" else 1e-3)


@each_stored("records")
def test_a_model_of_records_keeps_its_ids_its_alias_and_its_limit(release, name):
    rows, model = record.records(), ccgjax.Model.load("records/tickets.model", backbone="encoder")
    assert model.examples.to_csv(index=False) == Path("records/examples.csv").read_text("utf-8")
    later = model.learn(rows[20:30])
    assert later.examples.id.tolist() == rows.ticket[6:30].tolist()
    assert later.classes == model.classes and "renamed" in later.classes
    got = [each.predict_proba(rows[-4:]).ravel() for each in (model, later)]
    np.testing.assert_allclose(got, np.loadtxt("records/answers.csv", delimiter=","), atol=1e-3)


@pytest.mark.parametrize("release", [HERE / "0.3.0"], indirect=True, ids=lambda p: p.name)
def test_an_old_committee_is_edited_once_its_rows_have_come_again(release):
    (x, y), before = record.examples("table"), Path("table.model").read_bytes()
    model = ccgjax.Model.load("table.model")
    with pytest.raises(ccgjax.InputError, match=r"needs 23 examples.*Learn those again"):
        model.forget(x[:1], y[:1])
    model = model.learn(x[:24], y[:24], known_rows="same").forget(x[:1], y[:1])
    fresh = ccgjax.Model(**record.MODELS["table"]).learn(x[1:24], y[1:24])
    np.testing.assert_allclose(model.predict_proba(x), fresh.predict_proba(x), atol=1e-5)
    with pytest.warns(UserWarning, match="The old file is table.model.format-2"):
        model.save("table.model")
    assert Path("table.model.format-2").read_bytes() == before
    assert ccgjax.Model.load("table.model").examples.learnt.isna().all()


@each_release
def test_a_sweep_finds_its_cells_and_its_report_opens(release, capsys):
    planned = read("sweep/plans/grid.json")["rows"]
    finished = sorted(Path("sweep").rglob("results.json"))
    assert len(finished) == 2 and re.search(r"\| lda +\| +\**\d\d\.\d\d", ccgjax.report("sweep"))
    assert cli.main(["sweep", "grid.toml", "--out", "sweep", "--only", "name=unset"]) == 0
    assert "2 of 2 cells are already finished" in capsys.readouterr().err
    rows = read_sweep(Path("grid.toml")).rows
    for row, then in zip(rows[:2], planned, strict=False):
        assert final_cells(row, Path("sweep"))[0].folder == Path("sweep", then["folders"][0])
    for then in planned[2:]:  # as if the release had begun these too
        Path("sweep", then["folders"][0]).mkdir(parents=True, exist_ok=True)
        Path("sweep", then["folders"][0], "results.json").write_text(
            json.dumps(then | {"format": 1})
        )
    found = {final_cells(row, Path("sweep"))[0].folder for row in rows}
    # The grid's `memory` did not reach the forest in 0.1.0, so that one row has become another.
    moved = [t for t in planned if Path("sweep", t["folders"][0]) not in found]
    assert [(t["settings"]["method"], "memory" in t["settings"]) for t in moved] in (
        [],
        [("bof", False)],
    )
    for path in finished:
        assert len(ccgjax.load_run(path.parent).predict(np.load("table.npz")["x"])) == 120


@pytest.mark.parametrize("folder", sorted(HERE.glob("formats/*/*/")), ids=lambda p: p.name)
def test_finished_runs_of_every_format_open_whole(folder, workplace):
    inputs = folder.parent / "inputs.csv"
    want = np.loadtxt(folder / "predicted.csv", delimiter=",", skiprows=1, usecols=(3, 4, 5))
    np.testing.assert_allclose(ccgjax.load_run(folder).predict_proba(inputs), want, atol=1e-3)
    assert ccgjax.run(inputs, "more", continue_from=folder)["runs"][0]["examples"] > 0
    assert folder.name in ccgjax.report(folder, out="report")


def test_the_newest_format_has_its_runs():
    assert RELEASES and list(HERE.glob(f"formats/{checkpoint.FORMAT}/*/checkpoint-0.npz"))
