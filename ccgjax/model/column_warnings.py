"""Later data that reads well but would mislead a model."""

from collections.abc import Iterator

import numpy as np

from ccgjax.bayes import scaling
from ccgjax.bayes.scaling import Scaler
from ccgjax.data.dataset import listed
from ccgjax.data.forms import InputForm

_FEWEST_FOR_A_RANGE, _FEWEST_FOR_A_SCALE = 5, 50


def out_of_range(rows: np.ndarray, form: InputForm, scaler: Scaler) -> Iterator[str]:
    """Columns that lie mostly twice as far out as scaling clips, as after a change of units."""
    if len(rows) < _FEWEST_FOR_A_RANGE:
        return
    observed, mean, deviation = (np.asarray(a, float) for a in scaler[:3])
    settled = (observed >= _FEWEST_FOR_A_SCALE) & (deviation > 0)
    rows, clip = rows[:, : len(mean)], scaler.clip if scaler.clip.ndim else scaling.CLIP
    clipped = np.abs(rows - mean) > 2 * clip * np.where(settled, deviation, np.inf)
    if (far := 2 * clipped.sum(0) > np.isfinite(rows).sum(0)).any():
        names = listed(np.array(form.input_names())[far].tolist())
        yield (
            f"most values in the columns {names} are far outside those that the model has "
            "learnt. Are the units the same?"
        )
