"""The defaults on published tables. docs/results/committee.md says where to get them."""

import os
from pathlib import Path

import numpy as np
import pytest

import ccgjax
from ccgjax import metrics
from ccgjax.estimators import BayesianForestClassifier
from experiments.committee import PUBLISHED

FOLDER = Path(os.environ.get("CCGJAX_TEST_TABLES", "unset")).resolve()
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="CCGJAX_TEST_TABLES names no folder")


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_default_beats_naming_the_commonest_class(name, tmp_path):
    (run,) = ccgjax.run(FOLDER / name, tmp_path, **PUBLISHED[name])["runs"]
    assert run["share_right"] > run["commonest_class_share"]


def test_outdoor_is_tested_on_its_later_rows():
    data = ccgjax.data.load(FOLDER / "outdoor.npz")
    assert "the later fifth" in data.notes[-1] and data.test.rows.mean() > 3000


def test_the_forest_is_calibrated_on_1500_usps_rows():
    x, y, x_test, y_test = (
        np.load(FOLDER / "usps.npz")[k] for k in ("x_train", "y_train", "x_test", "y_test")
    )
    p = BayesianForestClassifier().fit(x[:1500], y[:1500]).predict_proba(x_test)
    assert metrics.calibration_error(p.max(1), p.argmax(1) == y_test) < 0.05


def test_a_hundred_rows_of_q_do_not_cost_the_forest_its_o():
    x, y, x_test, y_test = (
        np.load(FOLDER / "letter.npz")[k] for k in ("x_train", "y_train", "x_test", "y_test")
    )
    first, later = np.flatnonzero(np.isin(y, [0, 8, 14])), np.flatnonzero(y == 16)[:100]
    in_turn = BayesianForestClassifier().fit(x[first], y[first]).partial_fit(x[later], y[later])
    at_once = BayesianForestClassifier().fit(x[rows := np.r_[first, later]], y[rows])
    known = np.isin(y_test, y[rows])
    scores = [model.score(x_test[known], y_test[known]) for model in (in_turn, at_once)]
    assert scores[0] > scores[1] - 0.02
    assert in_turn.score(x_test[y_test == 14], y_test[y_test == 14]) > 0.93
