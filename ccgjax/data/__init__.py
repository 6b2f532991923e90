"""Data sets, and the streams made from them."""

from ccgjax.data.blurry import si_blurry
from ccgjax.data.dataset import Dataset, from_arrays
from ccgjax.data.domains import by_task, from_tasks, permuted, rotated
from ccgjax.data.features import embedded
from ccgjax.data.perturbations import long_tailed, with_label_noise, with_outliers
from ccgjax.data.sources import load
from ccgjax.data.stream import Stream
from ccgjax.data.streams import (
    as_given,
    class_incremental,
    disjoint,
    multitask,
    shuffled,
    window,
    with_boundaries,
    with_epochs,
)

__all__ = [
    "Dataset",
    "Stream",
    "as_given",
    "by_task",
    "class_incremental",
    "disjoint",
    "embedded",
    "from_arrays",
    "from_tasks",
    "load",
    "long_tailed",
    "multitask",
    "permuted",
    "rotated",
    "shuffled",
    "si_blurry",
    "window",
    "with_boundaries",
    "with_epochs",
    "with_label_noise",
    "with_outliers",
]
