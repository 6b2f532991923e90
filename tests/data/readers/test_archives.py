"""Arrays and images that come packed: .npz, CIFAR's archives and Hugging Face's Parquet."""

import io
import json
import pickle
import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import examples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import ccgjax
from ccgjax import InputError
from ccgjax.data import limits, load

pytestmark = pytest.mark.usefixtures("workplace")

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
NAMES, Y = ["ship", "frog", "deer"], np.arange(12) % 3


def assert_holds_the_pictures(data):
    for split, rows in [(data.train, slice(10)), (data.test, slice(10, 12))]:
        np.testing.assert_array_equal(split.inputs(), PIXELS[rows])
        assert [data.classes[c] for c in split.y] == [NAMES[c] for c in Y[rows]]


@given(
    arrays.arrays(
        st.sampled_from(["u1", "?", "i2", ">i4", "f2"]),
        arrays.array_shapes(max_dims=3).map(lambda shape: (10, *shape)),
    ),
    st.sampled_from([[7, -1], ["a", "é"], [b"a", b"b"], [True, False]]),
    st.sampled_from([np.savez, np.savez_compressed]),
    st.sampled_from("CF"),
)
def test_any_npz_comes_back(x, labels, save, order):
    save("a.npz", x=np.asarray(x, order=order), y=labels * 5)
    got_x, got_y = examples(load("a.npz"))
    np.testing.assert_array_equal(got_x, x if x.dtype == np.uint8 else np.float32(x))
    assert got_y == [c.decode() if isinstance(c, bytes) else c for c in labels * 5]


def test_an_npz_of_objects_is_not_unpickled():
    np.savez("a.npz", x=np.eye(10), y=np.array([{}] * 10))
    with pytest.raises(InputError, match=r"cannot read a\.npz"):
        load("a.npz")


def cifar_files(edition):
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(12, -1)
    ten = edition.startswith("cifar-10-")
    names = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"] if ten else ["train", "test"]
    cuts = dict(zip(names, np.split(np.arange(12), 6 if ten else [10]), strict=True))
    if "bin" in edition:
        records = np.column_stack([*[Y * 0] * (not ten), Y, planes]).astype(np.uint8)
        meta = "batches.meta.txt" if ten else "fine_label_names.txt"
        files = {f"{name}.bin": records[rows].tobytes() for name, rows in cuts.items()}
        return files | {meta: "\n".join([*NAMES, "", ""]).encode()}
    fine = b"" if ten else b"fine_"
    files = {n: {b"data": planes[r], fine + b"labels": Y[r].tolist()} for n, r in cuts.items()}
    files["batches.meta" if ten else "meta"] = {fine + b"label_names": [n.encode() for n in NAMES]}
    return {name: pickle.dumps(content, 2) for name, content in files.items()}


@pytest.mark.parametrize(
    "edition",
    ["cifar-10-batches-bin", "cifar-100-binary", "cifar-10-batches-py", "cifar-100-python"],
)
def test_cifar_packed_unpacked_and_cut_short(edition):
    (folder := Path("data", edition)).mkdir(parents=True)
    for name, content in cifar_files(edition).items():
        (folder / name).write_bytes(content)
    with tarfile.open("c.tar.gz", "w:gz") as tar:
        tar.add(folder, edition)
    for source in (folder, folder.parent, "c.tar.gz"):
        assert_holds_the_pictures(load(source))

    for source, file in [(folder, next(folder.glob("test*"))), ("c.tar.gz", Path("c.tar.gz"))]:
        file.write_bytes(file.read_bytes()[:4000])
        with pytest.raises(InputError, match=file.name):
            load(source)


def save_shard(path, rows, labels=None, spoil=None):
    def encoded(row):
        Image.fromarray(PIXELS[row]).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue()[: 99 if row == spoil else None], "path": None}

    features = {"img": {"_type": "Image"}, "label": {"names": NAMES, "_type": "ClassLabel"}}
    table = pa.table(
        {"label": labels or Y[rows], "img": [encoded(row) for row in rows]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def test_hugging_faces_image_layout():
    save_shard("set/data/train-00000-of-00002.parquet", range(6))
    save_shard("set/data/train-00001-of-00002.parquet", range(6, 10))
    save_shard("set/data/validation-00000-of-00001.parquet", range(10, 12))
    save_shard("set/data/test-00000-of-00001.parquet", range(3), labels=[-1] * 3)
    assert_holds_the_pictures(load("set/"))
    assert load("set/", image_size=9).form.shape == (9, 9, 3)

    save_shard("set/data/train-00001-of-00002.parquet", range(6, 10), spoil=8)
    with pytest.raises(InputError, match=r"train-00001-of-00002\.parquet, row 3"):
        load("set/")


def test_limits_are_refused_before_any_decoding(monkeypatch):
    save_shard("set.parquet", range(12), spoil=0)
    with pytest.raises(InputError, match="from 1 to 2048"):
        load("set.parquet", image_size=10**5)
    monkeypatch.setattr(limits, "DECODED_BYTES", 1000)
    with pytest.raises(InputError, match="once decoded"):
        load("set.parquet", image_size=32)


def test_data_is_streamed_from_disk():
    x = np.zeros((20_000, 50, 50), np.uint8)
    np.savez_compressed("a.npz", x=x, y=np.arange(len(x)) % 4)
    tracemalloc.start()
    data = load("a.npz")
    rows = sum(batch.mask.sum() for batch in ccgjax.data.shuffled(data, batch_size=100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 16_000 and peak < x.nbytes / 2


def test_a_damaged_cache_is_rebuilt(monkeypatch, tmp_path):
    monkeypatch.setenv("CCGJAX_CACHE_DIR", str(tmp_path))
    np.savez("a.npz", x=PIXELS, y=Y)
    load("a.npz")
    (entry,) = tmp_path.glob("data/*.bin")
    for size in (5000, 3):
        entry.write_bytes(entry.read_bytes()[:size])
        np.testing.assert_array_equal(examples(load("a.npz"))[0], PIXELS)


@pytest.mark.parametrize(
    "names",
    [
        "train_images train_labels test_images test_labels",
        "X_train y_train X_test y_test",
        "train_x train_y val_x val_y",
        "trainData trainTargets testData testTargets",
    ],
)
def test_the_usual_names_in_an_npz(names):
    x, y = np.arange(24, dtype=np.uint8).reshape(6, 2, 2), np.arange(6)[:, None] % 2
    np.savez("a.npz", **dict(zip(names.split(), [x, y, x[:2] + 1, 1 - y[:2]], strict=True)))
    data = load("a.npz")
    np.testing.assert_array_equal(data.train.inputs(), x)
    np.testing.assert_array_equal(data.test.inputs(), x[:2] + 1)
    assert (data.train.y.tolist(), data.test.y.tolist()) == ([0, 1] * 3, [1, 0])


def test_an_npz_takes_its_test_set_before_its_validation_set_and_needs_labels():
    arrays = {}
    for size, split in enumerate(["val", "test", "train"], 2):
        arrays |= {f"{split}_images": np.eye(size, 4), f"{split}_labels": np.arange(size) % 2}
    np.savez("a.npz", **arrays)
    assert len(load("a.npz").test.y) == 3
    np.savez("a.npz", train_images=np.eye(4))
    with pytest.raises(InputError, match="has the arrays train_images, but needs"):
        load("a.npz")
