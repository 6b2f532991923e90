"""CSV, TSV, Parquet and LIBSVM, as people save them."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import examples
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from ccgjax import InputError
from ccgjax.data import load

pytestmark = pytest.mark.usefixtures("workplace")

HEADER = ["length", "größe", "colour", "species"]
ROWS = [
    [f"{i}.5", f"-{i}.25", ["red", "blue"][i % 2], ["cat", "émeu", "dog"][i % 3]] for i in range(30)
]
X = [[i + 0.5, -i - 0.25, i % 2, 1 - i % 2] for i in range(30)]
Y = [row[-1] for row in ROWS]


def text(rows=(HEADER, *ROWS), delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def saved(content, name="t.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def changed(line, column, cell):
    rows = [list(row) for row in (HEADER, *ROWS)]
    rows[line - 1][column] = cell
    return text(rows)


def assert_holds(data, x=X, y=Y):
    got_x, got_y = examples(data)
    np.testing.assert_array_equal(got_x, np.float32(x))
    assert got_y == list(y)


FORMS = {
    "clean": text(),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text(delimiter="\t").encode("utf-16"),
    "windows-1252": text().encode("cp1252"),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "decimal commas": text(delimiter=";").replace(".", ","),
    "blank rows": "\n" + text(end="\n\n,,,\n"),
    "title": "Birds, 2024\n\n" + text(),
    "padded title": "Birds,,,\n" + text(),
    "no header": text(ROWS),
    "padded cells": text(delimiter=" ,  ", end=" \n"),
    "quoted": text([[f'"{cell}"' for cell in row] for row in (HEADER, *ROWS)]),
    "trailing commas": text(end=",,\n"),
    "pandas index": pd.DataFrame(ROWS, columns=HEADER).to_csv(),
    "decomposed accent": text().replace("é", "e\u0301", 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples(form):
    data = load(saved(FORMS[form]))
    assert_holds(data)
    assert data.classes == ("cat", "dog", "émeu") and data.test_kind == "held-out"
    assert np.bincount(data.test.y).tolist() == [2, 2, 2]


def test_a_semicolon_in_every_label_and_a_first_row_that_counts():
    x, y = [[i, i + 1, i + 2] for i in range(12)], ["a;b", "c;d"] * 6
    rows = [[*map(str, row), label] for row, label in zip(x, y, strict=True)]
    assert_holds(load(saved(text(rows))), x, y)


def test_a_packed_file():
    assert_holds(load(saved(gzip.compress(text().encode()), "t.csv.gz")))


@pytest.mark.parametrize("label", ["species", "SPECIES", 0, "0", -4])
def test_the_label_by_name_or_position(label):
    assert_holds(load(saved(text([[r[3], *r[:3]] for r in (HEADER, *ROWS)])), label=label))


def test_test_columns_in_another_order_and_a_new_category():
    other = [row[::-1] for row in (HEADER, *ROWS[:3], ["1", "", "pink", "cat"])]
    data = load(saved(text()), test=saved(text(other, ";"), "test.csv"))
    np.testing.assert_array_equal(data.test.inputs(), [*X[:3], [1, np.nan, 0, 0]])
    assert any("line 5" in note and "'pink'" in note for note in data.notes)


def test_ignored_and_categorical_columns():
    data = load(saved(text()), ignore=["colour", 1], categorical="length")
    assert data.form.shape == (30,) and (data.train.inputs().sum(1) == 1).all()


@pytest.mark.parametrize("typo", ["CAT", "cat.", "ｃａｔ"])
def test_labels_that_look_alike_get_a_note(typo):
    notes = load(saved(changed(5, 3, typo))).notes
    assert any("count as two classes" in note and typo in note for note in notes)


def test_whole_labels_are_numbers_unless_that_would_merge_them():
    assert load(saved("x,y\n" + "1,10\n2,9.0\n3,9\n" * 5)).classes == (9, 10)
    assert load(saved("x,y\n" + "1,01\n2,1\n" * 5)).classes == ("01", "1")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "t.csv is empty"),
        ("a,b,c\n", {"header": True}, "no rows below its header"),
        (text()[:-12], {}, "t.csv, line 31: it has 2 cells"),
        (changed(9, 0, "1,2"), {}, "line 9: it has 5 cells"),
        (changed(5, 1, "tall"), {}, "line 5, column 'größe': 'tall' is not a plain"),
        (changed(5, 1, "1e99"), {}, "line 5, column 'größe'"),
        (changed(20, 3, '"cat'), {}, "line 20: .*is a quote left open"),
        (changed(7, 3, ""), {}, "line 7, column 'species': there is no label"),
        (changed(1, 1, "length"), {}, "two columns called 'length'"),
        (text().replace(".5", ".5$", 9).replace("9.5,", "9.5€,"), {}, "'length': .* several units"),
        (text(), {"label": "spcies"}, "did you mean 'species'"),
        (text(), {"label": 4}, "has columns 0 to 3"),
        (text(), {"label": "length"}, "holds measurements"),
        (text([["kind", "size"], *(["a", str(n)] for n in range(30))]), {}, "30 different values"),
        (text(ROWS), {"label": "species"}, "has no header"),
        (text([["1", "2", "kind"]] + [["1", "5", c] for c in "ab" * 9]), {}, "could be a header"),
        (b"\x89PNG\0\0\1" * 9, {}, "is not text"),
        (
            "x,y\n" + "".join(f"w{i // 2},{i % 2}\n" for i in range(2200)),
            {},
            "over 1,000 different",
        ),
        ("x,y\n" + "".join(f"1,{i}\n" for i in range(30_001)), {}, "over 30,000 different"),
        (("1," * 100_001 + "a\n") * 2, {}, "the limit is 100,000"),
        (text(), {"image_size": 9}, "applies to image files"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_a_broken_or_ambiguous_table_is_named(content, options, message):
    with pytest.raises(InputError, match=message) as caught:
        load(saved(content), **options)
    assert "t.csv" in str(caught.value)


def test_a_test_set_that_lacks_a_column():
    with pytest.raises(InputError, match=r"test\.csv lacks the training data's column 'length'"):
        load(saved(text()), test=saved(text([r[1:] for r in (HEADER, *ROWS)]), "test.csv"))


def test_an_edited_file_is_read_anew():
    load(saved(text()))
    assert examples(load(saved(changed(2, 0, "9.5"))))[0][0, 0] == 9.5


NUMBERS = st.floats(-1e30, 1e30) | st.integers(-999, 999)
LABELS = st.text("abéß ,;\"'\t\n", min_size=1, max_size=6).map(lambda s: f"k{s}z")


@given(
    st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(NUMBERS, min_size=n, max_size=n), min_size=12, max_size=20)
    ),
    st.lists(LABELS, min_size=2, max_size=3, unique=True),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_any_written_table_comes_back(x, labels, marks, encoding, quoting, header):
    y, file = [labels[i % len(labels)] for i in range(len(x))], io.StringIO()
    writer = csv.writer(file, delimiter=marks[0], quoting=quoting)
    writer.writerows([[*(f"c{i}" for i in range(len(x[0]))), "label"]] * header)
    for row, label in zip(x, y, strict=True):
        writer.writerow([*(repr(value).replace(".", marks[1]) for value in row), label])
    data = load(saved(file.getvalue().encode(encoding)), keep=range(len(x[0])))
    offsets = [data.schema.rules.get(name, {}).get("offset", 0) for name in data.schema.inputs]
    got_x, got_y = examples(data)
    error = np.abs(got_x + offsets - x)
    assert (error <= 1e-7 * np.abs(np.array(x, float) - offsets) + 1e-15 * np.abs(x) + 1e-44).all()
    assert got_y == y


@given(
    st.integers(len(text([HEADER]).encode()), len(text()) - 1), st.binary(max_size=3), st.booleans()
)
def test_damage_is_reported_or_costs_no_row(at, junk, cut):
    whole = text().encode()
    content = whole[:at] + junk + (b"" if cut else whole[at + 1 :])
    try:
        data = load(saved(content), header=True)
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert len(examples(data)[1]) >= (whole[:at] if cut else whole).count(b"\n") - 1


def test_parquet():
    frame = pd.DataFrame(ROWS, columns=HEADER, index=np.arange(30) ** 2)
    frame = frame.astype({"length": float, "größe": "float32", "species": "category"})
    frame.to_parquet("t.parquet")
    assert_holds(load("t.parquet"))
    frame.assign(extra=[["a"]] * 30).to_parquet("t.parquet")
    assert_holds(load("t.parquet", label="species", ignore="extra"))
    with pytest.raises(InputError, match="column 'extra': it holds nested"):
        load("t.parquet", label="species")
    with pytest.raises(InputError, match=r"cannot read t\.parquet"):
        load(saved(Path("t.parquet").read_bytes()[:-20], "t.parquet"))


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_with_a_narrower_test_file(zero_based):
    x, y = np.float32(X), [-1, 1] * 15
    dump_svmlight_file(x, y, "t.svm", zero_based=zero_based)
    assert_holds(load("t.svm"), x, y)
    data = load("t.svm", test=saved(f"+1 {2 - zero_based}:7\n-1\n", "t.t"))
    assert data.test.inputs().tolist() == [[0, 7, 0, 0], [0] * 4] and data.test.y.tolist() == [1, 0]


def test_a_broken_libsvm_line():
    with pytest.raises(InputError, match=r"t\.svm, line 4"):
        load(saved("1 1:2\n2 2:1\n1 1:3\n2 1:x\n", "t.svm"))
