"""What each column is taken for: a measurement, a category, or nothing to learn from."""

import numpy as np
import pandas as pd
import pytest
from table_helpers import FORMATS, assert_same, labels_of, read, written

from ccgjax import InputError

pytestmark = pytest.mark.usefixtures("workplace")
RNG, ROW = np.random.default_rng(0), np.arange(120)
WING, COUNTS, ORDER = (
    RNG.normal(6, 1, 120).round(2),
    RNG.integers(10, 500, 120),
    RNG.permutation(120),
)
SPECIES = np.repeat(["wren", "swift"], 60)
DAYS = pd.date_range("2024-01-05 08:00", periods=120, freq="25h")
SOME = ROW % 10 < 3


def beside_wing(values, name="c", form="csv", **options):
    table = {"wing": WING, name: values, "species": SPECIES}
    return read(written(table, form), **options)


def said(part, *words):
    return any(all(word in note for word in words) for note in part.notes)


@pytest.mark.parametrize(
    ("code", "values"),
    [
        (-999, WING),
        (-1000, WING - 6),
        (9999, COUNTS),
        (-999, COUNTS * 100),  # near, but nothing else is negative
        (-200, WING),
        (999.9, WING),
        (99, ROW % 4),
        (np.where(ROW % 2, -999, -998), WING),
    ],
)
def test_a_code_is_missing_now_and_later(code, values):
    part = beside_wing(coded := np.where(SOME, code, values))
    assert_same(part.x[:, 1], np.where(SOME, np.nan, values))
    assert said(part, "'c'", "missing", "--keep")
    one = written({"wing": [1], "c": np.float32(coded[:1])}, "parquet")
    assert_same(read(one, like=part.form, labelled=False).x, [[1, np.nan]])
    assert_same(beside_wing(coded, keep=["c"]).x[:, 1], coded)


@pytest.mark.parametrize(
    "values",
    [
        np.where(SOME, 0, COUNTS + 5000),
        np.where(SOME, 99, COUNTS % 90),
        np.where(ROW % 25, 999, COUNTS % 21),
        np.where(SPECIES == "swift", 999, WING),
        np.where(SPECIES == "swift", -1000, WING),
        np.where(ROW > 110, 99_999, COUNTS * 80),
        np.array([9.99, 19.99, 99.99])[ROW % 3],
        np.array([-100, 0, 100])[ROW % 3],
        np.where(SPECIES == "swift", 1000, 0) + COUNTS,
        np.sort(RNG.choice(9000, 120, replace=False)),
        ROW / 7,
        ROW // 2 + 1990,
        RNG.integers(9 * 10**8, 2 * 10**9, 120),
    ],
    ids=[
        "zeros",
        "age",
        "never",
        "class",
        "depth",
        "cap",
        "prices",
        "levels",
        "apart",
        "sorted",
        "fractions",
        "years",
        "large",
    ],
)
def test_a_measurement_stays_as_it_is(values):
    assert_same(beside_wing(values).x[:, 1], values)


@pytest.mark.parametrize("name", ["body mass index", "humid", "cons.price.idx", "nr.employed"])
def test_a_name_that_is_no_identifiers(name):
    assert_same(beside_wing(COUNTS, name).x[:, 1], COUNTS)


@pytest.mark.parametrize(
    ("name", "values", "direction"),
    [
        *((name, ROW // 5, 0) for name in ["id", "UID", "patient_id", "customerID", "Row Number"]),
        ("index", COUNTS, 0),
        ("visit id", np.array(list("abc"))[ROW % 3], 0),
        ("c", ROW + 1, 0),
        ("c", 5000 - 10 * ROW, 0),
        ("c", ORDER, 0),
        ("c", 1_700_000_000 + np.cumsum(COUNTS), 1),
        ("c", 1_700_000_000_000 - np.cumsum(COUNTS), -1),
        ("c", (1_700_000_000 + np.cumsum(COUNTS))[ORDER], 0),
        ("order date", 45_000 + ROW // 3, 1),
        ("c", DAYS[ORDER], 0),
        ("c", DAYS[::-1].tz_localize("Asia/Tokyo"), -1),
        *(
            ("c", DAYS.strftime(form), 1)
            for form in [
                *[
                    "%Y-%m-%d",
                    "%d/%m/%Y",
                    "%m/%d/%y",
                    "%d.%m.%Y",
                    "%Y/%m/%d",
                    "%d-%b-%y",
                    "%Y-%m",
                    "%Y年%m月%d日",
                ],
                *["%Y-%m-%dT%H:%M:%SZ", "%B %d, %Y", "%a, %d %b %Y %H:%M", "%m/%d/%Y %I:%M %p"],
            ]
        ),
        ("c", [f"{8 + i // 60}:{i % 60:02}" for i in ROW], 1),
    ],
)
def test_identifiers_and_times_are_left_out_unless_kept(name, values, direction):
    part = beside_wing(values, name)
    assert_same(part.x, WING[:, None])
    assert said(part, "Left out", repr(name), "--keep") and part.time_direction == direction
    kept = beside_wing(values, name, keep=[name])
    assert len(np.unique(kept.x[:, 1:], axis=0)) == len(set(values))
    assert kept.time_direction == direction


def test_an_identifier_is_found_in_a_sample_of_a_long_table():
    rows, rng = 60_000, np.random.default_rng(1)
    rare = np.where(np.arange(rows) == 50_001, "seen", "")
    table = {"a": rng.permutation(rows), "b": rng.integers(0, rows, rows), "rare": rare}
    part = read(written(table | {"y": np.arange(rows) % 2}))
    assert part.schema.inputs == {"b": None, "rare": ["seen"]}


def test_a_short_table_keeps_even_steps_and_no_table_loses_its_last_input():
    short = read(written({"dose": [10, 20, 30, 40], "wing": WING[:4], "y": list("abab")}))
    assert list(short.schema.inputs) == ["dose", "wing"]
    only = read(written({"id": COUNTS, "dose": ROW, "species": SPECIES}))
    assert_same(only.x, ROW[:, None])


def test_large_offsets_are_taken_off_before_float32():
    part = beside_wing(1_700_000_000 + ROW, keep=["c"])
    assert_same(part.x[:, 1], ROW - 60)
    later = written({"wing": [1], "c": [1_700_000_161]}, stem="later")
    assert_same(read(later, like=part.form, labelled=False).x, [[1, 101]])
    assert len(np.unique(beside_wing(5e8 + WING).x[:, 1])) == len(np.unique(WING))


def test_a_kept_date_is_in_seconds_and_its_order_of_day_and_month_is_never_guessed():
    part = beside_wing(DAYS.strftime("%d/%m/%Y %H:%M"), keep=["c"])
    assert_same(part.x[:, 1], (ROW - 60) * 25 * 3600)
    for cell in "01/02/2024", "2024-02-01":
        later = read(written({"wing": [1], "c": [cell]}), like=part.form, labelled=False)
        assert later.x[0, 1] == (pd.Timestamp("2024-02-01") - DAYS[60]).total_seconds()
    with pytest.raises(InputError, match="line 2, column 'c': '01/02/2024' is not a date that has"):
        beside_wing(["01/02/2024", "03/02/2024"] * 60, keep=["c"])


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("spelling", "values"),
    [
        ("{:.0%}".format, COUNTS / 100),
        ("${:,.2f}".format, COUNTS * 20.25),
        ("EUR {:.2f}".format, WING),
        ("{:,}".format, COUNTS * 91),
        ("{} kg".format, WING),
        (lambda v: f"{v:,}".replace(",", "\u202f"), COUNTS * 9001),
        (lambda v: f"{v}".replace("-", "−"), -WING),
        (lambda v: f"(£{-v})" if v < 0 else f"£{v}", COUNTS - 200),
        (lambda v: "<5.5" if v == 5.5 else str(v), np.maximum(WING, 5.5)),
        (lambda v: pd.Timedelta(seconds=v), COUNTS),
    ],
)
def test_amounts_are_numbers(spelling, values, form):
    assert_same(beside_wing(list(map(spelling, values)), form=form).x[:, 1], values)


def test_thousands_need_some_cell_to_settle_them():
    def people(*cells):
        return read(written({"people": cells, "y": ["a", "b"]})).x[:, 0].tolist()

    assert people("37,908", "1,200,300") == [37_908, 1_200_300]
    assert people("$37,908", "$12") == [37_908, 12]
    assert people("37.908", "1.200,5") == [37_908, 1200.5]
    with pytest.raises(InputError, match=r"line 2.*could be 37\.908 or 37908"):
        people("37,908", "12")


@pytest.mark.parametrize("units", [(" kg", " g"), ("%", ""), (" USD", " EUR")])
def test_mixed_units_are_refused(units):
    with pytest.raises(InputError, match="'c': its amounts are in several units"):
        beside_wing([f"{v}{units[v % 2]}" for v in COUNTS])


def test_another_unit_in_later_data_is_refused():
    like = beside_wing([f"{v} kg" for v in WING]).form
    with pytest.raises(InputError, match=r"'5 lb' is not a plain finite number like 1234\.5kg"):
        read(written({"wing": [1], "c": ["5 lb"]}), like=like, labelled=False)


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3", "4", "5+"],
        ["2", "4", "more"],
        ["36 months", "60 months"],
        ["1st", "2nd", "3rd"],
        ["False", "True", "maybe"],
        ["no", "unknown", "yes"],
    ],
)
def test_levels_are_categories(levels):
    part = beside_wing(np.array(levels)[ROW % len(levels)])
    assert part.schema.inputs["c"] == levels
    assert_same(part.x[:, 1:], np.eye(len(levels))[ROW % len(levels)])


@pytest.mark.parametrize("word", ["unknown", "Missing", "not measured", "#DIV/0!"])
def test_numbers_that_are_mostly_a_word(word):
    part = beside_wing(np.where(ROW % 5 < 3, word, WING.astype(str)))
    assert_same(part.x[:, 1], np.where(ROW % 5 < 3, np.nan, WING))
    assert said(part, "'c'", "missing", word)


@pytest.mark.parametrize("other", ["", "no comment"])
def test_free_text_is_learnt_beside_the_numbers(other):
    part = beside_wing([f"seen by the gate at post {i}" if i % 2 else other for i in ROW])
    assert (part.form.texts, part.form.columns, len(part.x)) == (1, 1, 120)


def test_codes_among_numbers_are_left_out():
    part = beside_wing([f"QX {40_000 + v}" if v % 4 == 0 else str(v * 71) for v in COUNTS])
    assert part.x.shape == (120, 1) and said(part, "Left out", "'c'")


@pytest.mark.parametrize("form", ["csv", "xlsx", "jsonl"])
@pytest.mark.parametrize("last", [(None, 7.5, "Total"), ("Grand total:", 7.5, None)])
def test_a_last_row_of_totals(last, form):
    rows = [*zip(COUNTS.tolist(), WING, SPECIES, strict=True), last]
    part = read(written(pd.DataFrame(rows, columns=["n", "wing", "species"]), form))
    assert_same(part.x, np.c_[COUNTS, WING])
    assert labels_of(part) == list(SPECIES) and said(part, "totals")


def test_total_may_be_a_class():
    for kinds in ["Partial", "Total"] * 9, ["Partial", "Annular", "Total"], ["Total"]:
        assert labels_of(read(written({"x": WING[: len(kinds)], "eclipse": kinds}))) == kinds
    assert len(read(written({"x": [2, 3, 5], "y": ["a", "b", "Total"]})).y) == 2


@pytest.mark.parametrize("form", FORMATS)
def test_a_boolean_is_one_input_and_has_one_spelling_as_a_label(form):
    part = read(written({"ringed": SOME, "rare": ~SOME}, form))
    assert_same(part.x, SOME[:, None])
    assert labels_of(part) == list(map(str, ~SOME))
