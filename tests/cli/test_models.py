"""A model's file, and the commands that change it."""

import csv
import errno
import io
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import save_backbone, save_photos

from ccgjax import InputError, Model, checkpoint, cli

NEW = "--backbone weights --backbone-size 16 --random-features 24 --sample 20"


@pytest.fixture
def ccgjax(workplace, capsys):
    """With the model `birds`. Runs a command, and returns what it printed, or else its error."""

    def call(line, status=0):
        got, printed = cli.main(line.split()), capsys.readouterr()
        assert got == status, printed.err
        return printed.err if status else printed.out

    save_backbone("weights")
    save_photos("monday", ["red", "blue"], count=12)
    save_photos("tuesday", ["green"])
    call(f"learn birds monday {NEW}")
    return call


def test_the_commands_in_turn(ccgjax):
    assert ccgjax("learn birds tuesday monday").splitlines() == [
        "Learnt 10 examples.",
        "New classes: 'green'.",
        "Learnt 0 examples, knew 24.",
        f"birds: 34 examples of 3 classes, by blend on {Path('weights').resolve()}. "
        "Estimated accuracy: 100.0%, from 20 left out. Balanced: 100.0%. Commonest class: 35.3%.",
    ]
    assert "Forgot 1 example." in ccgjax("forget birds monday/red/7.png")
    assert "Forgot 10 examples." in ccgjax("forget birds --class green")
    ccgjax("rename birds red robin")
    ccgjax(f"learn south tuesday/green --class leaf {NEW}")
    ccgjax("merge birds south --out all")
    assert Model.load("all").counts == {"blue": 12, "leaf": 10, "robin": 11}
    assert "robin    11          100%" in ccgjax("inspect all")

    known = "monday/blue/0.png"
    rows = list(
        csv.reader(io.StringIO(ccgjax(f"predict birds {known} tuesday --reject 0.05 --all")))
    )
    assert rows[0] == ["input", "label", "probability", "familiarity", "blue", "robin"]
    assert rows[1][:2] == [known, "blue"] and [row[1] for row in rows[2:]] == [""] * 10


@pytest.mark.parametrize("suffix", ["onnx", "jax"])
def test_an_export_gives_the_models_answers_and_none_of_its_examples(ccgjax, suffix):
    import jax
    import onnxruntime
    from PIL import Image

    compiled = Path(jax.config.values["jax_compilation_cache_dir"])
    before = set(compiled.glob("jit_call_exported*"))
    ccgjax(f"export birds birds.{suffix}")
    assert set(compiled.glob("jit_call_exported*")) == before  # which would hold its arrays
    x = np.stack([Image.open(f) for f in sorted(Path().glob("*day/*/[0-2].png"))])
    file, model = Path(f"birds.{suffix}").read_bytes(), Model.load("birds")
    if suffix == "onnx":
        session = onnxruntime.InferenceSession(file)
        found = session.run(None, {session.get_inputs()[0].name: x})
    else:
        found = jax.export.deserialize(bytearray(file)).call(x)
        found = [found[name] for name in ("probabilities", "label", "familiarity")]
    np.testing.assert_allclose(found[0], model.predict_proba(x), atol=1e-3)
    np.testing.assert_allclose(found[2], model.familiarity(x), atol=0.05)
    assert not any(row.tobytes() in file for row in np.load("birds")["examples/embedding"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forget birds tuesday monday/red/0.png", "has not learnt tuesday/green/0.png, nor 9 more"),
        ("forget birds --class wren", "unknown class 'wren'"),
        ("forget birds", "name the examples or the classes"),
        ("learn birds tuesday nowhere", "there is no folder nowhere"),
        ("learn birds tuesday --method lda", "made with another --method"),
        ("learn birds tuesday --backbone other", "other has other weights"),
        ("learn birds notes.csv", "is a table, but the inputs must be images"),
        ("learn monday birds", "monday is a folder, and not a model"),
        ("learn notes.csv monday", "notes.csv is a file of another kind"),
        ("merge birds birds --out notes.csv", "notes.csv is a file of another kind"),
        ("learn birds monday --class red", "monday has folders for its classes"),
        ("predict birds monday --task 0", "--task does not apply to a model"),
        ("predict bird monday", "bird is missing: there is no such model"),
        ("export birds birds", "is a model"),
    ],
)
def test_a_refused_command_changes_nothing(ccgjax, line, message):
    save_backbone("other", seed=1)
    Path("notes.csv").write_text("a,b\n1,2\n")
    before = Path("birds").read_bytes()
    assert message in ccgjax(line, status=2)
    assert Path("birds").read_bytes() == before and Path("notes.csv").read_text() == "a,b\n1,2\n"


def test_it_moves_to_another_place_with_its_backbone(ccgjax):
    want = ccgjax("predict birds tuesday")
    for name in ("birds", "weights"):
        shutil.move(name, f"moved-{name}")
    assert ccgjax("predict moved-birds tuesday --backbone moved-weights") == want
    model = pickle.loads(pickle.dumps(Model.load("moved-birds", backbone="moved-weights")))
    assert model.learn("tuesday").counts == {"blue": 12, "green": 10, "red": 12}


def test_what_inspect_names_can_be_forgotten_once_it_is_deleted(ccgjax):
    shutil.rmtree("monday/red")
    assert "Forgot 2 examples." in ccgjax("forget birds monday/red/1.png monday/blue/0.png")
    assert "Forgot 11 examples." in ccgjax("forget birds monday/red/")


def test_ids_dates_and_a_dry_run(ccgjax):
    rows = "".join(f"00{i},{i % 7},{'ab'[i % 2]}\n" for i in range(30))
    Path("day.csv").write_text(f"customer,visits,plan\n{rows}")
    ccgjax("learn churn day.csv --id-column customer --method lda")
    before = Path("churn").read_bytes()
    printed = ccgjax("forget churn --id 007 003 --dry-run").splitlines()
    assert printed == ["day.csv:4", "day.csv:8", "Would forget 2 examples, and leave 28."]
    assert Path("churn").read_bytes() == before
    assert "has not learnt the id '7'" in ccgjax("forget churn --id 7", 2)
    assert "Forgot 1 example." in ccgjax("forget churn --id 007")
    assert "Forgot 0 examples." in ccgjax("forget churn --before 2020-06-01")
    assert "takes a date such as" in ccgjax("forget churn --before 1/6/2020", 2)
    assert "Dropped the oldest 20 examples" in ccgjax("learn churn day.csv --keep-last 10")
    assert Model.load("churn").examples.id.tolist() == [f"00{i}" for i in range(20, 30)]


def test_a_folder_is_forgotten_with_the_photos_that_have_left_it(ccgjax):
    for file in list(Path("monday/red").iterdir())[1:]:
        file.unlink()
    assert "Forgot 12 examples." in ccgjax("forget birds monday/red")


def test_saving_does_not_undo_what_another_program_forgot(ccgjax):
    model = Model.load("birds")
    model.learn("tuesday").save("birds")
    model.save("birds")  # its own change it may undo
    ccgjax("forget birds monday/red/0.png")
    with pytest.raises(InputError, match=r"changed since.*Load it again"):
        model.learn("tuesday").save("birds")
    assert Model.load("birds").counts == {"blue": 12, "red": 11}


def test_a_read_only_model_stays(ccgjax):
    Path("birds").chmod(0o444)
    assert "birds is read-only" in ccgjax("forget birds monday/red/0.png", 2)
    with pytest.raises(InputError, match="read-only"):
        Model.load("birds").save("birds")


def test_inspecting_data_leaves_none_in_a_cache_that_only_its_owner_can_read(
    ccgjax, monkeypatch, tmp_path
):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    assert "blue" in ccgjax("inspect monday")
    assert not [path for path in (tmp_path / "cache/data").rglob("*") if path.is_file()]
    assert sys.platform == "win32" or (tmp_path / "cache/data").stat().st_mode & 0o777 == 0o700


def test_merging_replaces_no_other_model(ccgjax):
    shutil.copy("birds", "other")
    assert "other exists" in ccgjax("merge birds birds --out other", 2)
    assert "both had 24" in ccgjax("merge birds other --out other")


def test_nothing_of_the_photos_stays_in_the_cache(ccgjax, monkeypatch, tmp_path):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    shutil.make_archive("tuesday", "zip", "tuesday")
    ccgjax("learn birds tuesday.zip")
    ccgjax("forget birds tuesday")
    assert not [path for path in (tmp_path / "cache/data").rglob("*") if path.is_file()]


def test_a_file_that_is_not_sound_is_refused(ccgjax):
    arrays, header = checkpoint.read_arrays(Path("birds"), "model")
    header["notes"]["model"]["fitted"]["settings"]["method"] = "payload.py:run"
    checkpoint.write_arrays(Path("hostile"), arrays, header["notes"], header["format"])
    Path("payload.py").write_text("open('ran', 'w').close()")
    assert (
        "would run the code payload.py:run" in ccgjax("inspect hostile", 2)
        and not Path("ran").exists()
    )
    Path("cut").write_bytes(Path("birds").read_bytes()[:-500])
    assert "cut is damaged" in ccgjax("learn cut monday", 2)
    header = b'{"format": 99}'
    np.savez("later.npz", header=np.array(header))
    assert "upgrade" in ccgjax("inspect later.npz", 2)
    with pytest.raises(InputError, match="is not a model, so it was left"):
        Model.load("birds").save("payload.py")


def test_a_full_disk_leaves_the_old_model_and_a_change_keeps_its_permissions(ccgjax, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("birds").chmod(0o600)
    before = Path("birds").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in ccgjax("learn birds tuesday", 1)
    assert Path("birds").read_bytes() == before and not list(Path().glob("*.partial"))
    ccgjax("learn birds tuesday")
    assert Path("birds").stat().st_mode & 0o777 == 0o600


def test_two_writers_lose_nothing_and_a_reader_sees_only_whole_changes(ccgjax):
    save_photos("wednesday", ["yellow"])
    command = [sys.executable, "-m", "ccgjax", "learn", "birds"]
    writers, seen = [subprocess.Popen([*command, day]) for day in ("tuesday", "wednesday")], set()
    while any(writer.poll() is None for writer in writers):
        seen.add(len(checkpoint.read_arrays(Path("birds"), "model")[0]["examples/y"]))
        time.sleep(0.01)
    assert [writer.returncode for writer in writers] == [0, 0] and seen <= {24, 34, 44}
    assert Model.load("birds").classes == ("blue", "green", "red", "yellow")


def test_a_kill_while_writing_leaves_the_old_model_and_the_next_change_cleans_up(ccgjax):
    code = "import os; from ccgjax import cli; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    killed = subprocess.run(
        [sys.executable, "-c", f"{code} cli.main('learn birds tuesday'.split())"]
    )
    assert killed.returncode == -9 and Model.load("birds").classes == ("blue", "red")
    assert b"tuesday" in Path(".birds.partial").read_bytes()
    ccgjax("forget birds monday/red/0.png")
    assert not Path(".birds.partial").exists()


def test_a_label_that_the_terminal_cannot_encode_is_escaped(workplace, monkeypatch):
    Path("t.csv").write_text("x,label\n1,été\n2,hiver\n3,été\n4,hiver\n", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", screen := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert cli.main(["learn", "seasons", "t.csv", "--method", "lda"]) == 0
    screen.seek(0)
    assert r"\xe9t\xe9" in screen.read()
