"""Labelled examples, held as arrays on the host."""

import dataclasses
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.base import InputError, require_at_least

HELD_OUT_SHARE = 0.2


class Split(NamedTuple):
    """Rows of an array, and their class indices. The array may be mapped from disk."""

    source: np.ndarray
    rows: np.ndarray
    y: np.ndarray

    @classmethod
    def whole(cls, x: np.ndarray, y: np.ndarray) -> Self:
        return cls(x, np.arange(len(x)), y.astype(np.int32))

    def select(self, which: np.ndarray) -> Self:
        return self._replace(rows=self.rows[which], y=self.y[which])

    def inputs(self) -> np.ndarray:
        return np.asarray(self.source[self.rows])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Training and test examples. Make one with `load` or `from_arrays`.

    Attributes:
        classes: the user's label for each class index.
        test_kind: "test", "validation", or "held-out" for data that came with no test set.
    """

    train: Split
    test: Split
    classes: tuple[Any, ...]
    test_kind: str = "test"

    def __repr__(self) -> str:
        return (
            f"<Dataset: {len(self.train.y)} training and {len(self.test.y)} {self.test_kind} "
            f"examples of shape {self.train.source.shape[1:]}, {len(self.classes)} classes>"
        )

    def validation(self, share: float = 0.1, *, seed: int = 0) -> Self:
        """For tuning: this share of each class's training examples replaces the test set."""
        train, held = hold_out(self.train, share, seed)
        return dataclasses.replace(self, train=train, test=held, test_kind="validation")

    def limit(self, per_class: int, *, seed: int = 0) -> Self:
        """Keeps at most this many training examples of each class, drawn at random."""
        require_at_least(1, per_class=per_class)
        kept = _rank_in_class(self.train.y, np.random.default_rng([seed, 1])) < per_class
        return dataclasses.replace(self, train=self.train.select(kept))

    def fingerprint(self) -> str:
        """A checksum of the inputs and labels."""
        crc = 0
        for split in (self.train, self.test):
            for start in range(0, len(split.y), 1024):
                piece = split.select(np.arange(start, min(start + 1024, len(split.y))))
                for array in (piece.inputs(), piece.y):
                    crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
        return f"{crc:08x}"


def from_arrays(x: Any, y: Any, x_test: Any = None, y_test: Any = None) -> Dataset:
    """A data set from inputs and labels of any sortable type.

    uint8 inputs are taken as pixels, and other numbers become float32. With no test set, a fifth
    of each class is held out as one.

    >>> from_arrays(np.zeros((10, 3)), ["dog", "cat"] * 5).classes
    ('cat', 'dog')
    """
    if (x_test is None) != (y_test is None):
        raise InputError("give both x_test and y_test, or neither")
    parts = [_checked("training", x, y)]
    if x_test is not None:
        parts.append(_checked("test", x_test, y_test))
        old, new = (f"{x.dtype}{list(x.shape[1:])}" for x, _ in parts)
        if old != new:
            raise InputError(f"training inputs are {old}, but test inputs are {new}")
    try:
        classes = sorted({label for _, labels in parts for label in labels})
    except TypeError as error:
        raise InputError(f"labels must be of one sortable type ({error})") from None
    index = {label: i for i, label in enumerate(classes)}
    splits = [Split.whole(x, np.array([index[label] for label in labels])) for x, labels in parts]
    return from_splits(splits, classes)


def from_splits(splits: Sequence[Split], classes: Sequence[Any]) -> Dataset:
    """A data set from a training split and, if there is one, a test split."""
    if len(splits) == 2:
        return Dataset(splits[0], splits[1], tuple(classes))
    return Dataset(*hold_out(splits[0], HELD_OUT_SHARE, 0), tuple(classes), "held-out")


def hold_out(split: Split, share: float, seed: int) -> tuple[Split, Split]:
    """Splits off a share of each class, but never its last example."""
    if not 0 < share < 1:
        raise InputError(f"the share to hold out must be between 0 and 1, not {share}")
    counts = np.bincount(split.y)
    quota = np.minimum(np.round(counts * share), counts - 1)
    held = _rank_in_class(split.y, np.random.default_rng([seed, 0])) < quota[split.y]
    if not held.any():
        raise InputError(f"the classes have too few examples to hold out {share:.0%} of each")
    return split.select(~held), split.select(held)


def warn_of_unscored(data: Dataset) -> None:
    """Names the classes that are on only one side of the split."""
    train, test = (set(np.unique(split.y)) for split in (data.train, data.test))
    for odd, problem in [
        (train - test, f"have no {data.test_kind} examples, so they cannot be scored"),
        (test - train, "have no training examples, so they will never be predicted"),
    ]:
        if odd:
            names = ", ".join(repr(data.classes[c]) for c in sorted(odd))
            warnings.warn(f"classes {names} {problem}", stacklevel=4)


def _rank_in_class(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each example's place in a random ordering of its class."""
    order = np.lexsort((rng.random(len(y)), y))
    ranks = np.empty(len(y), int)
    ranks[order] = np.arange(len(y)) - np.searchsorted(y[order], y[order])
    return ranks


def _checked(name: str, x: Any, y: Any) -> tuple[np.ndarray, list[Any]]:
    try:
        x = np.asarray(x)
        x = x if x.dtype == np.uint8 else x.astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the {name} inputs are not an array of numbers ({error})") from None
    y = np.asarray(y, dtype=object)  # as objects, so that 1 beside "a" does not become "1"
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if x.ndim < 2 or y.ndim != 1 or len(x) != len(y) or not x.size:
        raise InputError(
            f"the {name} set needs one label for each of its rows, and at least one row, but the "
            f"inputs have shape {x.shape} and the labels {y.shape}"
        )
    labels = [label.item() if isinstance(label, np.generic) else label for label in y]
    for row, label in enumerate(labels):
        if label is None or label != label:
            raise InputError(f"row {row} of the {name} set has no label")
    return x, [label.decode() if isinstance(label, bytes) else label for label in labels]
