"""A seed's confusion matrix, as a CSV file with the labels along both edges."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.common.files import damaged, inert, write_text
from ccgjax.metrics import confusion_matrix
from ccgjax.training.evaluation import Scores

_MOST_CLASSES = 2000


def write_confusion(folder: Path, seed: int, classes: Sequence[Any], scores: Scores) -> None:
    if len(classes) <= _MOST_CLASSES:
        counts = confusion_matrix(scores.labels, scores.predictions, len(classes)).tolist()
        file, labels = io.StringIO(), list(map(inert, classes))
        rows = ([label, *row] for label, row in zip(labels, counts, strict=True))
        csv.writer(file, lineterminator="\n").writerows([["true \\ predicted", *labels], *rows])
        write_text(folder / f"confusion-{seed}.csv", file.getvalue())


def read_confusion(folder: Path, seed: int) -> tuple[list[str], np.ndarray] | None:
    if not (path := folder / f"confusion-{seed}.csv").exists():
        return None
    with damaged(path), path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
        return header[1:], np.array([row[1:] for row in rows], int)
