"""Data sets, and the streams made from them."""

from ccgjax.data.dataset import Dataset, from_arrays
from ccgjax.data.features import embedded
from ccgjax.data.perturbations import long_tailed, with_label_noise, with_outliers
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
    "embedded",
    "from_arrays",
    "load",
    "long_tailed",
    "multitask",
    "shuffled",
    "window",
    "with_label_noise",
    "with_outliers",
]
