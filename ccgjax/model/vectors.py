"""Examples as points, for finding those that are near each other."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ccgjax.bayes import scaling
from ccgjax.checks import require_at_least
from ccgjax.common.late import pd
from ccgjax.data.forms import InputForm
from ccgjax.data.labels import as_array
from ccgjax.data.split import Split
from ccgjax.model.encoding import fitted_scaler
from ccgjax.model.learnt import Learnt, require_features

_CELLS = 2**22  # of the distances that are held at once


def scaling_by(form: InputForm, columns: np.ndarray) -> Callable[[np.ndarray], Any]:
    """Returns a function that scales columns as these ones would be."""
    if not form.columns:
        return np.asarray
    scaler = fitted_scaler(form, Split.whole(columns, np.zeros(len(columns))), "robust")
    return lambda x: scaling.standardise(scaler, x)


def embedded(learnt: Learnt, features: Iterable[np.ndarray]) -> np.ndarray:
    """Returns each input's embedding, and then any columns, scaled as the model's examples are."""
    if learnt.form.columns:
        require_features(learnt.examples)
    scaled = scaling_by(learnt.form, learnt.examples.columns)
    return np.vstack(
        [np.hstack([piece["embedding"], scaled(piece["columns"])]) for piece in features]
    )


def points(features: np.ndarray, scaled: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Gives the embedding, the n-grams and the columns each a length of about 1, and joins them."""
    columns = scaled(features["columns"]) / np.sqrt(max(features["columns"].shape[1], 1))
    parts = [_unit_length(features["embedding"]), _unit_length(features["ngrams"]), columns]
    return np.hstack(parts, dtype=np.float32)


def neighbours(
    learnt: Learnt, names: Iterable[str], features: Iterable[np.ndarray], count: int
) -> Any:
    """Returns a DataFrame of each input's nearest examples, the nearest first."""
    require_at_least(1, n=count)
    require_features(examples := learnt.examples)
    scaled, count = scaling_by(learnt.form, examples.columns), min(count, len(examples.y))
    known = np.vstack([points(block, scaled) for block in examples.blocks])
    lengths, nearest, distances = np.square(known).sum(1), [], []
    for piece in features:
        for z in np.array_split(
            points(piece, scaled), min(1 + len(piece) * len(known) // _CELLS, len(piece))
        ):
            found = np.argpartition(lengths - 2 * z @ known.T, count - 1, axis=1)[:, :count]
            gaps = np.stack([np.linalg.norm(z - known[column], axis=1) for column in found.T], 1)
            nearest.append(np.take_along_axis(found, np.argsort(gaps, kind="stable"), 1).ravel())
            distances.append(np.sort(gaps).ravel())
    which, inputs = np.concatenate(nearest), np.array(list(names), object)
    columns = {
        "input": np.repeat(inputs, count),
        "neighbour": examples.names()[which],
        "label": as_array(learnt.classes)[examples.y[which]],
        "distance": np.concatenate(distances),
    }
    return pd.DataFrame(columns, index=np.repeat(np.arange(len(inputs)), count))


def _unit_length(z: np.ndarray) -> np.ndarray:
    z = z.astype(np.float32)
    return z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1e-9)
