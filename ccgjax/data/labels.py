"""A class's name is the same as a folder's, as a cell, as an argument and as a Python value."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ccgjax.checks import InputError, require_one_of
from ccgjax.data.readers.tables import cells, numerals


def spelling(label: Any) -> str:
    """3, 3.0 and "3" are one class, and so are True and "true"."""
    return cells.label(str(label))


def checked_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, str | int | float) or not str(label).strip() or label != label:
        raise InputError(f"a class's name must be text or a number, not {label!r}")
    return label.strip() if isinstance(label, str) else label


def require_single_labels(where: object, labels: Sequence[Any], known: Sequence[Any] = ()) -> None:
    """Refuses a new label that is a list of other labels, as "billing,login" is."""
    names, old = ({str(label) for label in each} for each in ([*labels, *known], known))
    for label in sorted(names - old):
        parts = {part.strip(" []'\"") for part in re.split("[,;|]", label)}
        if len(parts) > 1 and parts <= names and not numerals.is_number(label):
            raise InputError(
                f"{where} has the label {label!r}, which lists several classes, but an "
                "example takes "
                "one label. Choose one, or give that mixture a name of its own"
            )


def index_of(classes: Sequence[Any], label: Any) -> int | None:
    return _indices(classes).get(spelling(label))


def required_index(classes: Sequence[Any], label: Any) -> int:
    require_one_of("class", spelling(label), indices := _indices(classes))
    return indices[spelling(label)]


def with_labels(classes: Sequence[Any], labels: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    """Appends the new labels to the classes, and also returns each label's index among them."""
    every, indices, found = list(classes), _indices(classes), []
    exactly = {str(label): index for index, label in enumerate(classes)}  # a run may have 1 and 1.0
    for label in labels:
        index = exactly.get(str(label))
        found.append(indices.setdefault(spelling(label), len(every)) if index is None else index)
        every += [label] * (found[-1] == len(every))
    return every, np.array(found, np.int32)


def in_order(classes: Sequence[Any]) -> list[int]:
    """Returns the indices that sort the classes, with numbers before text."""
    return sorted(range(len(classes)), key=lambda i: (isinstance(classes[i], str), classes[i]))


def as_array(classes: Sequence[Any]) -> np.ndarray:
    return np.array(classes, None if len(set(map(type, classes))) == 1 else object)


def _indices(classes: Sequence[Any]) -> dict[str, int]:
    return {spelling(label): index for index, label in enumerate(classes)}
