"""Columns that read well but would mislead a model."""

from collections.abc import Iterator

import numpy as np

from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.data import Dataset
from ccgjax.data.dataset import listed
from ccgjax.data.forms import InputForm

_FEWEST_FOR_A_COUNTER, _FEWEST_FOR_A_RANGE, _FEWEST_FOR_A_SCALE = 20, 5, 50


def suspicious_columns(data: Dataset) -> Iterator[str]:
    """Those of a table that count its rows, or hold a code that scaling would take for a value."""
    if data.schema is None or data.form.shape != (data.schema.width(),):
        return
    rows, names = sample_rows(data), np.array(data.form.input_names())
    counting = (np.diff(rows, axis=0) > 0).all(0) & (rows == rows.round()).all(0)
    if len(rows) >= _FEWEST_FOR_A_COUNTER and counting.any():
        yield (
            f"the columns {listed(names[counting].tolist())} count up with the rows, as an "
            "identifier does, and may give the labels away; --ignore leaves them out."
        )
    coded = np.isin(np.abs(rows), scaling.NINES).any(0)
    found = zip(names[coded].tolist(), map(_code_taken_as_value, rows.T[coded]), strict=True)
    for name, code in [(name, code) for name, code in found if code][:3]:
        yield (
            f"in column {name!r}, {code:.0f} counts as a number. If it stands for a missing "
            "value, empty those cells."
        )


def _code_taken_as_value(column: np.ndarray) -> float | None:
    """A number such as −999 that lies further from the other values than they span."""
    column = column[np.isfinite(column)]
    quantiles = scaling.quantiles_of(column[:, None])
    by_rank = scaling.is_wild(column.std(), quantiles)[0]
    for code in (column.min(), column.max()):
        rest = column[column != code]
        if abs(code) not in scaling.NINES or not len(rest):
            continue
        as_missing = by_rank and scaling.is_code(np.array([code]), quantiles.knots)[0]
        if 0 < np.ptp(rest) < np.abs(rest - code).min() and not as_missing:
            return code
    return None


def out_of_range(
    rows: np.ndarray, form: InputForm, scaler: Scaler, *, moving: bool
) -> Iterator[str]:
    """Columns that scaling would mostly clip, as it would after a change of units.

    A scaler that is still `moving` has set no range until it has had some rows.
    """
    if len(rows) < _FEWEST_FOR_A_RANGE:
        return
    observed, mean, deviation = (np.asarray(a, float) for a in scaler[:3])
    settled = (observed >= _FEWEST_FOR_A_SCALE * moving) & (deviation > 0)
    clipped = np.abs(rows - mean) > scaling.CLIP * np.where(settled, deviation, np.inf)
    if (far := 2 * clipped.sum(0) > np.isfinite(rows).sum(0)).any():
        names = listed(np.array(form.input_names())[far].tolist())
        yield (
            f"most values in the columns {names} are far outside those that set the model's "
            "scaling, so they are clipped. Are the units the same?"
        )


def sample_rows(data: Dataset) -> np.ndarray:
    """A few thousand training rows of a table, in their order."""
    most = min(max(2**22 // data.form.shape[0], 64), 4096)
    chosen = np.sort(np.random.default_rng(0).permutation(len(data.train.y))[:most])
    return data.train.select(chosen).inputs().astype(float)
