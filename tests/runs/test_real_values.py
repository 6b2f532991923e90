"""Values that must not ruin a model, in runs and in both estimators; and sizes that cannot fit."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import save_backbone, save_photos
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import ccgjax
from ccgjax import InputError, cli
from ccgjax.bayes import scaling
from ccgjax.data import from_arrays
from ccgjax.estimators import BayesianForestClassifier, DeepCCGClassifier
from ccgjax.model import encoding
from ccgjax.runs.manifest import read_manifest
from ccgjax.sweeps.grid import read_sweep

pytestmark = pytest.mark.usefixtures("workplace")
X = np.random.default_rng(0).normal(size=(3000, 8))
Y = (X[:, 0] > 0).astype(int)
observe = jax.jit(
    lambda x: scaling.observe(scaling.fresh(8, "robust"), x, np.ones(len(x), bool), 0)
)


def with_cells(rows, value):
    x = X.copy()
    x[rows, 0] = value
    return x


def accuracy(model, x, name):
    if isinstance(model, str):
        data = from_arrays(x[:2000], Y[:2000], x[2000:], Y[2000:])
        return ccgjax.run(data, name, method=model, setting="as-given")["accuracy"]
    return model.partial_fit(x[:2000], Y[:2000]).score(x[2000:], Y[2000:])


MODELS = {
    "lda": lambda: "lda",
    "deepccg": lambda: "deepccg",
    "forest": lambda: BayesianForestClassifier(trees=4, depth=4),
    "estimator": lambda: DeepCCGClassifier(random_state=2),
}


@pytest.mark.parametrize("name", MODELS)
def test_wild_cells_sentinels_tails_and_units_cost_little(name):
    clean = accuracy(MODELS[name](), X, "clean")
    cases = {
        "first": with_cells(0, 99999),
        "middle": with_cells(700, 99999),
        "last": with_cells(1999, 99999),
        "sentinels": with_cells(slice(50, 2000, 100), -999),
        "missing": with_cells(slice(50, 2000, 100), np.nan),
        "tiny": 0.001 + X * 1e-4,
        "log-normal": np.exp(3 * X),
    }
    found = {case: accuracy(MODELS[name](), x, case) for case, x in cases.items()}
    assert clean > 0.93 and min(found.values()) > clean - 0.02, (clean, found)


def test_the_default_forest_on_log_normal_columns():
    assert accuracy(BayesianForestClassifier(), np.exp(3 * X), "") >= 0.98


@pytest.mark.parametrize("name", ["forest", "estimator"])
def test_values_far_beyond_training(name):
    x = X * np.r_[np.ones(7), 1e-4]
    model = MODELS[name]().fit(x[:2000], Y[:2000])
    with pytest.warns(UserWarning, match="'7' are far outside"):
        assert model.score(np.c_[x[2000:, :7], np.ones(1000)], Y[2000:]) > 0.9
    assert np.isfinite(model.predict_proba(np.full((2, 8), 1e30) * [[1], [-1]])).all()


@settings(max_examples=20)
@given(st.integers(0, 599), st.floats(1e3, 1e30), st.sampled_from([-1, 1]), st.integers(-6, 6))
def test_one_wild_cell_leaves_the_other_rows_their_scores(row, size, sign, exponent):
    x = np.float32(with_cells(row, sign * size)[:600] * 10.0**exponent)
    scaler, _ = observe(x)
    z = np.delete(scaling.standardise(scaler, x)[:, 0], row)
    assert np.abs(z - np.delete(X[:600, 0], row)).mean() < 0.15


def test_ordinary_columns_are_just_standardised_and_a_late_one_counts():
    x = np.float32(np.c_[X[:600, :6], X[:600, 6] > 2, X[:600, 7] * (np.arange(600) > 400)])
    got = scaling.standardise(observe(x)[0], x)
    np.testing.assert_allclose(got, ((x - x.mean(0)) / x.std(0)).clip(-5, 5), atol=1e-3)


def test_the_test_set_has_no_say_in_the_scaling():
    for top in (1.0, 1.01):
        data = from_arrays(np.tanh(X[:100]), Y[:100], np.full((2, 8), top), [0, 1])
        ccgjax.run(data, f"run{top}", method="lda")
    first, second = (read_manifest(Path(f"run{top}"))["encoding"] for top in (1.0, 1.01))
    assert first == second


def test_raw_digits_train_fresh_and_continued():
    x, y = load_digits(return_X_y=True)
    for name, first in [("monday", 0), ("tuesday", 2)]:
        np.savetxt(f"{name}.csv", np.c_[x, y][y // 2 * 2 == first], "%d", ",")
    fresh = ccgjax.run("monday.csv", "monday", seeds=[0, 1, 2])
    later = ccgjax.run("tuesday.csv", "tuesday", continue_from="monday")
    assert fresh["accuracy"] > 0.95 and later["accuracy"] > 0.8


def test_a_backbone_embeds_only_the_images_in_use(monkeypatch, tmp_path):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    save_photos("photos", ["red", "blue"], 20)
    save_backbone("weights")
    lengths, embedded = [], encoding.embedded

    def counted(data, net):
        lengths.append(len(data.train.y))
        return embedded(data, net)

    monkeypatch.setattr(encoding, "embedded", counted)
    ccgjax.run("photos/", "run", method="lda", backbone="weights", backbone_size=16, per_class=3)
    assert lengths == [6]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--method er --memory 1000000000", "--memory"),
        ("--memory 100000000000", "--memory"),
        ("--width 1000000", "--width"),
        ("--batch-size 1000000", "--batch-size"),
        ("--method er --batch-size 1000000000", "--batch-size"),
        ("--method random-lda --random-features 1000000", "--random-features"),
        ("--method bof --depth 1000000", "--depth"),
        ("--outliers 0.9999999", "--outliers"),
        ("--method lda --data photos/ --image-size 448", "--backbone"),
    ],
)
def test_what_cannot_fit_is_refused_with_what_shrinks_it(flags, advice, capsys):
    save_photos("photos", ["red", "blue"], 5)
    assert cli.main(["run", "--out", "run", *flags.split()]) == 2
    assert advice in capsys.readouterr().err and not Path("run").exists()


@pytest.mark.parametrize("prefix", ["", "tune."])
def test_a_huge_sweep_is_refused(prefix):
    axes = "".join(f"{prefix}{key} = {[*range(1, 2001)]}\n" for key in ("memory", "replay"))
    Path("grid.toml").write_text(axes)
    with pytest.raises(InputError, match="over 100,000"):
        read_sweep(Path("grid.toml"))


def test_a_damaged_compiled_program_is_replaced(monkeypatch, tmp_path):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")

    def run(out):
        command = [sys.executable, "-m", "ccgjax", "run", "--per-class", "5", "--out", out]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    run("first")
    largest = max(Path("cache/compiled").iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    assert "warning" not in run("second") and largest.stat().st_size > 100
