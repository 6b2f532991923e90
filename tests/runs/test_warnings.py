"""Mistakes that would otherwise give a poor model in silence, and the hints for common slips."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import FOR_ANY_DATA, KEY, NET, blobs, built, fit, learner, save_photos
from jax.tree_util import Partial

import ccgjax
from ccgjax import InputError, cli
from ccgjax.estimators import BayesianForestClassifier, DeepCCGClassifier
from ccgjax.settings import sizes

pytestmark = pytest.mark.usefixtures("workplace")


def birds(name="birds.csv", species=("wren", "robin"), **columns):
    wing = np.random.default_rng(0).normal(6, 1, 100).round(1)
    frame = pd.DataFrame({"wing": wing} | columns).assign(species=np.repeat(species, 50))
    frame.to_csv(name, index=False)
    return name


def test_inspect_shows_what_was_left_out_and_how_numbers_are_read(capsys):
    depth = np.where(np.arange(100) % 10 == 3, -999, np.arange(100) % 37)
    level = 5e8 + np.arange(100) % 3
    assert cli.main(["inspect", birds(id=np.arange(100), depth=depth, level=level)]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "by its name: column 'id'. --keep" in shown and "Warning" not in shown
    assert "depth number 0 to 36" in shown and "level number -1 to 1, plus 500000001.0" in shown


def test_later_data_with_other_spellings_or_units():
    ccgjax.run(birds(), "monday", method="lda")
    with pytest.raises(UserWarning, match="'Wren' and 'wren' count as two classes"):
        ccgjax.run(birds("case.csv", ("Wren", "owl")), "tuesday", continue_from="monday")
    frame, run = pd.read_csv("birds.csv"), ccgjax.load_run("monday")
    frame.assign(wing=frame.wing * 10).to_csv("millimetres.csv", index=False)
    with pytest.raises(UserWarning, match="'wing' are far outside"):
        ccgjax.run("millimetres.csv", "tuesday", continue_from="monday")
    with pytest.warns(UserWarning, match="'wing' are far outside"):
        run.predict("millimetres.csv")
    frame.loc[:9, "wing"] = 60  # a few wild rows are no change of units
    with warnings.catch_warnings(action="error"):
        assert len(run.predict(frame)) == 100
    save_photos("photos", {"red": (255, 0, 0)})
    with pytest.raises(InputError, match="must be the rows of a table"):
        run.predict("photos")


@pytest.mark.parametrize("model", ["run", "forest", "deepccg"])
def test_other_units_where_the_scaling_runs_with_the_stream(model):
    frame = pd.read_csv(birds(c=["a", "b"] * 50, still=1))[["c", "still", "wing", "species"]]
    x, y = frame.drop(columns="species"), frame.species
    if model == "run":
        ccgjax.run("birds.csv", "run", method="bof", trees=2, depth=[2])
        fitted = ccgjax.load_run("run")
    else:
        forest = BayesianForestClassifier(trees=2, depth=2)
        fitted = forest if model == "forest" else DeepCCGClassifier(net=NET)
        with warnings.catch_warnings(action="error"):  # too few rows to set a range
            fitted.fit(x[45:55], y[45:55]).predict(x.assign(wing=x.wing * 10))
        fitted.fit(x, y)
    with pytest.warns(UserWarning, match="columns 'wing' are far outside"):
        fitted.predict(x.assign(wing=x.wing * 10))
    with warnings.catch_warnings(action="error"):
        assert (
            len(fitted.predict(x.assign(still=2, wing=np.where(x.index < 30, 60, x.wing)))) == 100
        )


@pytest.mark.parametrize("name", FOR_ANY_DATA)
def test_every_methods_init_takes_a_loaders_batch_and_explains_anything_else(name):
    batch = (stream := ccgjax.data.disjoint(blobs(), tasks=2))[0]
    init = built(name, stream).init
    mapping = {"image": batch.x, "label": batch.y, **batch._replace(x=None, y=None)._asdict()}
    mapping = {key: value for key, value in mapping.items() if value is not None}
    assert jax.eval_shape(init, KEY, mapping) == jax.eval_shape(init, KEY, batch)
    with pytest.raises(InputError, match=r"make_batch\(x, y\), not ndarray"):
        init(KEY, batch.x)


@pytest.mark.parametrize("log_probability", [-7.0, -np.log(6)], ids=["raw", "ignores allowed"])
def test_predictions_that_are_no_probabilities(log_probability):
    def predict(x, task, allowed):
        return jnp.full((len(x), 6), log_probability)

    stream, model = ccgjax.data.disjoint(blobs()), learner("sgd")
    state = fit(model, stream)
    with warnings.catch_warnings(action="error"):
        ccgjax.evaluate(model, state, stream)
    with pytest.warns(UserWarning, match="not log probabilities"):
        ccgjax.evaluate(model._replace(predictor=lambda _: Partial(predict)), state, stream)


def test_an_update_that_returns_only_its_state():
    model = learner("sgd")
    with pytest.raises(InputError, match=r"the new state and a ccgjax\.Info"):
        fit(model._replace(update=lambda key, state, batch: state), ccgjax.data.disjoint(blobs()))


def test_a_heavy_state_on_raw_pixels(monkeypatch):
    monkeypatch.setattr(sizes, "memory_bytes", lambda: 10**12)
    save_photos("photos", {"red": (255, 0, 0), "blue": (0, 0, 255)}, size=(64, 64))
    with pytest.raises(UserWarning, match=r"GB\. It shrinks with a --backbone"):
        ccgjax.run("photos", "run", method="lda")


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("run birds.csv", "--data PATH"),
        ("run --method forest", "bof, committee"),
        ("run --method mine.py", "mine.py:my_method"),
        ("inspect --data birds.csv", "ccgjax inspect birds.csv"),
        ("inspect birds.csv --ignore wing,day", "put spaces between names"),
    ],
)
def test_slips_on_the_command_line(command, hint, capsys):
    birds(day="2024-05-01")
    assert cli.main(command.split()) == 2
    assert hint in capsys.readouterr().err


def test_a_frame_with_text_columns():
    with pytest.raises(InputError, match="save the table as CSV or Parquet"):
        ccgjax.data.from_arrays(pd.DataFrame({"site": ["wood", "town"] * 9}), [0, 1] * 9)
