"""How a training set's columns are to be scaled, by the rule of `bayes.scaling`."""

import math
from collections.abc import Callable

import numpy as np

from ccgjax.bayes import scaling
from ccgjax.data import Dataset
from ccgjax.data.dataset import listed
from ccgjax.data.forms import InputForm


def moments(data: Dataset) -> tuple[list[float], list[float]]:
    """The means and deviations of each column, or of all pixels. One-hot columns get 0 and 1."""
    columns = _columns(data.form)

    def mean_of(f: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        total, count = np.zeros(columns), np.zeros(columns)
        for piece in data.train.pieces():
            x = piece.inputs().reshape(-1, columns).astype(float)
            known = np.isfinite(x)
            total += f(np.where(known, x, 0)).sum(0, where=known)
            count += known.sum(0)
        return total / np.maximum(count, 1)

    mean = mean_of(np.asarray)
    deviation = np.sqrt(mean_of(lambda x: (x - mean) ** 2))
    constant = deviation <= 1e-9 * np.abs(mean)
    kinds = data.schema.inputs.values() if data.schema else [None] * columns
    one_hot = np.repeat([k is not None for k in kinds], [1 if k is None else len(k) for k in kinds])
    return np.where(one_hot, 0, mean).tolist(), np.where(one_hot | constant, 1, deviation).tolist()


def sample_rows(data: Dataset) -> np.ndarray:
    """A few thousand training rows, in their order."""
    most = min(max(2**22 // math.prod(data.form.shape), 64), 4096)
    chosen = np.sort(np.random.default_rng(0).permutation(len(data.train.y))[:most])
    return data.train.select(chosen).inputs().reshape(-1, _columns(data.form)).astype(float)


def wild_knots(data: Dataset, deviation: list[float]) -> list[list[float] | None]:
    """The quantiles of each column that is to be scaled by rank, and None for the others."""
    quantiles = scaling.quantiles_of(sample_rows(data))
    wild = scaling.is_wild(np.array(deviation), quantiles)
    return [k.tolist() if w else None for k, w in zip(quantiles.knots, wild, strict=True)]


def input_names(form: InputForm) -> list[str]:
    """The column that each input comes from."""
    if form.schema is None:
        return list(map(str, range(_columns(form))))
    return [
        name
        for name, kinds in form.schema.inputs.items()
        for _ in ([0] if kinds is None else kinds)
    ]


def wild_note(data: Dataset, knots: list[list[float] | None]) -> tuple[str, ...]:
    names = [name for name, own in zip(input_names(data.form), knots, strict=False) if own]
    if not names:
        return ()
    return (
        f"Columns with wild values or a heavy tail are scaled by rank: {listed(names)}. There a "
        "far-off code such as -999 counts as missing.",
    )


def _columns(form: InputForm) -> int:
    return form.shape[0] if len(form.shape) == 1 else 1
