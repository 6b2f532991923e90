"""Tables and images as they are really published."""

import gzip
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import examples, save_photos
from PIL import Image
from test_tables import HEADER, ROWS, X, Y, assert_holds, changed, saved, text

import ccgjax
from ccgjax import InputError, cli
from ccgjax.data import load
from ccgjax.data.preprocess import inference

pytestmark = pytest.mark.usefixtures("workplace")
PRICES = "price;kind\n" + "1.058;a\n659;b\n1.223;a\n" * 9
ARFF = (
    "% birds\n@RELATION b\n@attribute length real\n@attribute 'größe' NUMERIC\n"
    "@attribute colour {red, blue}\n@attribute species {cat,'émeu',dog}\n\n@DATA\n% a, b\n"
) + text(ROWS).replace("émeu", "'émeu'")


def column(values, name="c"):
    return saved(f"n,{name},y\n" + "".join(f"{i / 4},{v},{i % 2}\n" for i, v in enumerate(values)))


def warnings_of(data):
    return " ".join(note for note in data.notes if note.startswith("Warning"))


def zipped(name, *paths):
    with zipfile.ZipFile(name, "w") as archive:
        for path in paths:
            archive.write(path)
    return name


def excel():
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"length": float})
    frame.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    return "t.xlsx"


@pytest.mark.parametrize(
    "make",
    [
        lambda: saved(text([HEADER, *([f'"r{i}"', *r] for i, r in enumerate(ROWS))], " "), "t.txt"),
        lambda: saved(text([HEADER, *([str(i), *r] for i, r in enumerate(ROWS))], "\t")),
        lambda: saved(" " + text(delimiter="   ", end=" \n "), "t.dat"),
        lambda: saved(text(end=";\n")),
        lambda: saved(text(ROWS, " ", ";\n"), "t.data"),
        lambda: saved(ARFF, "t.arff"),
        lambda: saved(gzip.compress(ARFF.encode()), "t.arff.gz"),
        lambda: zipped("t.csv.zip", saved(text())),
        excel,
    ],
)
def test_more_forms_give_the_same_examples(make):
    assert_holds(load(make()))


def test_a_thousands_mark_that_could_be_a_decimal_one():
    with pytest.raises(
        InputError, match=r"line 2.*1\.058 or 1058\. Give --decimal \. for the first"
    ):
        load(saved(PRICES))
    for mark, want in [(",", 1058), (".", 1.058)]:
        assert examples(load("t.csv", decimal=mark))[0][0, 0] == np.float32(want)
    ccgjax.run("t.csv", "run", method="lda", decimal=",")
    run, new = ccgjax.load_run("run"), saved("price;id\n1.100;7\n", "new.csv")
    assert run.predict(new)[0] == "a"  # as the training data marked its thousands
    assert [run.predict(new, decimal=mark)[0] for mark in ",."] == ["a", "b"]


def test_the_first_fraction_comes_late():
    start = "x;y\n" + "1;a\n2;b\n" * 600
    for cell in ("1.5", "1,5"):
        assert examples(load(saved(f"{start}{cell};a\n")))[0][-1, 0] == 1.5
    with pytest.raises(InputError, match=r"line 1202.*--decimal"):
        load(saved(f"{start}1.500;a\n"))


def test_mostly_missing_numbers_and_identifiers():
    x, _ = examples(load(column(["<NA>", "<NA>", "<NA>", "1.5", "2"] * 10)))
    assert x.shape == (50, 2) and np.isnan(x[:, 1]).mean() == 0.6
    data = load(column(f"name{i}" for i in range(600)))
    assert data.form.shape == (1,) and any("identifier" in note for note in data.notes)


def test_words_for_a_missing_number_are_categories_among_other_words():
    data = load(column(["NA", "EU", "None", "", "null"] * 10))
    assert data.form.schema.inputs["c"] == ["EU", "NA", "None", "null"]
    assert examples(data)[0][:, 1:].sum(0).tolist() == [10] * 4


def test_suspicious_spellings_are_named_when_a_run_starts():
    assert "'wood' and 'wood.'" in warnings_of(load(column(["wood.", "wood", "town"] * 9)))
    assert "'NA' counts as a class" in warnings_of(load(saved(changed(5, 3, "NA"))))
    assert "'250.0' and '250'" in warnings_of(load(saved("x,y\n" + "1,250\n2,250.0\n3,9\n" * 5)))
    with pytest.raises(UserWarning, match="count as one class"):  # the tests make it an error
        ccgjax.run("t.csv", "run", method="lda")
    assert not Path("run").exists()


def test_labels_from_savetxt():
    np.savetxt("t.txt", np.c_[np.arange(120) / 7, np.arange(120) % 12])
    assert load("t.txt").classes == tuple(range(12))


@pytest.mark.parametrize(
    ("encoding", "header", "classes"),
    [
        ("utf-8", "x,y", (">50K", "≤50K")),
        ("cp1252", "Größe,Art", ("Drossel", "Möwe")),
        ("cp1252", "price (£),sold", ("don’t know", "yes")),
        ("cp1251", "вес,вид", ("кот", "собака")),
        ("gb18030", "重量,城市", ("上海", "北京")),
    ],
)
def test_encodings(encoding, header, classes):
    rows = "".join(f"{i / 8},{classes[i % 2]}\n" for i in range(40))
    data = load(saved(f"{header}\n{rows}".encode(encoding)))
    assert data.classes == classes
    assert any("--encoding" in note for note in data.notes) == (encoding != "utf-8")


def test_a_named_encoding():
    saved(("x,y\n" + "1,Gdańsk\n2,Łódź\n" * 9).encode("cp1250"))
    assert load("t.csv", encoding="cp1250").classes == ("Gdańsk", "Łódź")
    with pytest.raises(InputError, match="not text in utf-8"):
        load("t.csv", encoding="utf-8")
    with pytest.raises(InputError, match="unknown --encoding"):
        load("t.csv", encoding="klingon")


def test_a_short_row_is_never_padded():
    rows = [[r[3], *r[:2]] for r in (HEADER, *ROWS)]
    rows[7][2], rows[9] = "", rows[9][:2]
    with pytest.raises(InputError, match="line 10: it has 2 cells"):
        load(saved(text(rows)), label=0)


def test_rows_that_count_are_no_header_at_prediction():
    x = np.random.default_rng(0).normal(size=(30, 3)).round(2)
    saved(text([[*map(str, row), label] for row, label in zip(x, Y, strict=True)]))
    ccgjax.run("t.csv", "run", method="lda")
    assert len(ccgjax.load_run("run").predict(saved("0,1,2\n2,-2,0\n", "new.csv"))) == 2


def test_labels_that_differ_between_the_splits_are_shown():
    with pytest.raises(InputError, match=r"no class in common: train has 'cat'.*test has 'cat\.'"):
        load(saved(text()), test=saved(text([HEADER]) + text(ROWS, end=".\n"), "test.csv"))


LETTERS = [["ABC"[i % 3], str(i * 7 % 11), str(i % 5)] for i in range(60)]


@pytest.mark.parametrize("header", [[], [["label", "x", "y"]], [["Class", "x", "y"]]])
def test_a_label_that_could_be_another_column_must_be_named(header):
    with pytest.raises(InputError, match=r"the label could be .* or .*--label"):
        load(saved(text(header + LETTERS), "letter.csv"))
    assert sorted(load("letter.csv", label=0).classes) == ["A", "B", "C"]
    assert len(load("letter.csv", label=-1).classes) == 5


def test_a_last_column_that_is_as_plainly_the_label_needs_no_name():
    assert len(load(saved(text([["category", "x", "target"], *LETTERS]))).classes) == 5
    worded = [[*row[:2], "yes" if row[2] < "2" else "no"] for row in LETTERS]
    assert sorted(load(saved(text(worded), "worded.data")).classes) == ["no", "yes"]


def test_a_run_that_began_with_the_last_column_keeps_it(monkeypatch):
    saved(text([["class", "x", "y"], *LETTERS]), "letter.csv")
    with monkeypatch.context() as patch:  # as before the choice was asked for
        patch.setattr(inference, "_require_no_rival", lambda *_, **__: None)
        first = ccgjax.run("letter.csv", "run", method="lda")
    assert ccgjax.run("letter.csv", "run", method="lda")["accuracy"] == first["accuracy"]


def test_what_a_parquet_file_declares():
    def write(columns, *labels):
        features = {name: {"names": ["cat", "dog"]} for name in labels}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(pa.table(columns, metadata=metadata), "t.parquet")
        return "t.parquet"

    y, x = [0, 1] * 10, np.arange(20.0)
    assert_holds(load(write({"kind": y, "x": x}, "kind")), x[:, None], ["cat", "dog"] * 10)
    images = {"img": [{"bytes": b"", "path": ""}] * 20, "fine_label": y, "coarse_label": y}
    with pytest.raises(InputError, match="choose one with --label"):
        load(write(images, "fine_label", "coarse_label"))
    pd.DataFrame({"x": x, "y": y}).set_index(pd.Index(x**2, name="id")).to_parquet("t.parquet")
    assert_holds(load("t.parquet"), x[:, None], y)


def colours(data, split="train"):
    """For each label, the strongest channel of its images."""
    split = getattr(data, split)
    channels = split.inputs().mean((1, 2)).argmax(1)
    return {(data.classes[y], int(c)) for y, c in zip(split.y, channels, strict=True)}


@pytest.mark.parametrize(
    ("table", "header", "folders", "suffix"),
    [
        ("train.csv", "image_id,label", ("train_images", "test_images"), ".png"),
        ("labels.csv", "id,breed", ("train", "test"), ""),
        ("answers.tsv", "Bild\tArt", ("pictures", ".hidden"), ".png"),
    ],
)
def test_images_that_a_table_labels(table, header, folders, suffix):
    lines = [header]
    for folder in folders:
        Path("set", folder).mkdir(parents=True)
    for i, colour in enumerate(["red", "blue"] * 10):
        Image.new("RGB", (8, 8), colour).save(f"set/{folders[0]}/{i}.png")
        Image.new("RGB", (8, 8), "green").save(f"set/{folders[1]}/{i}.png")
        lines.append(f"{i}{suffix}{',' if ',' in header else chr(9)}{colour}")
    saved("\n".join(lines), f"set/{table}")
    saved("\n".join(lines[:3]), "set/sample_submission.csv")
    assert colours(load("set/")) == {("red", 0), ("blue", 2)}


def test_tiny_imagenet():
    save_photos("flat", ["red", "blue"], 4)
    for folder in ("train/red", "train/blue", "val/images", "test/images"):
        Path("tiny", folder).mkdir(parents=True)
    lines = []
    for colour in ("red", "blue"):
        shutil.copy(f"flat/{colour}/0.png", f"tiny/val/images/val_{len(lines)}.png")
        shutil.copy(f"flat/{colour}/0.png", f"tiny/test/images/test_{len(lines)}.png")
        shutil.move(f"flat/{colour}", f"tiny/train/{colour}/images")
        saved("0.png\t0\t0\t9\t9\n", f"tiny/train/{colour}/{colour}_boxes.txt")
        lines.append(f"val_{len(lines)}.png\t{colour}\t0\t3\t9\t9\n")
    saved("".join(lines), "tiny/val/val_annotations.txt")
    saved("red\nblue\n", "tiny/wnids.txt")
    saved("red\ta colour, warm\nblue\tanother\n", "tiny/words.txt")
    data = load("tiny/")
    assert colours(data) == colours(data, "test") == {("red", 0), ("blue", 2)}
    assert (len(data.train.y), len(data.test.y), data.test_kind) == (8, 2, "test")
    assert load("tiny/train", test="tiny/val").fingerprint() == data.fingerprint()


def test_a_zip_of_class_folders():
    save_photos("photos", ["red", "blue"])
    archive = zipped("photos.zip", *Path("photos").rglob("*.png"))
    assert load(archive).fingerprint() == load("photos/").fingerprint()


def test_idx_files():
    x, y = np.random.default_rng(0).integers(0, 256, (12, 4, 5), np.uint8), np.uint8([0, 1] * 6)
    Path("mnist").mkdir()
    for split in ("train", "t10k"):
        for name, array in [("images-idx3", x), ("labels-idx1", y)]:
            raw = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            saved(gzip.compress(raw + array.tobytes()), f"mnist/{split}-{name}-ubyte.gz")
    data = load("mnist/")
    np.testing.assert_array_equal(data.test.inputs(), x[..., None])
    assert data.train.y.tolist() == y.tolist() and data.test_kind == "test"
    saved(gzip.compress(raw), "mnist/t10k-labels-idx1-ubyte.gz")
    with pytest.raises(InputError, match="no whole IDX file"):
        load("mnist/")


@pytest.mark.parametrize("suffix", ["tif", "jpg"])
def test_a_rotation_tag_is_applied_once(suffix):
    (tags := Image.Exif())[0x0112] = 6
    for name in ("a", "b"):
        Path("photos", name).mkdir(parents=True)
        for i in range(5):
            Image.new("RGB", (30, 20)).save(f"photos/{name}/{i}.{suffix}", exif=tags)
    assert load("photos/").form.shape == (30, 20, 3)


def test_a_damaged_cache_is_decoded_again(monkeypatch, tmp_path):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path / "cache"))
    load(saved(text()))
    (entry,) = Path("cache/data").glob("*.bin")
    entry.write_bytes(bytes(64) + entry.read_bytes()[64:])
    assert_holds(load("t.csv"))


def test_a_cache_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", os.path.abspath(saved("a file", "cache")))  # noqa: PTH100
    assert_holds(load(saved(text())), X)


def test_inspect(capsys):
    assert cli.main(["inspect", saved(changed(6, 0, "99999").replace("red", "red.", 1))]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "24 training and 6 held-out examples" in shown and "émeu 8 2" in shown
    assert "colour 3 categories" in shown and "'red' and 'red.'" in shown
    assert "scaled by rank: 'length'" in shown
