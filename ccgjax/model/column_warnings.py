"""Later data that reads well but would mislead a model."""

from collections.abc import Iterator

import jax
import numpy as np

from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.data.dataset import listed
from ccgjax.data.forms import InputForm
from ccgjax.data.schema import SPARE

_FEWEST_FOR_A_RANGE, _FEWEST_FOR_A_SCALE = 5, 50


def empty_columns(rows: np.ndarray, form: InputForm, scaler: Scaler) -> Iterator[str]:
    """Names the columns that had values when they were learnt, and have none in these rows."""
    names, is_one_hot = np.array(form.input_names()), _are_one_hot(form)
    is_filled = np.where(is_one_hot, np.nan_to_num(rows) != 0, np.isfinite(rows)).any(0)
    was_filled = (np.asarray(scaler.observed)[-len(names) :] > 0) | is_one_hot
    in_use = {*names[is_filled].tolist(), SPARE}
    empty = [name for name in dict.fromkeys(names[was_filled].tolist()) if name not in in_use]
    if empty and len(rows) >= _FEWEST_FOR_A_RANGE:
        yield f"the columns {listed(empty)} hold no value that the model knows, in any row."


def out_of_range(rows: np.ndarray, form: InputForm, scaler: Scaler) -> Iterator[str]:
    """Names the columns that lie far outside what was learnt, as after a change of units."""
    if len(rows) < _FEWEST_FOR_A_RANGE:
        return
    names, scaler = np.array(form.input_names()), jax.device_get(scaler)
    own = slice(-len(names), None)  # a learner's own scaler has any embedding first
    rows = rows[:, : len(names)]  # and later rows may have new categories last
    observed, mean, deviation = (np.asarray(a, float)[own] for a in scaler[:3])
    is_settled = (observed >= _FEWEST_FOR_A_SCALE) & (deviation > 0) & ~_are_one_hot(form)
    clip = scaler.clip[own] if scaler.clip.ndim else scaling.CLIP
    is_far = np.abs(rows - mean) > 2 * clip * np.where(is_settled, deviation, np.inf)
    is_tiny = is_settled & (rows != 0) & (np.abs(rows) < _least_usual_size(scaler)[own])
    not_zero = (np.isfinite(rows) & (rows != 0)).sum(0).clip(_FEWEST_FOR_A_RANGE)
    is_odd = (2 * is_far.sum(0) > np.isfinite(rows).sum(0)) | (2 * is_tiny.sum(0) > not_zero)
    if is_odd.any():
        yield (
            f"most values in the columns {listed(names[is_odd].tolist())} are far outside those "
            "that the model has learnt. Are the units the same?"
        )


def _are_one_hot(form: InputForm) -> np.ndarray:
    return np.array(form.schema.are_one_hot() if form.schema else [False] * form.columns)


def _least_usual_size(scaler: Scaler) -> np.ndarray:
    """Returns a size for each column that is below nearly all its values, and far below most."""
    knots = scaling.knots_of(scaler)
    sizes = np.sort(np.where(knots == 0, np.inf, np.abs(knots)), 1)
    middle = np.take_along_axis(sizes, (knots != 0).sum(1, keepdims=True).clip(1) // 2, 1)[:, 0]
    return np.where(np.isfinite(middle), np.minimum(sizes[:, 0] / 2, middle / 100), 0)
