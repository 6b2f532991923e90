"""A table means the same in any format, and what each format has of its own."""

import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from table_helpers import FORMATS, assert_same, labels_of, read, written

from ccgjax import InputError
from ccgjax.data import load
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.estimators import frames

pytestmark = pytest.mark.usefixtures("workplace")
BIRDS = [["wing", "site", "species"], [4.5, "wood", "wren"], [17, "town", "swift"]]


def random_table(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(40, 90)

    def with_gaps(values):
        return pd.Series(values).where(rng.random(rows) > 0.2)

    def dates():
        return pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, rows), "s")

    columns = {
        "wing length": with_gaps(rng.normal(0, 10.0 ** rng.integers(-3, 6), rows)),
        "eggs": rng.integers(0, 9, rows),
        "depth": np.where(rng.random(rows) < 0.3, -999, rng.normal(20, 3, rows).round(1)),
        "site": with_gaps(rng.choice(["wood", "town hall", "Åre, north", "50% wet", "it's"], rows)),
        "ringed": rng.random(rows) < 0.5,
        "adult": with_gaps(pd.array(rng.random(rows) < 0.5, "boolean")),
        "seen": dates(),
        "hatched": with_gaps(dates()),
    }
    table = pd.DataFrame({name: columns[name] for name in rng.permutation(list(columns)).tolist()})
    classes = [["wren", "≤50K", "sea gull"], [True, False], [3, 10, 7]][seed % 3]
    return table.assign(label=rng.choice(classes, rows))


@pytest.mark.parametrize("seed", range(6))
def test_a_table_is_the_same_from_every_source(seed):
    table = random_table(seed)
    parts = {form: read(written(table, form), keep=["hatched"]) for form in FORMATS}
    first = parts["csv"]
    inputs = pd.DataFrame(first.x, columns=first.schema.input_names())
    for name in "wing length", "eggs", "ringed", "adult":
        assert_same(inputs[name].to_numpy(), table[name].to_numpy(float, na_value=np.nan))
    assert "seen" not in inputs and (inputs.depth.isna() == (table.depth < 0)).all()

    for part, following in zip(parts.values(), np.roll(FORMATS, seed % 5 + 1), strict=True):
        assert_same(part.x, first.x)
        assert labels_of(part) == list(map(str, table.label))
        assert (part.schema.inputs, part.schema.rules) == (first.schema.inputs, first.schema.rules)
        for source in f"t.{following}", table.iloc[:, ::-1]:
            _, x, _ = read_inputs(source, part.form)
            assert_same(x[np.arange(len(table))], first.x)

    frame = table.drop(columns=["label", "seen", "hatched"])
    with pytest.warns(UserWarning, match="as missing"):
        schema = frames.schema_of(frame, more_to_come=False)
    assert schema.inputs == {n: k for n, k in first.schema.inputs.items() if n != "hatched"}
    assert_same(frames.encoded(frame, schema, learning=False)[0], inputs.drop(columns="hatched"))


def test_a_schema_without_rules_reads_as_it_always_has():
    inputs = {"id": None, "depth": None, "ringed": ["FALSE", "TRUE"]}
    stored = {"names": [*inputs, "y"], "header": True, "label": "y", "inputs": inputs}
    rows = [[2**24 + i, [-999, i][i % 2], i % 2, 1 - i % 2] for i in range(30)]
    lines = [
        f"{a},{b},{['TRUE', 'FALSE'][c]},{'Total' if a == 2**24 + 29 else 'true'}"
        for a, b, c, _ in rows
    ]
    Path("t.csv").write_text("\n".join(["id,depth,ringed,y", *lines]))
    for growing in False, True:
        part = read(
            "t.csv",
            like=InputForm.from_json({"shape": [4], "dtype": "float32", "schema": stored}),
            growing=growing,
        )
        assert_same(part.x, rows)
        assert part.classes == ["true", "Total"]


def workbook(hidden=(), merged=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
        page.sheet_state = "hidden" if name in hidden else "visible"
        for cells in merged:
            page.merge_cells(cells)
    book.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    "other",
    [
        {"first": [["Ringed in 2024"], ["Ask Ann"]]},
        {"Notes": [["column", "meaning"], ["wing", "in cm"]]},
        {"old": [*BIRDS, [9, "sea", "gull"]], "hidden": ["old"]},
    ],
)
def test_the_one_table_of_a_workbook(other):
    part = read(workbook(**other, birds=BIRDS))
    assert labels_of(part) == ["wren", "swift"] and any("'birds'" in n for n in part.notes)


def test_several_tables_need_a_choice():
    workbook(monday=BIRDS, tuesday=[BIRDS[0], *BIRDS[2:] * 5, *[[9, "sea", "gull"]] * 5])
    with pytest.raises(InputError, match=r"\['monday', 'tuesday'\]; choose one with --sheet"):
        read("t.xlsx")
    assert load("t.xlsx", sheet="tuesday").classes == ("gull", "swift")
    with pytest.raises(InputError, match="did you mean 'tuesday'"):
        read("t.xlsx", sheet="tusday")
    with pytest.raises(InputError, match="--sheet"):
        read(written({"x": [1], "y": ["a"]}), sheet="monday")
    with pytest.raises(InputError, match="is empty"):
        read(workbook())


def test_a_formula_without_a_value():
    with pytest.raises(InputError, match="cell A4: its formula has no stored value"):
        read(workbook(birds=[*BIRDS, ["=A2*2", "wood", "wren"]]))


def test_merged_cells():
    rows = [["Birds"], ["left", "right", "species"], [1, 2, "wren"], [3, None], [5, 6, "swift"]]
    part = read(workbook(birds=rows, merged=["A1:C1", "C3:C4", "A4:B4"]))
    assert_same(part.x, [[1, 2], [3, 3], [5, 6]])
    assert labels_of(part) == ["wren", "wren", "swift"]


ARFF = """% a remark
@RELATION birds
@attribute\t"wing, left"\treal % in cm
@attribute site {wood, 'town hall', "it's 5%"}
@attribute species{wren,swift}
@data % and now
1.5,wood,wren % a remark, with 'a quote
2\t'town hall'\tswift%another
  % 9,wood,wren
?, "it's 5%", wren, {2}
3 'it\\'s 5%' "swift"
{0 4, 2 swift}
5,?,wren
"""


def test_arff_as_weka_reads_it():
    Path("t.arff").write_text(ARFF)
    part = read("t.arff")
    assert part.schema.inputs == {"wing, left": None, "site": ["it's 5%", "town hall", "wood"]}
    sites = np.eye(4)[[2, 1, 0, 0, 2, 3], :3]
    assert_same(part.x, np.c_[[1.5, 2, np.nan, 3, 4, 5], sites])
    assert labels_of(part) == ["wren", "swift", "wren", "swift", "swift", "wren"]
    for line in "6,town hall,wren", "6,'wood,wren", "{7 1}":
        Path("t.arff").write_text(ARFF + line)
        with pytest.raises(InputError, match="line 14: it needs 3 values"):
            read("t.arff")


def test_json_lines_whose_keys_vary():
    lines = '{"y": "01"}\n\n{"a": 1, "b": 2, "y": "1"}\n{"y": "1", "c": 3, "a": null}\n'
    Path("t.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    part = read("t.jsonl.gz")
    assert_same(part.x, [[np.nan] * 3, [np.nan, 1, 2], [3, np.nan, np.nan]])
    assert labels_of(part) == ["01", "1", "1"]
    Path("t.jsonl").write_text(lines + '{"a": 1\n')
    with pytest.raises(InputError, match=r"t\.jsonl, line 5"):
        read("t.jsonl")


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_a_column_of_vectors(form):
    vectors = [[1.0, 2.0, 3.0], None, [4.0, 5.0, 6.5]]
    table = pd.DataFrame({"embedding": vectors, "size": [7, 8, 9], "y": list("aba")})
    part, want = read(written(table, form)), [[1, 2, 3, 7], [*[np.nan] * 3, 8], [4, 5, 6.5, 9]]
    assert_same(part.x, want)
    assert part.schema.input_names() == [*["embedding"] * 3, "size"]
    assert_same(read_inputs(table, part.form)[1], want)
    schema = frames.schema_of(frame := table.drop(columns="y"), more_to_come=True)
    assert_same(frames.encoded(frame, schema, learning=True)[0], want)
    with pytest.raises(InputError, match=r"3, column 'embedding'.*not a vector of 3"):
        read(written(table.assign(embedding=[*vectors[:2], [1.0]]), form))
    with pytest.raises(InputError, match="'embedding' holds lists"):
        read(written(table.iloc[:, ::-1], form))


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_what_surrounds_a_header(form):
    top = [["Exported by", "Ann"], ["size"], ["wing", "mass", "age", "species"], ["cm", "g"]]
    rows = [*top, [4.5, 9, 1, "wren"], [17, 40, 2, "swift"]]
    table = pd.DataFrame([row + [None] * (4 - len(row)) for row in rows], dtype=object)
    (table.to_csv if form == "csv" else table.to_excel)(f"t.{form}", header=False, index=False)
    part = read(f"t.{form}")
    assert_same(part.x, [[4.5, 9, 1], [17, 40, 2]])
    assert list(part.schema.inputs) == top[2][:3] and any("units" in n for n in part.notes)
