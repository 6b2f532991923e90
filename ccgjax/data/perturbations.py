"""Harder training sets: rare classes, wrong labels and outliers. The test set stays as it is."""

import dataclasses

import numpy as np

from ccgjax.checks import InputError, require_share
from ccgjax.common.kinds import require_dataset
from ccgjax.data import limits
from ccgjax.data.dataset import Dataset
from ccgjax.data.held_out import rank_in_class
from ccgjax.data.lazy import Lazy, Source, joined


def long_tailed(data: Dataset, ratio: float, *, seed: int = 0) -> Dataset:
    """Thins the classes geometrically, in a random order, from all of one to 1/ratio of another."""
    require_dataset(data=data)
    if not 1 <= ratio < np.inf:
        raise InputError(f"the imbalance is a ratio of at least 1, not {ratio}")
    _, y, counts = np.unique(data.train.y, return_inverse=True, return_counts=True)
    rng = np.random.default_rng([seed, 3])
    shares = float(ratio) ** -(rng.permutation(len(counts)) / max(len(counts) - 1, 1))
    quota = np.maximum(np.round(counts * shares), 1)
    return dataclasses.replace(data, train=data.train.select(rank_in_class(y, rng) < quota[y]))


def with_label_noise(data: Dataset, share: float, *, seed: int = 0) -> Dataset:
    """Gives this share of the examples another label, drawn uniformly from the wrong ones."""
    require_dataset(data=data)
    require_share("[)", label_noise=share)
    taught, y = np.unique(data.train.y, return_inverse=True)
    if (count := len(taught)) < 2:
        raise InputError("label noise needs at least two classes")
    rng = np.random.default_rng([seed, 4])
    wrong = rng.permutation(len(y))[: round(share * len(y))]
    y[wrong] = (y[wrong] + rng.integers(1, count, len(wrong))) % count
    return dataclasses.replace(data, train=data.train._replace(y=taught[y]))


def with_outliers(
    data: Dataset, share: float, *, source: Dataset | None = None, seed: int = 0
) -> Dataset:
    """Adds examples of no class, under random labels, until they are this share of the whole.

    They are training inputs of `source`, or else real inputs with their values shuffled.
    """
    require_dataset(data=data, source=source or data)
    require_share("[)", outliers=share)
    rng, train = np.random.default_rng([seed, 5]), data.train
    count = round(len(train.y) * share / (1 - share))
    if count > limits.OUTLIERS:
        raise InputError(
            f"--outliers {share} needs {count:,} of them; the limit is {limits.OUTLIERS:,}"
        )
    if source is None:
        extra = _scrambled(train.source, rng.choice(train.rows, count), seed)
        rows = np.arange(count)
    else:
        extra, rows = source.train.source, rng.permutation(source.train.rows)[:count]
        if str(source.form) != str(data.form):
            raise InputError(f"the outliers are {source.form}, but the data is {data.form}")
        if len(rows) < count:
            raise InputError(f"{count} outliers are needed, but their source has only {len(rows)}")
    rows = np.concatenate([train.rows, len(train.source) + rows])
    like = train.select(np.r_[: len(train.y), rng.choice(len(train.y), count)])  # labels and tasks
    # Spread out among the others, which keep their order.
    order = np.argsort(np.r_[np.arange(len(train.y)), rng.uniform(0, len(train.y), count)])
    return dataclasses.replace(
        data, train=like._replace(source=joined(train.source, extra), rows=rows).select(order)
    )


def _scrambled(source: Source, originals: np.ndarray, seed: int) -> Lazy:
    def fetch(rows: np.ndarray) -> np.ndarray:
        inputs = np.array(source[originals[rows]])
        for row, x in zip(rows, inputs, strict=True):
            x.flat = np.random.default_rng([seed, 6, row]).permutation(x.ravel())
        return inputs

    return Lazy(len(originals), fetch)
