"""Inputs that are made when they are asked for, so that they need not fit in memory."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np


class Lazy:
    """Stands in for an array that is only ever indexed by an array of row numbers."""

    def __init__(self, length: int, fetch: Callable[[np.ndarray], np.ndarray]) -> None:
        nothing = fetch(np.zeros(0, int))
        self.shape, self.dtype, self._fetch = (length, *nothing.shape[1:]), nothing.dtype, fetch
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self._fetch(np.asarray(rows, int))


Source: TypeAlias = np.ndarray | Lazy


def mapped(f: Callable[[np.ndarray], np.ndarray], source: Source) -> Lazy:
    return Lazy(len(source), lambda rows: f(source[rows]))


def joined(first: Source, second: Source) -> Lazy:
    def fetch(rows: np.ndarray) -> np.ndarray:
        out, late = np.empty((len(rows), *first.shape[1:]), first.dtype), rows >= len(first)
        out[~late], out[late] = first[rows[~late]], second[rows[late] - len(first)]
        return out

    return Lazy(len(first) + len(second), fetch)
