"""The names that files and folders give to training and test sets."""

import re
from pathlib import Path

SPLITS = {
    **dict.fromkeys(["train", "training", "trainset", "trainingset"], "train"),
    **dict.fromkeys(["test", "testing", "testset", "evaluation", "holdout"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "valset", "dev", "eval"], "val"),
}


def split_named(path: Path) -> str | None:
    """The split that a file's name or its folder's gives, as in data/train-00000.parquet."""
    for name in (path.stem, path.parent.name):
        if found := [SPLITS[word] for word in words_in(name) if word in SPLITS]:
            return found[-1]
    return None


def words_in(name: str) -> list[str]:
    """In lower case, from a name such as seg_train2 or TrainImages."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
