"""Folders of images, and MiniImageNet in each of the forms in which people hold it."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_equal, examples
from PIL import Image

from ccgjax import InputError, data
from ccgjax.data.readers.images.decoding import read_image
from ccgjax.data.readers.images.pictures import Picture

FEW_SHOT = {"train": ["n03", "n01"], "val": ["n04"], "test": ["n02"]}


@pytest.fixture(autouse=True)
def mini_folder(workplace, tmp_path, monkeypatch):
    monkeypatch.setenv("MINIIMAGENET_DIR", str(tmp_path / "mini"))


def picture(label, number, size=(84, 84)):
    """Its colour says which one it is."""
    return np.full((*size, 3), (int(label[1:]), number, 200), np.uint8)


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)


def as_folders(split="{}/"):
    for name, labels in FEW_SHOT.items():
        for label, i in ((label, i) for label in labels for i in range(6)):
            save(f"mini/{split.format(name)}{label}/{i}.png", picture(label, i))
    Path("mini/.DS_Store").touch()


def as_csv(start="filename,label\n", row="{},{}\n", encoding="utf-8"):
    for name, labels in FEW_SHOT.items():
        text = start
        for label, i in ((label, i) for label in labels for i in reversed(range(6))):
            save(f"mini/images/{label}{i}.png", picture(label, i, (100 + i, 120)))
            text += row.format(f"{label}{i}.png", label)
        Path(f"mini/{name}.csv").write_bytes(text.encode(encoding))


def as_pickles(key=str, protocol=4):
    Path("mini").mkdir()
    for name, labels in FEW_SHOT.items():
        images = np.stack([picture(label, i) for label in labels for i in range(6)])
        members = {key(c): list(range(6 * n, 6 * n + 6)) for n, c in enumerate(labels)}
        stored = {key("image_data"): images, key("class_dict"): members}
        Path(f"mini/mini-imagenet-cache-{name}.pkl").write_bytes(pickle.dumps(stored, protocol))


def contents(loaded):
    """The (class, number) of each training image, and of each test image."""
    found = []
    for split in (loaded.train, loaded.test):
        colours = split.inputs()[:, 0, 0, :2].tolist()
        assert [f"n{c:02}" for c, _ in colours] == [loaded.classes[y] for y in split.y]
        found.append(sorted(map(tuple, colours)))
    return found


@pytest.mark.parametrize(
    "make",
    [
        as_folders,
        lambda: as_folders(split=""),
        as_csv,
        lambda: as_csv("A title\r\n\r\nFilename; Label\r\n", "{}; {} \r\n;\r\n", "utf-16"),
        as_pickles,
        lambda: as_pickles(str.encode, protocol=2),
        lambda: as_pickles(protocol=5),
    ],
)
def test_every_form_of_mini_imagenet_gives_the_same_five_to_one_split(make, monkeypatch):
    as_folders(split="")
    Path("mini").rename("flat")
    make()
    loaded = data.load("miniimagenet")
    assert loaded.classes == ("n01", "n02", "n03", "n04")
    assert loaded.train.inputs().shape == (20, 84, 84, 3) and sorted(loaded.test.y) == [0, 1, 2, 3]
    train, test = contents(loaded)
    assert sorted(train + test) == [(c, i) for c in range(1, 5) for i in range(6)]
    monkeypatch.setenv("MINIIMAGENET_DIR", "flat")
    assert loaded.fingerprint() == data.load("miniimagenet").fingerprint()


def test_splits_that_share_classes_are_kept_and_changes_are_noticed():
    for label in ("n01", "n02"):
        for number, split in enumerate(["train", "train", "Val"]):
            save(f"photos/{split}/{label}/{number}.PNG", picture(label, number, (20, 30)))
    loaded = data.load("photos/")
    assert contents(loaded) == [[(1, 0), (1, 1), (2, 0), (2, 1)], [(1, 2), (2, 2)]]
    assert loaded.test_kind == "test" and loaded.train.source.shape[1:] == (20, 30, 3)
    save("photos/Val/n01/2.PNG", picture("n01", 9, (40, 40)))
    changed = data.load("photos/")
    assert contents(changed)[1][0] == (1, 9) and changed.train.source.shape[1:] == (64, 64, 3)


def test_images_read_as_a_viewer_shows_them():
    grey = np.array([[0, 60, 120], [180, 240, 255]], np.uint8)
    upright, rotated = Image.fromarray(grey), Image.Exif()
    rotated[0x0112] = 6
    clear = np.dstack([grey * (grey < 255)] * 3 + [np.uint8(255 * (grey < 255))])
    save("grey.png", grey)
    save("palette.png", upright.convert("P"))
    save("deep.png", grey.astype(np.uint16) * 257)
    save("clear.png", clear)
    save("rotated.png", upright.transpose(Image.Transpose.ROTATE_90), exif=rotated)
    for path in Path().glob("*.png"):
        assert_equal(read_image(Picture(path, "")), np.dstack([grey] * 3))


class Harmful:
    def __reduce__(self):
        return os.mkdir, ("made-by-the-pickle",)


@pytest.mark.parametrize(
    ("make", "path", "content", "message"),
    [
        (as_folders, "val/n04/3.png", b"\x89PNG\r\n\x1a\n", "cannot read the image .*3.png"),
        (as_csv, "val.csv", b"filename,label\ngone.png,n04", "val.csv, line 2: .* no image"),
        (as_csv, "val.csv", b"filename,label\nn040.png,", "val.csv, line 2: there is no label"),
        (as_csv, "val.csv", b"filename,a,b\nn040.png,1,2", "choose their --label"),
        (as_pickles, "mini-imagenet-cache-val.pkl", pickle.dumps({})[:-2], "cannot read .*val.pkl"),
        (as_pickles, "mini-imagenet-cache-val.pkl", pickle.dumps({}), "needs image_data"),
        (as_pickles, "mini-imagenet-cache-val.pkl", pickle.dumps(Harmful()), "not plain data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(make, path, content, message):
    make()
    Path("mini", path).write_bytes(content)
    with pytest.raises(InputError, match=message):
        data.load("miniimagenet")
    assert not Path("made-by-the-pickle").exists()


def test_clutter_is_skipped_and_nothing_else_is():
    for path in ("猫/a.JPG", "猫/deeper/b.png", "dog/c.png", "dog/d.png", "dog/e.png"):
        save(f"photos/{path}", picture("n01", 0))
    for clutter in (".DS_Store", "dog/Thumbs.db", "dog/._c.png"):
        Path("photos", clutter).write_bytes(b"\0")
    assert examples(data.load("photos"))[1] == ["dog"] * 3 + ["猫"] * 2
    Path("photos/dog/notes.txt").write_text("good dog")
    with pytest.raises(InputError, match=r"notes\.txt"):
        data.load("photos")


def test_a_huge_image_is_refused_from_its_header():
    for name in ("a/0.png", "b/0.png"):
        save(f"photos/{name}", picture("n01", 0))
    Path("photos/b/huge.ppm").write_bytes(b"P6 13000 13000 255 ")
    with pytest.raises(InputError, match=r"huge\.ppm has over 150,000,000 pixels"):
        data.load("photos")


def test_missing_folders():
    with pytest.raises(InputError, match="set MINIIMAGENET_DIR"):
        data.load("miniimagenet")
    Path("mini").mkdir()
    with pytest.raises(InputError, match="a folder of images for each class"):
        data.load("miniimagenet")
    Path("mini/cat").mkdir()
    with pytest.raises(InputError, match="cat has no images"):
        data.load("./mini")


def test_splits_with_no_class_in_common():
    for path in ("Training/n01", "Training/n02", "Testing/unknown"):
        save(f"split/{path}/0.png", picture("n01", 0))
    with pytest.raises(InputError, match="test and train have no class in common"):
        data.load("split/")


def test_both_spellings_of_an_accent_are_one_class():
    for path in ("train/\u00e9meu", "train/cat", "test/e\u0301meu"):
        save(f"photos/{path}/0.png", picture("n01", 0))
    assert data.load("photos/").classes == ("cat", "\u00e9meu")
