"""The rows that a model has learnt, known by their hashes, so that no later score counts one."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.files import damaged
from ccgjax.data import Dataset, Stream
from ccgjax.data.copies import repeat_by_chance, row_hashes
from ccgjax.runs.split import held_out_rows, with_held_out

FILE = "learnt.npy"


def read_learnt(folder: Path | None) -> np.ndarray:
    if folder is None or not (path := folder / FILE).exists():
        return np.zeros(0, np.uint64)
    with damaged(path):
        return np.load(path)


class Hashes(NamedTuple):
    """Of the rows that were learnt before a run, and by its end.

    `train` has one for each training row, or is None if equal rows need be no copies.
    """

    before: np.ndarray
    after: np.ndarray
    train: np.ndarray | None = None


def without_learnt_tests(data: Dataset, earlier: np.ndarray) -> tuple[Dataset, Hashes]:
    """The data as it may be scored after the rows with those hashes were learnt."""
    train, prequential = row_hashes(data.train), data.train is data.test
    test = train if prequential else row_hashes(data.test)
    held, notes = held_out_rows(data), []
    learnt = np.unique(np.concatenate([earlier, train, *[test] * (held is not None)]))
    if repeat_by_chance(data.train):
        return data, Hashes(earlier, learnt)
    if prequential:
        return _without_old_rows(data, np.isin(train, earlier)), Hashes(earlier, learnt)

    if (again := np.isin(test, earlier)).any():
        count = f"{again.sum():,} of the {len(test):,} {data.test_kind} examples"
        notes.append(f"{count} were learnt in an earlier run, so they are not scored.")
        if held is None:
            data = dataclasses.replace(data, test=data.test.select(~again))
        else:
            data = with_held_out(data, held & ~np.isin(np.arange(len(held)), data.test.rows[again]))
            train = row_hashes(data.train)
    if data.test_kind == "test" and (shared := np.isin(test[~again], train)).any():
        count = f"{shared.sum():,} of the {len(shared):,} test examples"
        notes.append(f"{count} are in the training set too, and are scored all the same.")
    if count := np.isin(train, earlier).sum():
        notes.append(f"{count:,} of the {len(train):,} training examples have been learnt before.")
    return dataclasses.replace(data, notes=(*data.notes, *notes)), Hashes(earlier, learnt, train)


def _without_old_rows(data: Dataset, old: np.ndarray) -> Dataset:
    """A prequential run scores all that it learns."""
    if old.all():
        raise InputError("an earlier run has learnt all of these rows, so none can be predicted")
    rows, note = data.train.select(~old), f"{old.sum():,} rows were learnt before, and are skipped."
    return dataclasses.replace(
        data, train=rows, test=rows, notes=(*data.notes, *[note] * bool(old.any()))
    )


def held_out_stream(stream: Stream, seed: int) -> Stream:
    """The stream's test examples, to learn once they are scored. Only task labels part them."""
    test, last = stream.data.test, len(stream.tasks) - 1
    if not stream.task_labels:
        tasks = np.full(len(test.y), last)
    else:
        tasks = last - stream.allowed[::-1].argmax(0)[test.y] if test.task is None else test.task
    rng = np.random.default_rng([seed, 10])
    examples = [rng.permutation(np.flatnonzero(tasks == task)) for task in range(last + 1)]
    return stream.replaced(
        data=dataclasses.replace(stream.data, train=test),
        _examples=examples,
        epochs=1,
        _repeats=None,
    )
