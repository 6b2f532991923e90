"""The rows that a run held out as its test set. It stores them, so that it keeps them."""

import dataclasses
from pathlib import Path

import numpy as np

from ccgjax.common.files import atomic_write, damaged
from ccgjax.data.dataset import Dataset, Split

FILE = "held-out.npy"


def held_out_rows(data: Dataset) -> np.ndarray | None:
    """Marks them among all rows of one file or folder. None if the data came with a test set."""
    if data.test_kind != "held-out" or data.train.source is not data.test.source:
        return None
    if len(data.train.y) + len(data.test.y) != len(data.train.source):  # a user's own choice
        return None
    return np.isin(np.arange(len(data.train.source)), data.test.rows)


def write_split(folder: Path, held: np.ndarray | None) -> None:
    if held is not None:
        with atomic_write(folder / FILE) as file:
            np.save(file, held)


def with_stored_split(data: Dataset, folder: Path) -> Dataset:
    if (today := held_out_rows(data)) is None or not (path := folder / FILE).exists():
        return data
    with damaged(path):
        held = np.load(path)
    if held.shape != today.shape or (held == today).all():
        return data
    train, test = data.train, data.test
    task = None if train.task is None else np.r_[train.task, test.task]
    whole = Split(train.source, np.r_[train.rows, test.rows], np.r_[train.y, test.y], task)
    whole = whole.select(np.argsort(whole.rows))
    return dataclasses.replace(data, train=whole.select(~held), test=whole.select(held))
