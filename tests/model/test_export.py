"""An exported file predicts as its model does, and holds only what it needs."""

import json
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import save_backbone, save_blobs, save_photos
from PIL import Image
from text_helpers import save_encoder, tickets

import ccgjax
from ccgjax import InputError
from ccgjax._fast import beam, packed
from ccgjax.bayes import forest, scaling
from ccgjax.common.rows import nodes_of
from ccgjax.data.forms import InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.preprocess.columns import encode_block
from ccgjax.data.readers.tables.cells import Sheet
from ccgjax.data.schema import Schema
from ccgjax.model.export import export, formats
from ccgjax.model.export.graph import flattened
from ccgjax.model.export.inputs import inputs_for

pytest.importorskip("jax2onnx")  # which needs a newer JAX than ccgjax does
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("workplace")
PAGE = (Path(__file__).parents[2] / "docs/how-to/export.md").read_text("utf-8")
PHOTOS, TEXT, NGRAMS, TABLE, IN_JAX = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)
SMALL_FOREST = {"trees": 2, "depth": 2}


def learnt(data, method, **flags):
    ccgjax.run(data, "run", method=method, **{"setting": "shuffled"} | flags)
    return ccgjax.load_run("run")


def outputs_of(path, *inputs):
    if path.endswith(".jax"):
        return jax.export.deserialize(bytearray(Path(path).read_bytes())).call(*inputs)
    session = onnxruntime.InferenceSession(path)
    found = session.run(
        None, {a.name: x for a, x in zip(session.get_inputs(), inputs, strict=True)}
    )
    return {a.name: x for a, x in zip(session.get_outputs(), found, strict=True)}


def assert_predicts(path, want, *inputs):
    found = outputs_of(path, *inputs)
    np.testing.assert_allclose(found["probabilities"], want, atol=1e-4)
    np.testing.assert_array_equal(found["label"], want.argmax(1))


def program(code):
    exec(code, names := {})
    return names


def measurements(seed, rows):
    """Classes that overlap, so that probabilities are not all 0 or 1. One column is wild."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 6)) + (y := np.arange(rows) % 3)[:, None] / 2
    return np.float32(np.c_[50 + 9 * x[:, 1:], np.exp(3 * x[:, 0])]), y


def rows_in(contents, rows):
    """How many have all their values somewhere in these bytes, in any order, up to rounding."""
    shifted = (contents[at : at + (len(contents) - at) // 4 * 4] for at in range(4))
    bits = np.concatenate([np.frombuffer(each, np.int32) for each in shifted])
    near = np.float32(rows).view(np.int32)[..., None] + np.arange(-4, 5)
    return np.isin(near, bits).any(-1).all(-1).sum()


@pytest.mark.parametrize(
    ("method", "flags", "keeps_rows"),
    [
        ("committee", SMALL_FOREST, True),
        ("bof", {"trees": 2, "depth": (7, 8), "cutoff": 0.25}, True),
        ("deepccg", {"width": 8}, True),
        ("er", {"width": 8}, True),
        ("random-lda", {"random_features": 12}, False),
        ("class-means", {}, False),
    ],
)
def test_a_file_predicts_as_its_model_and_holds_rows_only_if_it_says_so(method, flags, keeps_rows):
    (x, y), (new, _) = measurements(0, 210), measurements(1, 40)
    np.savez("rows.npz", x_train=x, y_train=y, x_test=new, y_test=y[:40])
    run, new[::3, 1] = learnt("rows.npz", method, **flags), np.nan
    model = run._model
    scalers = filter(None, [model.encoding.scaler, *nodes_of(scaling.Scaler, run.state)])
    forms = [x, *(scaling.standardise(scaler, x) for scaler in scalers)]
    state = b"".join(np.asarray(a).tobytes() for a in jax.tree.leaves(run.state))
    assert any(rows_in(state, rows) > 20 for rows in forms) == keeps_rows

    for path in ["rows.onnx", "rows.jax"]:
        notes = export(model, path)
        assert_predicts(path, run.predict_proba(new), new)
        held = max(rows_in(Path(path).read_bytes(), rows) for rows in forms)
        if method == "committee":
            assert held > 100 and "holds training rows" in notes[0]
        else:
            assert (held, notes) == (0, [])


def loans(seed, rows):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    seconds = pd.to_timedelta(rng.integers(40, size=rows) + 10 * y, "s")
    table = {
        "when": pd.Timestamp("2024-05-01 12:00") + seconds,
        "site": np.array(["wood", "town", "côte"])[(y + rng.integers(2, size=rows))],
        "age": np.where(np.arange(rows) % 7, rng.normal(40 + 3 * y, 5).round(1), -999),
    }
    return (
        pd.DataFrame(table).mask(rng.random((rows, 3)) < 0.1).assign(label=np.r_[["no", "sí"]][y])
    )


def test_the_manuals_table_program_with_times_codes_and_categories():
    loans(0, 150).to_csv("loans.csv", index=False)
    loans(1, 30).replace("wood", "moor").to_csv("new.csv", index=False)
    run = learnt("loans.csv", "lda", keep=["when"])
    rules = run._model.encoding.form.schema.rules
    assert "offset" in rules["when"] and rules["age"]["missing"] == [-999]
    with pytest.warns(match="'moor' is not in the training data"):
        want = run.predict_proba("new.csv")

    for path in ["loans.onnx", "loans.jax"]:
        assert "takes float64" in export(run._model, path)[0]
    names = program(TABLE)
    assert names["about"]["classes"] == ["no", "sí"]
    np.testing.assert_allclose(names["probabilities"], want, atol=1e-4)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64():
        assert_predicts("loans.jax", want, names["columns"])
    loans(1, 30).assign(age="$1,640").to_csv("new.csv", index=False)
    with pytest.raises(ValueError, match="1,640"):
        program(TABLE)


@pytest.mark.parametrize("blank_is_missing", [False, True])
def test_hashed_and_later_categories_and_vectors_are_read_as_the_reader_does(blank_is_missing):
    inputs = {"a": ["p", "q", "r"], "v": None, "b": ["x"], "new": None, "n": None}
    rules = {"v": {"length": 2}, "new": {"unseen": True}, "n": {"missing": [99.9, "none"]}}
    later = [["b", "y"], ["a", "s"]]
    schema = Schema(list(inputs), True, None, inputs, {"a": 2}, blank_is_missing, rules, later)
    cells = {"a": ["q", "r", "s", None], "v": [[1, 2]] * 4, "b": ["y", "x", "y", "z"]}
    cells = pd.DataFrame(cells | {"new": 5.0, "n": [99.9, 1, 2, np.nan]})
    want = encode_block(Sheet(Path(), schema.names, True, None, "."), cells, schema, range(5), {})
    given = [[1, 1, 2, 1, 5, 99.9], [2, 1, 2, 0, 5, 1], [3, 1, 2, 1, 5, 2]]
    given.append([np.nan, 1, 2, 2, 5, np.nan])
    found = inputs_for(InputForm((schema.width(),), "float32", schema), None)
    np.testing.assert_array_equal(jax.jit(found.as_read)(np.float32(given)), want)
    assert found.about["columns"][0]["categories"] == ["p", "q", "r", "s"]


def test_the_manuals_photo_programs_on_a_backbone_with_familiarity(capsys):
    save_backbone("weights")
    save_photos("photos", ["red", "blue"], count=6)
    run = learnt("photos", "ranpac", backbone="weights", backbone_size=16, random_features=10)
    Image.open("photos/red/0.png").resize((40, 25)).save("new.jpg")
    cumsum = jnp.cumsum

    def familiarity(z):
        return jnp.searchsorted(jnp.linspace(0, 9, 900), z.mean(1)) / 900

    assert export(run._model, "birds.onnx", familiarity) == []
    assert jnp.cumsum is cumsum

    capsys.readouterr()
    pixels = program(PHOTOS)["pixels"]
    assert capsys.readouterr().out == "red\n"
    assert_predicts("birds.onnx", run.predict_proba("new.jpg"), pixels)
    found = outputs_of("birds.onnx", pixels)["familiarity"]
    np.testing.assert_allclose(found, familiarity(run.embed("new.jpg")), atol=1e-4)
    assert 0 < found < 1


def test_a_convolutional_network():
    save_photos("photos", ["red", "blue"], count=5, size=(10, 9))
    run = learnt("photos", "sgd", net="convnet", width=2, learning_rate=1e-3)
    export(run._model, "net.onnx")
    pixels = np.random.default_rng(0).integers(256, size=(3, 9, 10, 3), dtype=np.uint8)
    assert_predicts("net.onnx", run.predict_proba(pixels), pixels)


def test_the_manuals_jax_program_and_a_class_of_one_example():
    save_photos("photos", ["red", "blue"], count=5, size=(4, 3))
    save_photos("photos", ["green"], count=1, size=(4, 3))
    run = learnt("photos", "class-means", test="photos")
    (note,) = export(run._model, "birds.jax")
    assert "one example" in note and "green" in note and "red" not in note
    names = program(IN_JAX)
    assert names["about"]["classes"] == list(run.classes)
    assert names["model"].platforms == ("cpu", "cuda", "tpu")
    assert_predicts("birds.jax", run.predict_proba(names["pixels"]), names["pixels"])


def test_the_manuals_text_program():
    save_encoder("tiny")
    pd.DataFrame(tickets()).to_csv("tickets.csv", index=False)
    run = learnt("tickets.csv", "class-means", backbone="tiny", calibrate=False)
    for path in ["intents.onnx", "intents.jax"]:
        export(run._model, path)
    tokenizer = program(NGRAMS + TEXT)["tokenizer"]
    for texts in [["fee"], ["My card, lost", "pin " * 50, "why"]]:
        tokens = tokenizer.encode_batch(texts)
        ids, mask = np.int32([t.ids for t in tokens]), np.int32([t.attention_mask for t in tokens])
        for path in ["intents.onnx", "intents.jax"]:
            assert_predicts(path, run.predict_proba(texts), ids, mask)


@pytest.mark.parametrize("priors", [None, "uniform"])
def test_the_manuals_programs_for_text_with_ngrams_and_columns(priors):
    save_encoder("tiny")
    rows = (
        pd.DataFrame(tickets(60))[:-7]
        .assign(text=lambda r: r.text + " Ｇood😀 कहाँ STRAßE")
        .query("index > 9 or intent == 'fee'")
    )
    blank = ccgjax.Model(backbone="tiny", ngrams=40, random_features=16)
    (model := blank.learn(rows)).export("intents.onnx", priors=priors)
    names = program(NGRAMS + TEXT)
    texts = [*names["texts"], "ＦＥＥ!  कहाँ😀😀\xa0e\u0301", "pin " * 300]
    np.testing.assert_allclose(
        names["probabilities"](texts), model.predict_proba(texts, priors=priors), atol=1e-3
    )

    rows = rows.assign(
        subject=rows.text.str[::-1], n=rows.index % 4 / 2, by=np.where(rows.index % 2, "a", "b")
    )
    (model := blank.learn(rows, label="intent")).export("records.onnx", priors=priors)
    about = json.loads(Path("records.onnx.json").read_text())
    assert [each["name"] for each in about["inputs"]] == ["columns", "ids", "mask", "ngrams"]
    texts = rows[about["texts"]].to_numpy()
    tokens = names["tokenizer"].encode_batch(texts.ravel().tolist())
    ids, mask = (
        np.int32([getattr(t, k) for t in tokens]).reshape(len(rows), 2, -1)
        for k in ("ids", "attention_mask")
    )
    counts = np.float32([names["ngrams"](row, 40) for row in texts])
    columns = np.float32(np.c_[rows.n, rows.by == "b"])
    found = outputs_of("records.onnx", columns, ids, mask, counts)["probabilities"]
    np.testing.assert_allclose(found, model.predict_proba(rows, priors=priors), atol=1e-3)


@pytest.mark.filterwarnings("ignore:The file holds training rows")
@pytest.mark.parametrize("method", ["lda", "committee"])
def test_the_manuals_table_program_on_an_awkward_file_with_classes_that_came_unsorted(method):
    rng, y = np.random.default_rng(0), np.arange(120) % 3
    rows = {
        "cover": np.array(["None", "NA", "Köln", "1.0"])[y + rng.integers(2, size=120)],
        "member": np.where(rng.random(120) < y / 2, "TRUE", "false"),
        "age": np.where(np.arange(120) % 7, rng.normal(40 + 3 * y, 5).round(1).astype(str), "?"),
    }
    rows = pd.DataFrame(rows).assign(label=np.array(["b", "c", "a"])[y])
    for name, part in [
        ("first.csv", rows[y < 2]),
        ("later.csv", rows[y == 2]),
        ("new.csv", rows.replace("Köln", "KO\u0308LN")),
    ]:
        Path(name).write_text(part.to_csv(index=False).replace(",", ", "), "utf-8-sig")
    model = ccgjax.Model(method, **SMALL_FOREST if method == "committee" else {})
    (model := model.learn("first.csv").learn("later.csv", known_rows="new")).export(
        "loans.onnx", priors="uniform"
    )
    names = program(TABLE)
    assert names["about"]["classes"] == list(model.classes) == ["a", "b", "c"]
    np.testing.assert_allclose(
        names["probabilities"], model.predict_proba("new.csv", priors="uniform"), atol=1e-3
    )
    assert [a.shape for a in outputs_of("loans.onnx", names["columns"][:0]).values()] == [
        (0, 3),
        (0,),
        (0,),
    ]


def test_the_manuals_photo_program_on_awkward_files_and_no_photos_at_all():
    save_backbone("weights")
    save_photos("photos", ["red", "blue"], count=6)
    model = ccgjax.Model(backbone="weights", backbone_size=16, random_features=16).learn("photos")
    model.export("birds.onnx")
    noise = np.random.default_rng(0).integers(256, size=(70, 50, 4), dtype=np.uint8)
    Image.fromarray(noise[..., :3]).save("new.jpg")
    names, exif = program(PHOTOS), Image.Exif()
    exif[0x0112] = 6
    for mode, suffix in [
        ("RGBA", "png"),
        ("P", "gif"),
        ("LA", "png"),
        ("CMYK", "jpg"),
        ("L", "jpg"),
        ("RGB", "webp"),
    ]:
        Image.fromarray(noise).convert(mode).save(file := f"{mode}.{suffix}", exif=exif)
        np.testing.assert_array_equal(
            names["pixels_of"](file), read_inputs(file, model._learnt.form)[1][[0]][0]
        )
    assert outputs_of("birds.onnx", np.zeros((0, 16, 16, 3), np.uint8))["probabilities"].shape == (
        0,
        2,
    )


def test_task_labels_are_an_input_and_bfloat16_becomes_float32():
    save_blobs()
    run = learnt("blobs.npz", "sgd", setting="disjoint", tasks=2, width=8, precision="bfloat16")
    first, second = export(run._model, "blobs.onnx")
    assert "float32" in first and "task" in second
    x = np.eye(8, dtype=np.float32)[:2]
    want = np.r_[run.predict_proba(x[:1], task=1), run.predict_proba(x[1:], task=0)]
    found = outputs_of("blobs.onnx", x, np.int32([1, 0]))["probabilities"]
    np.testing.assert_allclose(found, want, atol=0.02)
    about = onnxruntime.InferenceSession("blobs.onnx").get_modelmeta().custom_metadata_map["about"]
    assert json.loads(about)["tasks"] == run._model.problem.tasks


def test_a_failure_names_its_cause_and_leaves_the_old_file(monkeypatch):
    save_blobs()
    model = learnt("blobs.npz", "class-means")._model
    Path("out/folder.jax").mkdir(parents=True)
    Path("out/old.onnx").write_text("old")

    def refuses(path, message, familiarity=None):
        with pytest.raises(InputError, match=message):
            export(model, path, familiarity)

    def on_the_host(z):
        return jax.pure_callback(np.sin, z[:, 0], z[:, 0], vmap_method="expand_dims")

    refuses("out/new.pt", "must end in .onnx or .jax")
    refuses("out/folder.jax", "it is a folder")
    refuses("out/absent/new.jax", "there is no folder")
    refuses("out/old.onnx", "class-means cannot be exported as .onnx.*callback", on_the_host)
    refuses("out/new.jax", "class-means cannot be exported as .jax.*callback", on_the_host)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "jax2onnx", None)
        refuses("out/old.onnx", "needs the extra")
    right = formats.FORMATS[".onnx"]
    wrong = right._replace(run=lambda file, made, rows: right.run(file, made, [-rows[0]]))
    monkeypatch.setitem(formats.FORMATS, ".onnx", wrong)
    refuses("out/old.onnx", "gives other predictions")
    assert sorted(path.name for path in Path("out").iterdir()) == ["folder.jax", "old.onnx"]
    assert Path("out/old.onnx").read_text() == "old"


def test_the_operations_that_are_rewritten_for_onnx_compute_the_same():
    def f(weights, x):
        window = (1, 3, 2), (1, 2, 1), [(0, 0), (1, 2), (0, 1)], (1, 2, 1), (1, 1, 2)
        most = jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window)
        total = jax.lax.reduce_window(x, 0.0, jax.lax.add, *window)
        last, steps = jax.lax.scan(lambda c, w: (c * w + 1, c), x, weights, reverse=True)
        padded = jax.lax.pad(x, 3.0, [(0, 0, 0), (-1, 2, 1), (1, 0, 0)])
        return [most, total, padded, last, steps.swapaxes(0, 1)]

    x, weights = np.float32(np.random.default_rng(0).normal(size=(2, 5, 4))), jnp.arange(3.0)
    spec = jax.ShapeDtypeStruct(x.shape, x.dtype)
    flat, _ = flattened(f, weights, [spec], formats.FORMATS[".onnx"].rewrites)
    assert not re.search("scan|reduce_window|pad", str(jax.make_jaxpr(flat)(x)))
    for found, want in zip(jax.jit(flat)(x), jax.jit(f)(weights, x), strict=True):
        np.testing.assert_allclose(found, want, atol=1e-5)


@pytest.mark.parametrize("kind", [(None, None, False), (2, 3, False), (3, None, True)])
def test_a_beam_predicts_as_the_plain_pruned_trees_do(kind):
    rng, known = np.random.default_rng(0), np.array([True, True, False, True])
    plain = forest.prior(jax.random.key(0), forest.ForestShape(2, 5, 4, 4, *kind), 1.0)
    alpha = np.float32(rng.random(plain.trees.alpha.shape))
    plain, x = plain._replace(trees=plain.trees._replace(alpha=alpha)), rng.normal(size=(50, 4))
    want = forest.predict_each(plain, jnp.float32(x), known, "posterior", 0.12)
    found = jax.jit(beam.predict_each)(packed.pack(plain, 0.12), x, known)
    np.testing.assert_allclose(found, want, atol=1e-5)
