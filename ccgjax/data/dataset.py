"""Labelled examples, held as arrays on the host."""

import dataclasses
import math
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ccgjax.checks import InputError, explained, require_at_least
from ccgjax.data import limits
from ccgjax.data.forms import InputForm
from ccgjax.data.held_out import HELD_OUT_SHARE, held_out, rank_in_class, seeded_hold_out
from ccgjax.data.lazy import Lazy, Source, mapped
from ccgjax.data.notes import WARNING, look_alikes
from ccgjax.data.part import Part
from ccgjax.data.readers.options import Pixels
from ccgjax.data.schema import Schema
from ccgjax.data.sentences import are_sentences, checked_sentences, copies_among
from ccgjax.data.split import Split


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Training and test examples. Make one with `load` or `from_arrays`.

    Attributes:
        classes: the user's label for each class index.
        test_kind: "test", "validation", or "held-out" for data that came with no test set.
        notes: choices that its reader made, such as which column is the label.
    """

    train: Split
    test: Split
    classes: tuple[Any, ...]
    test_kind: str = "test"
    notes: tuple[str, ...] = ()
    schema: Schema | None = None
    pixels: Pixels | None = None
    # Of embedded text: a number for each row of the training source, which copies share.
    copies: np.ndarray | None = None

    @property
    def form(self) -> InputForm:
        return InputForm.of(self.train.source, self.schema, self.pixels)

    def __repr__(self) -> str:
        kind = "text" if self.form.is_text else f"shape {self.form.shape}"
        return (
            f"<Dataset: {len(self.train.y)} training and {len(self.test.y)} {self.test_kind} "
            f"examples of {kind}, {len(self.classes)} classes>"
        )

    def validation(self, share: float = 0.1, *, seed: int = 0) -> Self:
        """For tuning: this share of each class's training examples replaces the test set.

        Copies of a sentence stay on one side.
        """
        copies = None if self.copies is None else self.copies[self.train.rows]
        copies = copies_among(self.train.inputs()) if self.form.is_text else copies
        train, held = seeded_hold_out(self.train, share, seed, copies=copies)
        return dataclasses.replace(self, train=train, test=held, test_kind="validation")

    def limit(self, per_class: int, *, seed: int = 0) -> Self:
        """Keeps at most this many training examples of each class, drawn at random."""
        require_at_least(1, per_class=per_class)
        kept = rank_in_class(self.train.strata(), np.random.default_rng([seed, 1])) < per_class
        return dataclasses.replace(self, train=self.train.select(kept))

    def map(self, change: Callable[[Split], Split], **fields: Any) -> Self:
        """With both splits changed, and any other fields."""
        return dataclasses.replace(self, train=change(self.train), test=change(self.test), **fields)

    def fingerprint(self) -> str:
        """A checksum of the inputs and labels."""
        parts = [(s.checksum(), zlib.crc32(s.strata().tobytes())) for s in (self.train, self.test)]
        return f"{zlib.crc32(str(parts).encode()):08x}"


def from_arrays(x: Any, y: Any, x_test: Any = None, y_test: Any = None) -> Dataset:
    """A data set from inputs and labels of any sortable type.

    uint8 inputs are taken as pixels, and other numbers become float32. A list or a Series of
    strings is [text](../../how-to/text.md). With no test set, a fifth of each class is held out as
    one, [as for a file](../../how-to/data.md#the-test-set).

    Examples:
        >>> from_arrays(np.zeros((10, 3)), ["dog", "cat"] * 5).classes
        ('cat', 'dog')
    """
    if (x_test is None) != (y_test is None):
        raise InputError("give both x_test and y_test, or neither")
    parts = {"train": checked_part("train", x, y)}
    if x_test is not None:
        parts["test"] = checked_part("test", x_test, y_test)
    return assemble("the arrays", parts, from_text=False)


def assemble(
    name: Any,
    parts: Mapping[str, Part],
    seeded: float | None = None,
    *,
    from_text: bool = True,
    may_share_no_class: bool = False,
) -> Dataset:
    """A data set from its train part, and its test or else its val part.

    Labels that are `from_text` become numbers if they all are plain whole ones. A benchmark gives
    the share to hold out as `seeded`, and then the rows' contents have no say in the choice.
    """
    labels = {label for part in parts.values() for label in part.classes}
    limits.require_few_classes(name, len(labels))
    final = dict(zip(labels, typed_labels(labels) if from_text else labels, strict=True))
    with explained("labels must be of one sortable type", TypeError):
        classes = tuple(sorted(set(final.values())))
    index = {label: i for i, label in enumerate(classes)}
    tasks: dict[str, int] = {}  # numbered as they first come in the training set

    def indexed(part: Part) -> Split:
        task = part.tasks and np.array([tasks.setdefault(t, len(tasks)) for t in part.tasks])
        return Split.whole(part.x, np.array([index[final[c]] for c in part.classes])[part.y], task)  # type: ignore[arg-type]

    splits = {split: indexed(part) for split, part in parts.items()}
    if len(tasks) > len(taught := set(next(iter(parts.values())).tasks or ())):
        raise InputError(f"the task {min(tasks.keys() - taught)!r} has no training examples")
    forms = {str(InputForm.of(part.x)): split for split, part in parts.items()}
    if len(forms) > 1:
        found = " but ".join(f"{split} inputs are {form}" for form, split in forms.items())
        raise InputError(f"in {name}, {found}")
    notes = tuple(dict.fromkeys(note for part in parts.values() for note in part.notes))
    notes += tuple(
        f"{WARNING}the labels {pair} count as two classes." for pair in look_alikes(classes)
    )
    first = parts.get("train") or next(iter(parts.values()))
    about = {"notes": notes, "schema": first.schema, "pixels": first.pixels}

    if sum(len(np.unique(split.y)) for split in splits.values()) <= len(classes):
        if len(splits) == 1:
            (whole,) = splits.values()
            if seeded:
                return Dataset(
                    *seeded_hold_out(whole, seeded, 0, name), classes, "held-out", **about
                )
            held, note = held_out(whole, first.time_direction)
            about["notes"] = (*notes, note)
            return Dataset(whole.select(~held), whole.select(held), classes, "held-out", **about)
        if from_text and not may_share_no_class:
            some = "; ".join(
                f"{k} has {listed(sorted(part.classes)[:3])}" for k, part in parts.items()
            )
            raise InputError(
                f"in {name}, {' and '.join(sorted(splits))} have no class in common: {some}"
            )
    if "train" not in splits:
        raise InputError(f"{name} has {' and '.join(splits)}, but no train")
    return Dataset(splits["train"], splits.get("test") or splits["val"], classes, **about)


def typed_labels(labels: Collection[Any]) -> list[Any]:
    """Labels that were read as text, as numbers if they all are plain whole ones."""
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(label)) for label in labels)
    return [int(label) if whole else label for label in labels]


def seeded_benchmark(x: Any, y: Any) -> Dataset:
    """As `from_arrays`, but the seed alone chooses the fifth to test on, as in published work."""
    return assemble("the arrays", {"train": checked_part("train", x, y)}, HELD_OUT_SHARE)


def warn_of_unscored(data: Dataset) -> None:
    """Names the classes that are on only one side of the split."""
    train, test = set(data.train.present()), set(data.test.present())
    for odd, problem in [
        (test and train - test, f"have no {data.test_kind} examples, so they cannot be scored"),
        (test - train, "have no training examples, so they are in no task and not scored"),
    ]:
        if odd:
            names = listed([data.classes[c] for c in sorted(odd)])
            warnings.warn(f"classes {names} {problem}", stacklevel=4)


def listed(labels: Sequence[Any]) -> str:
    more = len(labels) - 10
    return ", ".join(map(repr, labels[:10])) + (f" and {more:,} more" if more > 0 else "")


def checked_inputs(name: str, x: Any) -> Source:
    """Rows of uint8 or float32. An array on disk stays there."""
    problem = f"the inputs of {name} are not an array of numbers"
    if hasattr(x, "columns"):
        problem += " (to learn from text columns, save the table as CSV or Parquet, and load that)"
    with explained(problem, TypeError, ValueError):
        x = x if isinstance(x, Lazy | np.memmap) else np.asarray(x)
        if x.dtype == object:  # as a DataFrame of mixed columns gives
            x = np.asarray(x, np.float32)
        if x.dtype.kind not in "biuf":
            raise TypeError(f"they are {x.dtype}")
    if x.ndim < 2 or not math.prod(x.shape):
        raise InputError(f"{name} needs at least one row of inputs, but has shape {x.shape}")
    if x.dtype in (np.uint8, np.float32):
        return x
    if isinstance(x, Lazy | np.memmap):
        return mapped(lambda rows: np.asarray(rows, np.float32), x)
    return x.astype(np.float32)


def checked_part(split: str, x: Any, y: Any) -> Part:
    name = f"the {'training' if split == 'train' else split} set"
    x = checked_sentences(name, x) if are_sentences(x) else checked_inputs(name, x)
    # As objects, so that 1 beside "a" does not become "1".
    y = y if isinstance(y, np.ndarray) else np.asarray(y, dtype=object)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim != 1 or len(x) != len(y):
        raise InputError(
            f"{name} needs one label for each of its rows, but the inputs have shape {x.shape} "
            f"and the labels {y.shape}"
        )

    def plain(row: int, label: Any) -> Any:
        label = label.item() if isinstance(label, np.generic) else label
        if label is None or (label == label) is not True:  # NaN, and pandas' NA
            raise InputError(f"row {row} of {name} has no label")
        return label.decode() if isinstance(label, bytes) else label

    part = Part.labelled(x, map(plain, range(len(y)), y))
    return part.without_blanks(name) if part.form.is_text else part
