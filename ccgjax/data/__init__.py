"""Data sets, and the streams made from them."""

from ccgjax.data.dataset import Dataset, from_arrays
from ccgjax.data.sources import load
from ccgjax.data.streams import (
    Stream,
    as_given,
    class_incremental,
    disjoint,
    multitask,
    shuffled,
    window,
)

__all__ = [
    "Dataset",
    "Stream",
    "as_given",
    "class_incremental",
    "disjoint",
    "from_arrays",
    "load",
    "multitask",
    "shuffled",
    "window",
]
