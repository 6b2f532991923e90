"""A later day's table adds to the schema, and moves nothing that it had."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from table_helpers import FORMATS, assert_same, labels_of, read, written

from ccgjax import InputError
from ccgjax.data import limits, load, sources
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.readers.options import ReadOptions

pytestmark = pytest.mark.usefixtures("workplace")


def day(sites, **columns):
    rows = np.arange(len(sites))
    table = {"site": list(sites), "wing": rows / 8, "ring": "red"} | columns
    return pd.DataFrame(table).assign(y=np.array(["wren", "swift"])[rows % 2])


def after(part, table, **flags):
    stored = InputForm.from_json(json.loads(json.dumps(part.form.as_json())))
    return read(written(table, stem="later"), like=stored, growing=True, **flags)


def test_new_categories_come_after_all_inputs_and_the_spare_ones_double():
    monday = read(written(day("ab")))
    tuesday = after(monday, day("acd", ring=["red", "red", "blue"]))
    assert tuesday.schema.later == [["site", "c"], ["site", "d"], ["ring", "blue"]]
    want = [[1, 0, 0, 1, 0, 0, 0, 0], [0, 0, 1 / 8, 1, 1, 0, 0, 0], [0, 0, 2 / 8, 0, 0, 1, 1, 0]]
    assert_same(tuesday.x, want)
    assert tuesday.schema.are_one_hot() == [True, True, False, *[True] * 5]
    assert tuesday.schema.input_names()[2:7] == ["wing", "ring", "site", "site", "ring"]
    assert any("'site'" in note and "'c', 'd'" in note for note in tuesday.notes)

    widths, part = [], tuesday
    for sites in "ce", "f", "ghi", "j":
        widths.append((part := after(part, day(sites))).x.shape[1])
    assert widths == [8, 12, 12, 20] and part.schema.extends(monday.schema)
    assert_same(read(written(day("ab")), like=part.form).x, np.pad(monday.x, [(0, 0), (0, 16)]))


def test_a_test_file_is_read_by_the_grown_schema_and_adds_nothing():
    like = load(written(day("ab" * 9))).form
    files = written(day("cd"), stem="train"), written(day("de"), stem="test")
    data = sources.read(*files, ReadOptions(), Expected(like, growing=True))
    assert data.schema.later == [["site", "c"], ["site", "d"]] and data.form.shape == (8,)
    assert_same(data.test.inputs()[:, 4:], [[0, 1, 0, 0], [0, 0, 0, 0]])
    assert sources.reconcile("again", data, like).schema == data.schema
    with pytest.raises(InputError, match="but they must be"):
        sources.reconcile("other", load(written(day("abcdef" * 3))), like)


def test_data_that_was_centred_otherwise_is_refused():
    like = load(written(day("ab" * 9, wing=5e8 + np.arange(18) % 5))).form
    with pytest.raises(InputError, match="centres 'wing' unlike the model"):
        sources.reconcile("other", load(written(day("ab" * 9))), like)


def test_a_folder_of_tasks_grows_to_one_width():
    like = load(written(day("ab" * 9))).form
    Path("tasks").mkdir()
    written(day("cd" * 9), stem="tasks/1"), written(day("efg" * 6), stem="tasks/2")
    data = sources.read(
        "tasks/", None, ReadOptions(task_folders=True), Expected(like, growing=True)
    )
    assert data.form.shape == (12,) and (data.train.inputs()[:, 4:].sum(1) == 1).all()


def test_only_categories_past_the_limit_are_hashed(monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", 3)
    part = after(read(written(day("ab"))), day("cd"))
    assert part.schema.later == [["site", "c"]] and part.x.shape == (2, 8)
    assert (part.x[1, :2] > 0).all() and (part.x[1, :2] < 1).all() and not part.x[1, 4:].any()


@pytest.mark.parametrize("form", FORMATS)
def test_a_day_of_one_row(form):
    first = read(written(day("a"), form))
    assert_same(first.x, [[1, 0, 1]])
    assert labels_of(after(first, day("b"))) == labels_of(first) == ["wren"]


def test_a_table_of_one_class():
    assert load(written(day("ab" * 9).assign(y="wren")), label="y").classes == ("wren",)


def test_a_first_row_fixes_no_codes_and_no_kind_of_an_empty_column():
    first = read(written(day("a", nest=[None], eggs=[None], remark=["first"])))
    wing = np.where(np.arange(30) % 3, np.arange(30) / 8, -999)
    remarks = [f"bird {i}" for i in range(30)]
    later = after(
        first, day("a" * 30, wing=wing, nest=["cup", "hole"] * 15, eggs=4, remark=remarks)
    )
    assert later.schema.later == [["nest", "hole"]] and later.schema.extends(first.schema)
    assert_same(later.x[:2, 1:7], [[np.nan, 1, 1, 4, 0, 0], [1 / 8, 1, 0, 4, 0, 1]])


MONDAY = day("ab" * 15, id=range(30), batch=3.5, eggs=[1, 2, 3] * 10, visit_id=[1, 2] * 15)
FLAGS = {"ignore": ["batch"], "categorical": ["eggs"], "keep": ["visit_id"]}


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"mass": 2.5}, {}, "'mass' is new"),
        ({"mass": 2.5}, {"keep": ["mass"]}, "'mass' is in --keep"),
        ({}, {"ignore": ["wing"]}, "'wing' is to be left out, but the model has learnt"),
        ({}, {"keep": ["id"]}, "'id' is in --keep, but is no input"),
        ({}, {"categorical": ["wing"]}, "'wing' is in --categorical, but the model has learnt"),
        ({}, {"categorical": ["batch"]}, "'batch' is in --categorical, but is no input"),
        ({}, {"ignore": ["wnig"]}, "did you mean 'wing'"),
    ],
)
def test_what_would_be_dropped_in_silence_is_refused(columns, flags, message):
    with pytest.raises(InputError, match=message):
        after(read(written(MONDAY), **FLAGS), MONDAY.assign(**columns), **flags)


def test_the_same_flags_and_harmless_columns_are_fine():
    first = read(written(MONDAY), **FLAGS)
    more = MONDAY.assign(seen=pd.date_range("2024-01-01", periods=30), blank=None, mass=2.5)
    for table, flags in [
        (MONDAY, {}),
        (MONDAY, FLAGS),
        (MONDAY.drop(columns=["batch", "id"]), FLAGS),
        (more, {"ignore": ["mass"]}),
    ]:
        part = after(first, table, **flags)
        assert_same(part.x, first.x)
        assert part.schema == first.schema and part.time_direction == (table is more)
