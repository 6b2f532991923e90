"""Later data that reads well but would mislead a model."""

from collections.abc import Iterator

import numpy as np

from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.data.dataset import listed
from ccgjax.data.forms import InputForm

_FEWEST_FOR_A_RANGE, _FEWEST_FOR_A_SCALE = 5, 50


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
