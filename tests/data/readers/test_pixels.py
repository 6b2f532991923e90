"""Deep and wide images: the same pixels in training, in later data and in predictions."""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_equal, save_backbone
from PIL import Image, ImageOps

import ccgjax
from ccgjax.data import load
from ccgjax.data.forms import Expected, InputForm
from ccgjax.data.inputs import read_inputs
from ccgjax.data.readers.images.folders import read_folder
from ccgjax.data.readers.options import Pixels, ReadOptions
from ccgjax.data.sources import reconcile

pytestmark = pytest.mark.usefixtures("workplace")


def save(path, values, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if values.dtype != np.uint16 or values.ndim == 2:
        return Image.fromarray(values).save(path, **options)

    def chunk(content):  # Pillow writes no 16-bit colour
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"])
    return Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def save_levels(folder, levels, dtype=np.uint16, suffix="png", shape=(8, 8)):
    for name, level in zip("abc", levels, strict=False):
        for i in range(5):
            save(f"{folder}/{name}/{i}.{suffix}", np.full(shape, level, dtype))


def every(x):
    return x[np.arange(len(x))]


def part(folder, like=None, **options):
    return read_folder(Path(folder), Expected(like).passed_on(ReadOptions(**options)))["train"]


def predicted(source, form):
    return every(read_inputs(source, form)[1])


def shades(x):
    return np.unique(x).tolist()


@pytest.mark.parametrize(
    ("levels", "dtype", "suffix", "shape"),
    [
        ((20, 60, 100), np.uint16, "png", (8, 8)),
        ((20, 60, 100), np.uint16, "tif", (8, 8)),
        ((200, 600, 1000), np.uint16, "png", (8, 8, 3)),
        ((-1000, 0, 1000), np.int32, "tif", (8, 8)),
        ((0.0, 2**-10, 2**-9), np.float32, "tif", (8, 8)),
        ((250.0, 275.0, 300.0), np.float32, "tif", (1, 8)),
    ],
)
def test_the_range_in_use_is_kept_for_all_later_images(levels, dtype, suffix, shape):
    save_levels("set", levels, dtype, suffix, shape)
    save_levels("later", levels[1:2], dtype, suffix, shape)
    data = load("set/", test="later/")
    assert [shades(data.train.inputs()[data.train.y == y]) for y in range(3)] == [[0], [128], [255]]
    form = InputForm.from_json(json.loads(json.dumps(data.form.as_json())))
    assert form.pixels == Pixels(True, (levels[0], levels[2]))
    array = np.full((2, *shape), levels[1], dtype)
    for x in (data.test.inputs(), predicted("later", form), predicted(array, form)):
        assert shades(x) == [128]


def test_a_data_set_with_other_levels_does_not_continue_a_model():
    save_levels("set", (20, 60, 100))
    save_levels("later", (60, 100))
    with pytest.raises(ccgjax.InputError, match="other levels than the model's; give its path"):
        reconcile("later", load("later/"), load("set/").form)


def test_deep_colours_and_their_transparency():
    values = np.full((4, 4, 4), (0, 256, 1020, 65535), np.uint16)
    values[0, :, 3] = 0
    save("set/a/0.png", values)
    assert every(part("set").x)[0, :2, 0].tolist() == [[255, 255, 255], [0, 64, 255]]


@pytest.mark.parametrize("odd", [65535.0, -3.4e38, np.nan, np.inf])
def test_a_hot_or_missing_pixel_does_not_set_the_range(odd):
    save_levels("set", (20, 60, 100), np.float32, "tif")
    (values := np.full((8, 8), 60, np.float32))[3, 3] = odd
    save("set/b/0.tif", values)
    assert part("set").pixels.levels == (20, 100)


def test_a_set_of_one_level_is_grey():
    save_levels("set", (20,))
    assert shades(every(part("set").x)) == [128]


def test_later_images_that_the_levels_do_not_suit_are_named():
    save_levels("set", (20, 60, 100))
    save_levels("later", (60, 900))
    save_levels("plain", (20, 60), np.uint8)
    for first, count in [("set", 5), ("plain", 10)]:
        (note,) = part("later", like=part(first).form).notes
        assert note.startswith(f"Warning: {count} of the images, such as later")


def save_wide(folder, shape=(60, 240)):
    """The classes differ only near the left edge, or the top."""
    for name, shade in [("dark", 0), ("light", 255)]:
        values = np.full((*shape, 3), 100, np.uint8)
        values[tuple(slice(side // 8 if side == max(shape) else side) for side in shape)] = shade
        for i in range(5):
            save(f"{folder}/{name}/{i}.png", values)
    return values


@pytest.mark.parametrize("shape", [(60, 240), (240, 60)])
def test_the_whole_of_a_wide_or_tall_image_is_seen(shape):
    light = save_wide("set", shape)
    found = part("set")
    x = every(found.x)
    assert x.shape == (10, 64, 64, 3) and x[:, 0, 0, 0].tolist() == [0] * 5 + [255] * 5
    for source in ("set/light/0.png", light[None]):
        assert_equal(predicted(source, found.form), x[-1:])


def test_images_in_parquet_are_read_as_files_are():
    def encoded(level):
        (values := np.full((60, 240), 60, np.uint16))[:, :30] = level
        Image.fromarray(values).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue()}

    pd.DataFrame({"image": map(encoded, [20, 100] * 5), "label": [0, 1] * 5}).to_parquet(
        "a.parquet"
    )
    data = load("a.parquet")
    assert data.pixels == Pixels(True, (20, 100))
    assert_equal(data.train.inputs()[:, 0, 0, 0], np.uint8(255 * data.train.y))


def test_a_backbone_sees_the_whole_of_a_small_wide_image():
    save_wide("set", (16, 96))
    save_backbone("net")
    ccgjax.run("set/", "run", method="class-means", backbone="net", backbone_size=64)
    run = ccgjax.load_run("run")
    assert run.predict("set").tolist() == ["dark"] * 5 + ["light"] * 5


def test_a_form_without_pixels_is_cropped_and_scaled_by_its_type():
    rng = np.random.default_rng(0)
    save("set/a/0.png", wide := rng.integers(0, 256, (60, 240, 3), np.uint8))
    save("set/a/1.png", deep := rng.integers(0, 9000, (64, 64), np.uint16))
    save("set/a/2.png", colour := rng.integers(0, 9000, (64, 64, 3), np.uint16))
    cropped = np.asarray(ImageOps.fit(Image.fromarray(wide), (64, 64)))
    want = np.uint8([cropped, np.dstack([np.rint(deep / 65535 * 255)] * 3), colour >> 8])
    form = InputForm((64, 64, 3), "uint8")
    assert not np.array_equal(every(part("set").x), want)  # which must not be served again
    for found in (part("set", like=form), part("set", pixels=None)):
        assert_equal(every(found.x), want)
        assert found.pixels is None and not found.notes
    assert_equal(predicted("set", form), want)
    assert_equal(predicted(wide[None], form), want[:1])


def test_mini_imagenet_keeps_its_crop(monkeypatch):
    save_wide("mini")
    monkeypatch.setenv("MINIIMAGENET_DIR", "mini")
    data = load("miniimagenet")
    assert shades(data.train.inputs()) == [100] and data.pixels is None
