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


def joined(*sources: Source) -> Lazy:
    starts = np.cumsum([0, *map(len, sources)])

    def fetch(rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *sources[0].shape[1:]), sources[0].dtype)
        owners = np.searchsorted(starts, rows, side="right") - 1
        for owner in np.unique(owners):
            out[owners == owner] = sources[owner][rows[owners == owner] - starts[owner]]
        return out

    return Lazy(int(starts[-1]), fetch)
