"""A row's weight, as the number of times that it is learnt."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from ccgjax.checks import InputError

_LARGEST_MEAN = 1000


def checked_weights(given: Any, rows: int, *, relative: bool) -> np.ndarray:
    """If they are `relative`, weights that are not all whole are scaled to a mean of 1."""
    given = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(given, ensure_2d=False, dtype="float64", input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0:
        raise InputError(f"sample_weight needs a weight of 0 or more for each of {rows} rows")
    if relative and not weights.any():
        raise InputError("sample_weight is zero for every row, so there is nothing to learn")
    if relative and (weights % 1).any():
        weights = weights / weights.mean()
    if weights.mean() > _LARGEST_MEAN:
        raise InputError(
            f"sample_weight would learn a row {weights.mean():,.0f} times on average; "
            "divide it by its mean"
        )
    return weights


def with_repeats(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's number, as often as its weight says. A fraction is the chance of once more."""
    counts = np.floor(weights + rng.random(len(weights))).astype(int)
    return np.repeat(np.arange(len(weights)), counts)
