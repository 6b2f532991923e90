"""The prequential setting: rows in their stored order, each predicted before it is learnt."""

import contextlib
import csv
import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax import metrics
from ccgjax.checks import InputError, require_share
from ccgjax.common.files import damaged, inert, named_if_full
from ccgjax.data import Dataset, Stream
from ccgjax.data.held_out import NO_TEST_SET
from ccgjax.data.lazy import joined
from ccgjax.data.split import Split
from ccgjax.training.evaluation import Scores

_COLUMNS = ("row", "label", "predicted", "label_log_probability", "confidence")
_NOTHING = -1  # for equal probabilities, as a learner gives before it has seen a class
_POINTS, _USUAL_WINDOW = 200, 1000


def in_stored_order(data: Dataset, validation: float | None) -> Dataset:
    """With any held-out rows back in place. Validation keeps only that share, from the start."""
    train, test, notes = data.train, data.test, data.notes
    if data.test_kind == "held-out":
        notes = tuple(note for note in notes if not note.startswith(NO_TEST_SET))
        same = train.source is test.source
        source = train.source if same else joined(train.source, test.source)
        rows = np.concatenate([train.rows, test.rows])
        order = np.argsort(rows, stable=True)
        rows[len(train.y) :] += 0 if same else len(train.source)
        train = Split(source, rows, np.concatenate([train.y, test.y])).select(order)
    else:
        notes = (*notes, f"The {data.test_kind} set is not used.")
    if validation is not None:
        require_share("()", validation=validation)
        train = train.select(slice(max(round(validation * len(train.y)), 1)))
    kind, train = "prequential" if validation is None else "validation", train._replace(task=None)
    return dataclasses.replace(data, train=train, test=train, test_kind=kind, notes=notes)


class Predictions:
    """A seed's file of predictions. It reaches the disk before each checkpoint does."""

    def __init__(self, folder: Path, seed: int, stream: Stream, window: int | None) -> None:
        self.path, self.labels = folder / f"prequential-{seed}.csv", stream.data.train.y
        self.names = [*(str(inert(label)) for label in stream.data.classes), ""]
        self.window = window or min(_USUAL_WINDOW, -(-len(self.labels) // 10))

    @contextlib.contextmanager
    def opened(self, done: int) -> Iterator[None]:
        """For a seed that goes on after this many rows. Any later ones are dropped."""
        self.done, self.found = done, np.zeros((3, len(self.labels)))
        with self.path.open("a+", encoding="utf-8", newline="") as self.file:
            self.file.seek(0)
            if done:
                self._read_back()
            self.file.truncate(self.file.tell())
            self.writer = csv.writer(self.file, lineterminator="\n")
            self.writer.writerows([] if done else [_COLUMNS])
            yield

    def _read_back(self) -> None:
        index, count = {name: i for i, name in enumerate(self.names[:-1])} | {"": _NOTHING}, 0
        with damaged(self.path):
            rows = itertools.islice(csv.reader(iter(self.file.readline, "")), 1, self.done + 1)
            for count, (_, _, predicted, *numbers) in enumerate(rows, 1):
                self.found[:, count - 1] = index[predicted], *map(np.float32, numbers)
            if count < self.done:
                raise ValueError(f"it has {count:,} rows, but the checkpoint has {self.done:,}")

    def add(self, log_probs: Any) -> None:
        """Takes the predictions for the next rows."""
        if log_probs.shape[1:] != (max(len(self.names) - 1, 2),):
            raise InputError("Info.predictions must hold a log probability a row and class")
        rows = np.arange(self.done, self.done + len(log_probs))
        labels, best = self.labels[rows], log_probs.max(1)
        predicted = np.where((log_probs == best[:, None]).all(1), _NOTHING, log_probs.argmax(1))
        numbers = log_probs[rows - self.done, labels], np.exp(best)
        self.found[:, rows], self.done = (predicted, *numbers), self.done + len(rows)
        names = ([self.names[c] for c in column.tolist()] for column in (labels, predicted))
        texts = ([f"{value:.9g}" for value in column.tolist()] for column in numbers)
        with named_if_full(self.path):
            self.writer.writerows(zip((rows + 1).tolist(), *names, *texts, strict=True))
            self.file.flush()

    def sync(self) -> None:
        with named_if_full(self.path):
            os.fsync(self.file.fileno())

    def scored(self) -> tuple[Scores, dict[str, Any]]:
        """The scores as an evaluation gives them, and the `prequential` part of results.json."""
        labels, predicted, (log_probs, confidence) = (
            self.labels,
            self.found[0].astype(int),
            self.found[1:],
        )
        ends = np.linspace(min(self.window, len(labels)), len(labels), _POINTS).round().astype(int)
        ends = np.unique(ends).tolist()

        def summary(*columns: np.ndarray) -> dict[str, Any]:
            windows = [_scores(*(a[max(e - self.window, 0) : e] for a in columns)) for e in ends]
            return _scores(*columns) | {"curves": {k: [w[k] for w in windows] for k in windows[0]}}

        own = summary(labels, predicted, log_probs)
        last_label = summary(labels, np.append(_NOTHING, labels[:-1]))
        error, said = metrics.calibration_error(confidence, labels == predicted), predicted >= 0
        overall = own["accuracy"], own["log_loss"], error, own["balanced_accuracy"]
        scores = Scores([own["accuracy"]], *overall, labels[said], predicted[said])
        return scores, own | {"last_label": last_label, "window": self.window, "rows": ends}


def _scores(labels: np.ndarray, predicted: np.ndarray, log_probs: Any = None) -> dict[str, Any]:
    return {
        "accuracy": float(np.mean(labels == predicted)),
        "balanced_accuracy": metrics.balanced_accuracy(labels, predicted),
        "kappa": metrics.kappa(labels, predicted),
    } | ({} if log_probs is None else {"log_loss": metrics.log_loss(log_probs)})
