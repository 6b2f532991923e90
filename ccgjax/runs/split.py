"""The rows that a run held out as its test set. It stores them, so that it keeps them."""

import dataclasses
from pathlib import Path

import numpy as np

from ccgjax.common.files import atomic_write, damaged
from ccgjax.data.dataset import Dataset
from ccgjax.data.held_out import HELD_OUT_SHARE, NO_TEST_SET, seeded_hold_out
from ccgjax.data.split import Split
from ccgjax.runs.manifest import has_begun, read_manifest

FILE = "held-out.npy"


def held_out_rows(data: Dataset) -> np.ndarray | None:
    """Marks them among all rows of one file or folder. None if the data came with a test set."""
    if data.test_kind != "held-out" or data.train.source is not data.test.source:
        return None
    if len(data.train.y) + len(data.test.y) != len(data.train.source):  # a user's own choice
        return None
    return np.isin(np.arange(len(data.train.source)), data.test.rows)


def write_rows(path: Path, rows: np.ndarray | None) -> None:
    if rows is not None:
        with atomic_write(path) as file:
            np.save(file, rows)


def with_stored_split(data: Dataset, folder: Path) -> Dataset:
    if (today := held_out_rows(data)) is None or not has_begun(folder):
        return data
    manifest, whole = read_manifest(folder), _whole(data)
    if (path := folder / FILE).exists():
        with damaged(path):
            held = np.load(path)
    elif manifest.get("split") == "seeded":
        apart = whole.task if manifest["settings"].get("task_folders") else None
        tasks = [whole] if apart is None else [whole.select(apart == t) for t in np.unique(apart)]
        rows = [seeded_hold_out(task, HELD_OUT_SHARE, 0)[1].rows for task in tasks]
        held = np.isin(whole.rows, np.concatenate(rows))
    else:
        return data
    if held.shape != today.shape or (held == today).all():
        return data
    notes = [note for note in data.notes if not note.startswith(NO_TEST_SET)]
    notes.append(f"{NO_TEST_SET} The run keeps the rows that it held out when it began.")
    return dataclasses.replace(with_held_out(data, held), notes=tuple(notes))


def with_held_out(data: Dataset, held: np.ndarray) -> Dataset:
    whole = _whole(data)
    return dataclasses.replace(data, train=whole.select(~held), test=whole.select(held))


def _whole(data: Dataset) -> Split:
    train, test = data.train, data.test
    task = None if train.task is None else np.r_[train.task, test.task]
    whole = Split(train.source, np.r_[train.rows, test.rows], np.r_[train.y, test.y], task)
    return whole.select(np.argsort(whole.rows))
