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
from ccgjax.data import limits
from ccgjax.data.cache import Decoding, cached
from ccgjax.data.forms import Part, Reading, Schema

_PAIRS = re.compile(r"\s*[^\s,;]+([ \t]+(\d+|qid):[^\s,;:]+)+\s*(#.*)?", re.DOTALL)


def is_libsvm(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        return any(map(_PAIRS.fullmatch, itertools.islice(file, 20)))


def read_libsvm(path: Path, reading: Reading) -> Part:
    """Dense float32 rows. Indices count from 1, unless the training file has a 0."""

    def decode() -> Decoding:
        length, low, high = 0, 1, 0
        for x, _ in _blocks(path):
            length += x.shape[0]
            low, high = int(x.indices.min(initial=low)), int(x.indices.max(initial=high))
        first, width, notes = low, high + 1 - low, []
        if like := reading.like:
            if len(like.shape) != 1 or (like.schema and like.schema.label is not None):
                raise InputError(f"{path} is in LIBSVM's format, but the training data was not")
            first, width = int(like.schema.names[0]) if like.schema else low, like.shape[0]
            if low < first or high >= first + width:
                span = f"{first} to {first + width - 1}"
                notes.append(f"{path} has indices outside the training data's {span}: left out.")
        limits.require_few_columns(path, width)
        found = {"first": first, "notes": notes, "labels": []}
        return Decoding((width,), np.float32, length, _dense(path, first, width, found), found)

    reading.refuse(path)
    x, found = cached(path.name, (path.resolve(), reading), [path], decode)
    names = [str(found["first"] + i) for i in range(x.shape[1])]
    schema = Schema(names, False, None, dict.fromkeys(names))
    return Part.labelled(x, found["labels"])._replace(schema=schema, notes=found["notes"])


def _dense(path: Path, first: int, width: int, found: dict[str, Any]) -> Iterator[np.ndarray]:
    step = max(2**20 // width, 1)
    for x, y in _blocks(path):
        found["labels"] += [int(label) if label.is_integer() else label for label in y.tolist()]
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
