"""Image sets as they are published. Each image's colour says its class, and its split."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from ccgjax import InputError
from ccgjax.data import load
from ccgjax.data.readers.archives import unzipped
from ccgjax.data.readers.images import pictures
from ccgjax.data.readers.images.folders import read_folder
from ccgjax.data.readers.options import ReadOptions

pytestmark = pytest.mark.usefixtures("workplace")
ANIMALS, SPLITS = ["heron", "otter", "stoat"], ["train", "test", "val"]


def photo(path, animal, split="train"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    colour = 100 * ANIMALS.index(animal), 100 * SPLITS.index(split), 0
    Image.new("RGB", (8, 8), colour).save(path)


def photos(pattern, split="train", count=3):
    """Saves some of each animal under set/. Returns (path from there, animal) for each."""
    made = [
        (pattern.format(animal=a, i=f"{n}{i}"), a)
        for n, a in enumerate(ANIMALS)
        for i in range(count)
    ]
    for path, animal in made:
        photo(f"set/{path}", animal, split)
    return made


def write(path, lines):
    Path("set", path).parent.mkdir(parents=True, exist_ok=True)
    Path("set", path).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def seen(x, labels):
    """For each image: its label, and the animal and the split that its colour says."""
    colours = (x[:, 0, 0] / 100).round().astype(int)
    return sorted(
        (label, ANIMALS[r], SPLITS[g]) for label, (r, g, _) in zip(labels, colours, strict=True)
    )


def read(root="set", **options):
    parts = read_folder(Path(root), ReadOptions(**options))
    return {k: seen(p.x[range(len(p.y))], [p.classes[y] for y in p.y]) for k, p in parts.items()}


def loaded(*path, **options):
    data = load(*path, **options)
    splits = {"train": data.train, "test": data.test}
    return {k: seen(s.inputs(), [data.classes[y] for y in s.y]) for k, s in splits.items()}


def expected(label="{animal}", **counts):
    return {
        split: sorted(
            (label.format(animal=a, n=n), a, split)
            for n, a in enumerate(ANIMALS)
            for _ in range(count)
        )
        for split, count in counts.items()
    }


def metadata(path, rows, **more):
    frame = pd.DataFrame(rows, columns=["file_name", more.pop("column", "label")]).assign(**more)
    if path.endswith(".csv"):
        frame.to_csv(f"set/{path}", index=False)
    else:
        frame.to_json(f"set/{path}", orient="records", lines=True)


@pytest.fixture(params=["metadata.jsonl", "metadata.csv"])
def name(request):
    return request.param


def test_metadata_wins_over_folders(name):
    rows = photos("batch0/{i}.png") + photos("batch1/{i}.png")
    metadata(name, rows, text="a caption")
    assert read() == expected(train=6)
    assert {label for label, *_ in read(class_level=1)["train"]} == {"batch0", "batch1"}


def test_metadata_wins_over_folders_that_agree_with_it(name):
    rows = photos("{animal}/{i}.png")
    metadata(name, [(path, ANIMALS.index(animal)) for path, animal in rows])
    assert read() == expected("{n}", train=3)


@pytest.mark.parametrize("above", ["", "data/"])
def test_metadata_in_each_split(name, above):
    for split, count in [("train", 3), ("test", 2)]:
        rows = photos(f"{above}{split}/{{i}}.png", split, count)
        metadata(f"{above}{split}/{name}", [(Path(path).name, animal) for path, animal in rows])
    assert loaded("set/") == expected(train=3, test=2)
    Path(f"set/{above}train/00.png").unlink()  # the test set's 00.png must not stand in
    with pytest.raises(InputError, match=r"train.metadata.*, line \d: there is no image 00.png"):
        read()


def test_one_metadata_file_for_all_splits(name):
    train, test = photos("train/{i}.png"), photos("test/{i}.png", "test", 1)
    metadata(name, train + test)
    assert read() == expected(train=3, test=1)
    metadata(name, train + [(path, None) for path, _ in test])
    assert read() == expected(train=3)
    metadata(name, [(train[0][0], None), *train[1:], *test])
    with pytest.raises(InputError, match=r"00\.png gives it no label"):
        read()


def test_a_column_of_splits(name):
    rows = photos("a{i}.png") + photos("b{i}.png", "test", 1)
    metadata(name, rows, column="species", split=["train"] * 9 + ["Test"] * 3)
    assert read() == expected(train=3, test=1)


def test_metadata_that_does_not_say_which_column_is_the_label(name):
    rows = photos("batch0/{i}.png") + photos("batch1/{i}.png")
    metadata(name, rows, column="species", site="wood")
    with pytest.raises(InputError, match=r"--label from column 'species', column 'site'.*--class"):
        read()
    assert read(label="species") == expected(train=6)


def test_captions_are_no_classes(name):
    metadata(
        name, [(path, f"a photo, {path}") for path, _ in photos("{animal}/{i}.png")], column="text"
    )
    with pytest.raises(InputError, match=r"like captions.*--label.*--class-level"):
        read()
    assert read(class_level=1) == expected(train=3)


def test_measurements_are_no_classes(name):
    metadata(name, [(path, 1.5 + len(path) % 2) for path, _ in photos("{i}.png")], column="weight")
    with pytest.raises(InputError, match="'weight' looks like captions or measurements"):
        read()


def test_metadata_with_no_rows(name):
    photos("{animal}/{i}.png")
    metadata(name, [])
    with pytest.raises(InputError, match="has no rows"):
        read()


def test_metadata_that_covers_only_some_folders():
    metadata("a/metadata.csv", [(Path(path).name, animal) for path, animal in photos("a/{i}.png")])
    photos("b/{i}.png")
    with pytest.raises(InputError, match=r"no metadata covers set.b.00\.png"):
        read()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "line 2 is no JSON object"),
        ("[1]", "line 2 is no JSON object"),
        (json.dumps({"file_name": "01.png", "label": [1, 2]}), "line 2: label must be one label"),
    ],
)
def test_a_bad_line_of_metadata(line, message):
    photos("{i}.png")
    write("metadata.jsonl", [json.dumps({"file_name": "00.png", "label": 0}), line])
    with pytest.raises(InputError, match=message):
        read()


@pytest.mark.parametrize("stray", [None, "notes.csv", "drawing/notes.csv"])
@pytest.mark.parametrize(("pattern", "level"), [("{animal}", 2), ("images/{animal}", 3)])
def test_domains_above_classes(stray, pattern, level):
    for domain in ("drawing", "photo"):
        photos(f"{domain}/{pattern}/{{i}}.jpg")
    if stray:
        write(stray, ["day,weather", "Monday,rain", "Tuesday,sun"])
    both = (
        f"'drawing', 'photo' .give --class-level 1. or 'heron', .* --class-level {level}.*--task-f"
    )
    with pytest.raises(InputError, match=both):
        load("set/")
    assert read(class_level=level) == expected(train=6)
    with pytest.raises(InputError, match="is in no class's folder"):
        read(class_level=level + 1)
    if not stray:
        assert load("set/", class_level=1).classes == ("drawing", "photo")


def test_each_domain_is_a_task():
    for domain in ("drawing", "photo"):
        photos(f"{domain}/{{animal}}/{{i}}.jpg", count=5)
    write("notes.csv", ["day,weather", "Monday,rain"])
    data = load("set/", task_folders=True)
    assert (
        data.classes == tuple(ANIMALS)
        and sorted([*data.train.task, *data.test.task]) == [0] * 15 + [1] * 15
    )


def test_levels_count_from_a_split():
    for split in ("train", "test"):
        for domain in ("drawing", "photo"):
            photos(f"{split}/{domain}/{{animal}}/{{i}}.png", split)
    with pytest.raises(InputError, match="--class-level 2"):
        read()
    assert loaded("set/", class_level=2) == expected(train=6, test=6)
    with pytest.raises(InputError, match="--class-level must be a whole number of at least 1"):
        read(class_level=0)


def test_a_table_settles_the_classes_only_if_it_has_most_images():
    rows = photos("drawing/{animal}/{i}.png") + photos("photo/{animal}/{i}.png")
    write("index.csv", ["file,kind", *map(",".join, rows)])
    assert read() == expected(train=6)
    write("index.csv", ["file,stars", *(f"{path},{i % 2}" for i, (path, _) in enumerate(rows[:4]))])
    with pytest.raises(InputError, match=r"labels only 4 of its 18 images.*--label.*--class-level"):
        read()


@pytest.mark.parametrize(
    "pattern",
    ["{animal}/{i}/a.png", "{animal}/images/{i}.png", "images/{animal}/{i}.png"],
)
def test_subfolders_that_are_not_ambiguous(pattern):
    photos(pattern)
    assert read() == expected(train=3)


def test_one_folder_with_several_inside_could_be_one_class():
    photos("pets/{animal}/{i}.png")
    with pytest.raises(InputError, match=r"'pets' .give --class-level 1. or 'heron'"):
        read()


def test_one_class_and_one_photo_a_class():
    photo("set/heron/0.png", "heron")
    assert read() == {"train": [("heron", "heron", "train")]}
    photos("{animal}/0.png", count=1)
    assert read() == expected(train=1)


def test_a_lone_folder_called_images_is_no_class():
    photos("images/{i}.png")
    with pytest.raises(InputError, match="nothing in set labels the images in 'images'"):
        read()


def test_a_zip_of_one_class():
    photo("set/heron/0.png", "heron")
    with zipfile.ZipFile("day.zip", "w") as archive:
        archive.write("set/heron/0.png")
    assert read(unzipped(Path("day.zip"))) == {"train": [("heron", "heron", "train")]}


def domain_net(domain):
    for split, count in [("train", 3), ("test", 2)]:
        rows = photos(f"{domain}/{{animal}}/{domain}_{split}_{{i}}.jpg", split, count)
        write(f"{domain}_{split}.txt", [f"{path} {ANIMALS.index(a)}" for path, a in rows])


def test_domain_net():
    domain_net("clipart")
    assert loaded("set/") == expected(train=3, test=2)
    domain_net("sketch")
    with pytest.raises(InputError, match=r"both list test images.*--task-folders"):
        load("set/")
    assert loaded("set/sketch") == expected(train=3, test=2)


def test_domain_net_as_tasks_or_by_its_lists():
    domain_net("clipart")
    domain_net("sketch")
    assert loaded("set/", task_folders=True) == expected(train=6, test=4)
    assert loaded("set/sketch_train.txt", test="set/clipart_test.txt") == expected(train=3, test=2)


def test_food_101():
    for split, count in [("train", 3), ("test", 2)]:
        rows = photos(f"images/{{animal}}/{SPLITS.index(split)}{{i}}.jpg", split, count)
        write(f"meta/{split}.txt", [path[len("images/") : -len(".jpg")] for path, _ in rows])
        write(f"meta/{split}.json", ["{}"])
    write("meta/classes.txt", ANIMALS)
    write("README.txt", ["Some animals.", "", "See meta/train.txt"])
    assert loaded("set/") == expected(train=3, test=2)
    Path("set/meta/train.txt").unlink()
    assert loaded("set/") == expected(train=3, test=2)


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("{path} {animal}", "{animal}"),
        ("{path}\t{n}\r", "{n}"),
        ("./{path}   grey {animal}", "grey {animal}"),
        ("/home/ann/set/{path} {n}", "{n}"),
        ('"{path}" {n}', "{n}"),
        ("{path},{animal}", "{animal}"),
    ],
)
def test_lists_with_labels(line, label):
    for file, split, count in [("TrainImages.txt", "train", 3), ("val_list.txt", "val", 1)]:
        rows = photos(f"my photos/{split} {{i}}.png", split, count)
        write(file, [line.format(path=p, animal=a, n=ANIMALS.index(a)) for p, a in rows])
    assert read() == expected(label, train=3, val=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("heron/gone.png 0", "there is no image heron/gone.png"),
        ("heron/00.png", "there is no label"),
    ],
)
@pytest.mark.parametrize("at", [0, 4])
def test_a_bad_line_of_a_list(line, message, at):
    lines = [f"{path} {animal}" for path, animal in photos("{animal}/{i}.png")]
    write("train.txt", [*lines[:at], line, *lines[at:]])
    with pytest.raises(InputError, match=f"train.txt, line {at + 1}: {message}"):
        read()


def test_a_name_that_begins_with_another():
    rows = photos("{animal}/{i}.png", count=1) + photos("{animal}/{i} (2).png", count=1)
    write("train.txt", [path for path, _ in rows])
    assert read() == expected(train=2)


def test_a_test_list_does_not_stand_in_for_an_empty_training_list():
    domain_net("clipart")
    write("clipart_train.txt", [])
    with pytest.raises(InputError, match=r"clipart_train\.txt names none of the images"):
        read()


def test_cub():
    rows = photos("images/{animal}/a{i}.jpg") + photos("images/{animal}/b{i}.jpg", "test", 2)
    numbered = list(enumerate(rows, 1))
    write("images.txt", [f"{i} {path.removeprefix('images/')}" for i, (path, _) in numbered])
    write("image_class_labels.txt", [f"{i} {ANIMALS.index(a)}" for i, (_, a) in numbered[::-1]])
    write("train_test_split.txt", [f"{i} {int(i <= 9)}" for i, _ in numbered])
    write("bounding_boxes.txt", [f"{i} 1.0 2.0 3.0 4.0" for i, _ in numbered])
    assert read() == expected("{n}", train=3, test=2)
    write("classes.txt", [f"{n} 00{n}.Grey {animal}" for n, animal in enumerate(ANIMALS)])
    assert loaded("set/") == expected("00{n}.Grey {animal}", train=3, test=2)
    write("train_test_split.txt", ["1 1"])
    with pytest.raises(InputError, match=r"train_test_split\.txt has no line for 2"):
        read()


@pytest.mark.parametrize(
    "folders",
    [
        {"training_set": "train", "test_set": "test"},
        {"seg_train/seg_train": "train", "seg_test/seg_test": "test"},
        {"train": "train", "eval": "val"},
        {"Train": "train", "dev": "val", "test1": "test"},
        {"train": "train", "dev": "val", "eval": "test"},
        {"training": "train", "validation": "val", "evaluation": "test"},
        {"TrainImages": "train", "valid": "val"},
    ],
    ids=" ".join,
)
def test_other_names_for_splits(folders):
    for folder, split in folders.items():
        photos(f"{folder}/{{animal}}/{{i}}.png", split)
    photos("seg_pred/seg_pred/{i}.png")
    assert read() == expected(**dict.fromkeys(folders.values(), 3))


@pytest.mark.parametrize("inside", ["{i}.png", "{i}/a.png"])
@pytest.mark.parametrize(
    "classes", [("freight_train", "test_tube", "dev"), ("bullet_train", "bus", "test")]
)
def test_classes_that_are_named_like_splits(classes, inside):
    for label, animal in zip(classes, ANIMALS, strict=True):
        photo(f"set/{label}/{inside.format(i=animal)}", animal)
    assert read() == {
        "train": sorted((c, a, "train") for c, a in zip(classes, ANIMALS, strict=True))
    }


def test_a_class_called_train():
    photo("set/train/0.png", "heron")
    photo("set/bus/0.png", "otter")
    both = {"train": [("bus", "otter", "train"), ("train", "heron", "train")]}
    assert read() == both
    Path("set/train/2023").mkdir()
    shutil.move("set/train/0.png", "set/train/2023")
    with pytest.raises(InputError, match=r"could be the training set .* or a class like bus"):
        read()
    assert read(class_level=1) == both


def test_empty_folders():
    photos("train/{animal}/{i}.png")
    for folder in ("train/lynx", "val/otter", "test/otter"):
        Path("set", folder).mkdir(parents=True)
    photo("set/val/heron/0.png", "heron", "val")
    assert read() == expected(train=3) | {"val": [("heron", "heron", "val")]}
    assert any("no images in 'lynx'" in note for note in load("set/").notes)


def test_sidecars():
    photos("{animal}/IMG_{i}.JPG")
    for name in ("O01.AAE", "01.xmp", "01.MOV", "01.JPG.json", "01.JPG.supplemental-metadata.json"):
        write(f"heron/IMG_{name}", ["<plist/>"])
    assert read() == expected(train=3)


def test_heic(monkeypatch):
    pytest.importorskip("pillow_heif").register_heif_opener()
    photos("{animal}/{i}.HEIC")
    assert read() == expected(train=3)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    monkeypatch.setattr(pictures, "formats", pictures.formats.__wrapped__)
    with pytest.raises(InputError, match=r"00\.HEIC: HEIC needs the heic extra"):
        read(image_size=4)
