"""A model that is taught over several days ends as well as one that is taught at once."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import save_backbone, save_photos
from sklearn.datasets import load_digits

import ccgjax
from ccgjax import InputError
from ccgjax.estimators import CommitteeClassifier, DeepCCGClassifier

pytestmark = pytest.mark.usefixtures("workplace")
SMALL = {"trees": 4, "depth": [5]}
OPTIONS = {"committee": SMALL, "bof": SMALL, "random-lda": {"random_features": 100}}


def taught(days, method, name="day", **options):
    """The last of a chain of runs."""
    options = {"method": method, **OPTIONS.get(method, {}), **options}
    for number, day in enumerate(days):
        day.to_csv(path := f"{name}{number}.csv", index=False)
        ccgjax.run(path, out := f"{name}{number}", **options)
        options = {"continue_from": out}
    return ccgjax.load_run(out)


def by_class(model, table):
    right = model.predict(table.drop(columns="label")) == table["label"].to_numpy()
    return pd.Series(right).groupby(table["label"].to_numpy()).mean()


def birds(grams, seed=0, count=100):
    rng, mass = np.random.default_rng(seed), np.tile(grams, count)
    wing = np.cbrt(mass) * rng.normal(1, 0.02, len(mass))
    columns = {"mass": mass * rng.normal(1, 0.03, len(mass)), "wing": wing}
    return pd.DataFrame(columns | {"label": [f"bird{m}" for m in mass]})


def sites(names, seed=0):
    rng, site = np.random.default_rng(seed), np.tile(names, 100)
    return pd.DataFrame({"noise": rng.normal(size=len(site)), "site": site, "label": site + "!"})


@pytest.mark.parametrize(
    "method", ["committee", "lda", "class-means", "random-lda", "deepccg", "adaptive-lda"]
)
def test_small_birds_and_then_large_ones(method):
    days, test = [birds([10, 18]), birds([500, 3500], 1)], birds([10, 18, 500, 3500], 2)
    later = by_class(taught(days, method), test)
    at_once = by_class(taught([pd.concat(days)], method, "all"), test)
    assert later[["bird500", "bird3500"]].min() > 0.97 and later.mean() > at_once.mean() - 0.02


def test_moments_move_exactly_with_the_scale():
    days, x = [birds([10, 18]), birds([14, 40], 1)], birds([10, 14, 18, 40], 2)
    states = []
    for name, lessons in [("day", days), ("all", [pd.concat(days)])]:
        options = {"method": "lda"}
        for number, day in enumerate(lessons):
            test = x[x["label"].isin(day["label"])]
            arrays = (a for t in (day, test) for a in (t[["mass", "wing"]], t["label"]))
            ccgjax.run(ccgjax.data.from_arrays(*arrays), out := f"{name}{number}", **options)
            options = {"continue_from": out}
        run = ccgjax.load_run(out)
        states.append((run.state.latest.means[np.argsort(run.classes)], run.state.latest.scatter))
    for later, at_once in zip(*states, strict=True):
        np.testing.assert_allclose(later, at_once, rtol=1e-3, atol=1e-4)


def test_moments_under_a_frozen_network_still_hold_on_a_day_of_another_scale():
    days = [birds([10, 18]), birds([30, 60], 1)]
    model = taught(days, "adaptive-lda", drift="freeze", memory=20)
    assert by_class(model, birds([10, 18, 30, 60], 2)).min() > 0.9


def test_a_category_that_says_nothing_stays_harmless():
    def day(names, seed):
        rng, label = np.random.default_rng(seed), np.arange(300) % 2
        columns = {"x": rng.normal(2 * label), "site": rng.choice(names, 300), "label": label}
        return pd.DataFrame(columns)

    model = taught([day(["a", "b"], 0), day(["c", "d"], 1)], "lda")
    test = day(["a", "b"], 2)
    assert (
        by_class(model, test).mean() > 0.8 and 0.75 < model.predict_proba(test).max(1).mean() < 0.92
    )


def test_a_day_of_new_classes_is_tested_on_the_old_ones():
    taught([birds([10, 18])], "lda")
    birds([500], 1).to_csv("new.csv", index=False)
    birds([10, 18], 2).to_csv("old.csv", index=False)
    (run,) = ccgjax.run("new.csv", "later", continue_from="day0", test="old.csv")["runs"]
    assert run["accuracy"] is None and min(run["earlier_accuracy"].values()) > 0.9


def test_the_column_of_tasks_carries_over():
    days = [birds([10, 18], day).assign(task=np.repeat([day, day + 5], 100)) for day in range(2)]
    assert len(taught(days, "lda", label="label", task_column="task").tasks) == 4


def test_rows_that_come_again_do_not_flatter_the_neighbours():
    rng = np.random.default_rng(0)
    day = pd.DataFrame(rng.normal(size=(300, 2)), columns=["mass", "wing"])
    day["label"] = day["mass"] + rng.normal(size=300) > 0
    twice = taught([day, day], "committee")
    np.testing.assert_array_equal(twice.state.weights, ccgjax.load_run("day0").state.weights)
    assert len(twice.stored_examples()[1]) == 300


@pytest.mark.parametrize("method", ["committee", "lda", "random-lda", "deepccg"])
def test_a_column_that_was_always_zero(method):
    def day(levels, seed):
        rng, label = np.random.default_rng(seed), np.tile(list(levels), 150)
        size, dose = np.array([levels[name] for name in label]).T
        columns = {"size": size + rng.normal(0, 0.2, len(size))}
        columns["dose"] = dose + (dose > 0) * rng.normal(0, 0.0003, len(size))
        return pd.DataFrame(columns | {"label": label})

    first, second = {"a": (0, 0), "b": (3, 0)}, {"c": (6, 0.002), "d": (6, 0.006)}
    model = taught([day(first, 0), day(second, 1)], method)
    assert by_class(model, day(first | second, 2)).min() > 0.97


@pytest.mark.parametrize("method", ["committee", "bof", "lda", "deepccg"])
def test_new_categories_that_decide_the_label(method):
    model = taught([sites(["Ea", "Eb"]), sites(["Ec", "Ed"], 1)], method)
    assert by_class(model, sites(["Ea", "Eb", "Ec", "Ed"], 2)).mean() > 0.98


@pytest.mark.parametrize("model", [CommitteeClassifier(**SMALL), DeepCCGClassifier()], ids=type)
def test_an_estimator_gains_inputs_for_new_categories(model):
    names = [f"E{letter}" for letter in "abcdef"]
    for day in (sites(names[:2]), sites(names[2:], 1)):
        model.partial_fit(day.drop(columns="label"), day["label"])
    model = pd.read_pickle(pd.to_pickle(model, "model.pickle") or "model.pickle")
    assert by_class(model, sites(names, 2)).mean() > 0.98


@pytest.mark.parametrize(("given", "wanted"), [({}, [20, 40, 60]), ({"memory": 20}, [20] * 3)])
def test_a_memory_grows_with_the_classes_unless_its_size_was_given(given, wanted):
    days = [birds([10 + 8 * day, 14 + 8 * day], day) for day in range(3)]
    model = taught(days, "deepccg-plus", **given)
    stored = [json.loads(Path(f"day{day}/run.json").read_text())["settings"] for day in range(3)]
    assert [each["memory"] for each in stored] == wanted
    assert len(model.stored_examples()[1]) == wanted[-1]
    with pytest.raises(InputError, match="can only grow"):
        ccgjax.run("day0.csv", "smaller", continue_from="day2", memory=10)


@pytest.mark.parametrize(
    ("change", "options", "name"), [({"depth": 1.5}, {}, "depth"), ({}, {"ignore": "wing"}, "wing")]
)
def test_other_columns_on_a_later_day_are_refused(change, options, name):
    taught([birds([10, 18])], "lda")
    later = birds([500, 3500])
    later.assign(**{k: v * later["wing"] for k, v in change.items()}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=name):
        ccgjax.run("t.csv", "later", continue_from="day0", **options)


@pytest.mark.parametrize("method", ["committee", "lda", "deepccg"])
def test_a_day_may_be_one_row_two_rows_or_one_class(method):
    days = [birds([10], 0, 1), birds([10], 1, 60), birds([18], 2, 2), birds([18], 3, 60)]
    assert by_class(taught(days, method), birds([10, 18], 4)).min() > 0.97
    assert json.loads(Path("day0/results.json").read_text())["accuracy"] is None


def test_a_day_of_one_photo_a_class():
    save_backbone("weights")
    save_photos("monday", ["red"], count=1)
    save_photos("tuesday", ["blue", "green"], count=1)
    ccgjax.run("monday", "first", method="lda", backbone="weights", backbone_size=16)
    ccgjax.run("tuesday", "second", continue_from="first")
    assert ccgjax.load_run("second").predict("tuesday").tolist() == ["blue", "green"]


def digits_in_days(seed, days):
    """Cut at random places, the first after a few rows; by class if the seed is odd."""
    x, y = load_digits(return_X_y=True)
    rows = (rng := np.random.default_rng(seed)).permutation(len(y))
    train, test = rows[:1000], rows[1000:]
    train = train[np.argsort(y[train], stable=True)] if seed % 2 else train
    cuts = np.sort([rng.integers(1, 4), *rng.choice(np.arange(5, 1000), days - 2, replace=False)])
    return x * 10.0 ** rng.integers(-2, 3, 64), y, np.split(train, cuts), test


@pytest.mark.parametrize("seed", range(4))
def test_any_cut_into_days_ends_within_two_points_for_the_committee(seed):
    x, y, days, test = digits_in_days(seed, 6)
    model, rows = CommitteeClassifier(**SMALL), np.concatenate(days)
    for day in days:
        model.partial_fit(x[day], y[day], classes=range(10))
    at_once = CommitteeClassifier(**SMALL).fit(x[rows], y[rows]).score(x[test], y[test])
    assert at_once > 0.95 and model.score(x[test], y[test]) > at_once - 0.02


@pytest.mark.parametrize("seed", range(2))
def test_any_cut_into_days_ends_within_two_points_for_a_run(seed):
    x, y, days, test = digits_in_days(seed, 4)
    table = pd.DataFrame(x).add_prefix("pixel").assign(label=y)
    lessons = {"day": [table.iloc[day] for day in days], "all": [table.iloc[np.concatenate(days)]]}
    later, at_once = (by_class(taught(v, "lda", k), table.iloc[test]) for k, v in lessons.items())
    assert at_once.mean() > 0.9 and later.mean() > at_once.mean() - 0.02
