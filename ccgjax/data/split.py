"""Some of a data set's rows, with their labels."""

import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from ccgjax.data.forms import InputForm
from ccgjax.data.lazy import Source
from ccgjax.data.records import columns_of, whole_texts
from ccgjax.data.sentences import sentence_hashes


class Split(NamedTuple):
    """Rows of an array, their class indices, and their tasks if the data gives those.

    The array may be on disk.
    """

    source: Source
    rows: np.ndarray
    y: np.ndarray
    task: np.ndarray | None = None

    @classmethod
    def whole(cls, x: Source, y: np.ndarray, task: np.ndarray | None = None) -> Self:
        return cls(x, np.arange(len(x)), y.astype(np.int32), task)

    def strata(self) -> np.ndarray:
        """What a sample must draw from evenly: each class, or each class of each task."""
        return self.y if self.task is None else self.task * (self.y.max(initial=0) + 1) + self.y

    def present(self) -> np.ndarray:
        """The indices of the classes that it has."""
        return np.unique(self.y)

    def select(self, which: Any) -> Self:
        task = None if self.task is None else self.task[which]
        return self._replace(rows=self.rows[which], y=self.y[which], task=task)

    def inputs(self) -> np.ndarray:
        return np.asarray(self.source[self.rows])

    def pieces(self) -> Iterator[Self]:
        """Consecutive rows, a few megabytes at a time."""
        step = min(max(2**22 // math.prod(self.source.shape[1:]), 1), 1024)
        return (self.select(slice(start, start + step)) for start in range(0, len(self.y), step))

    def sample(self) -> Self:
        """Up to a few thousand rows, in their order."""
        most = min(max(2**20 // math.prod(self.source.shape[1:]), 128), 4096)
        return self.select(np.sort(np.random.default_rng(0).permutation(len(self.y))[:most]))

    def checksum(self) -> int:
        """Of the inputs."""
        crc = zlib.crc32(str(InputForm.of(self.source)).encode())
        for piece in self.pieces():
            x = piece.inputs()
            for part in (
                (sentence_hashes(whole_texts(x)), columns_of(x)) if x.dtype.hasobject else [x]
            ):
                crc = zlib.crc32(part.tobytes(), crc)
        return crc
