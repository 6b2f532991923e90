"""Classes that only the test set has. They must have no say in what a run learns."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.data.dataset import Dataset, listed
from ccgjax.data.labels import spelling, with_labels
from ccgjax.data.split import Split


def without_unseen_classes(data: Dataset, earlier: Sequence[Any]) -> Dataset:
    """Leaves them out, and says so unless they are `earlier` ones, which are scored apart."""
    classes = [data.classes[c] for c in data.train.present()]
    train, test = (relabelled(split, data, classes) for split in (data.train, data.test))
    if len(data.test.y) and not len(test.y) and not earlier:
        raise InputError("the test set has none of the training data's classes")
    known, notes = {spelling(label) for label in (*classes, *earlier)}, data.notes
    if odd := [c for c in data.test.present() if spelling(data.classes[c]) not in known]:
        note = (
            f"The classes {listed([data.classes[c] for c in odd])} have no training examples, so "
            f"their {np.isin(data.test.y, odd).sum():,} test examples are not scored."
        )
        warnings.warn(note, stacklevel=2)
        notes = (*notes, note)
    return dataclasses.replace(data, train=train, test=test, classes=tuple(classes), notes=notes)


def relabelled(split: Split, data: Dataset, classes: Sequence[Any]) -> Split:
    """Its examples of these classes, under their indices there."""
    y = with_labels(classes, data.classes)[1][split.y]
    return split._replace(y=y).select(y < len(classes))
