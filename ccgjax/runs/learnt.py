"""The rows that a model has learnt, known by their hashes, so that no later score counts one."""

import dataclasses
from pathlib import Path

import numpy as np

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


def without_learnt_tests(data: Dataset, earlier: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """The data as it may be scored after those hashes were learnt, and the hashes after it."""
    train, test = row_hashes(data.train), row_hashes(data.test)
    held, notes = held_out_rows(data), []
    learnt = np.unique(np.concatenate([earlier, train, *[test] * (held is not None)]))
    if data.test_kind == "prequential" or repeat_by_chance(data.train):
        return data, learnt

    if (again := np.isin(test, earlier)).any():
        count = f"{again.sum():,} of the {len(test):,} {data.test_kind} examples"
        notes.append(f"{count} were learnt in an earlier run, so they are not scored.")
        if held is None:
            data = dataclasses.replace(data, test=data.test.select(~again))
        else:
            data = with_held_out(data, held & ~np.isin(np.arange(len(held)), data.test.rows[again]))
    if data.test_kind == "test" and (shared := np.isin(test[~again], train)).any():
        count = f"{shared.sum():,} of the {len(shared):,} test examples"
        notes.append(f"{count} are in the training set too, and are scored all the same.")
    return dataclasses.replace(data, notes=(*data.notes, *notes)), learnt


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
        data=dataclasses.replace(stream.data, train=test), _examples=examples, epochs=1
    )
