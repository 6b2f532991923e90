"""LIBSVM's sparse text, "label index:value ...", through scikit-learn's reader."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ccgjax.checks import InputError
from ccgjax.common.text import open_text

_PAIRS = re.compile(r"\s*[^\s,;]+([ \t]+(\d+|qid):[^\s,;:]+)+\s*(#.*)?", re.DOTALL)


def is_libsvm(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        return any(map(_PAIRS.fullmatch, itertools.islice(file, 20)))


def extent(path: Path) -> tuple[int, int, int]:
    """Returns the number of rows, the first index, which is 0 or 1, and the last."""
    length, low, high = 0, 1, 0
    for x, _ in _blocks(path):
        length += x.shape[0]
        low, high = int(x.indices.min(initial=low)), int(x.indices.max(initial=high))
    return length, low, high


def dense_blocks(path: Path, first: int, width: int, labels: list[Any]) -> Iterator[np.ndarray]:
    """Yields the rows' values from the index `first` on, and appends their labels to the list."""
    step = max(2**20 // width, 1)
    for x, y in _blocks(path):
        labels += [int(label) if label.is_integer() else label for label in y.tolist()]
        x.resize(x.shape[0], first + width)
        yield from (x[row : row + step, first:].toarray() for row in range(0, x.shape[0], step))


def _blocks(path: Path) -> Iterator[tuple[Any, np.ndarray]]:
    lines, start = _lines(path), 1
    while some := list(itertools.islice(lines, 2048)):
        try:
            yield _parse(some)
        except (OverflowError, ValueError):
            for number, line in enumerate(some, start):  # its errors name no line
                try:
                    _parse([line])
                except (OverflowError, ValueError) as error:
                    raise InputError(f"{path}, line {number}: {error}") from None
            raise
        start += len(some)


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        yield from file


def _parse(lines: list[str]) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    text = "\n".join(line.rstrip() for line in lines).encode()
    found: Any = load_svmlight_file(io.BytesIO(text), zero_based=True)  # type: ignore[arg-type]
    if (np.abs(found[0].data) > np.finfo(np.float32).max).any() or not np.isfinite(found[1]).all():
        raise ValueError("a value or the label is not finite")
    return found
