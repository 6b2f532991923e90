"""What a model keeps of its examples' inputs, as a structured array with a row for each."""

import numpy as np

#: A photo has an embedding, a text has n-grams too, and a table's row has columns.
FIELDS = {"embedding": np.float32, "ngrams": np.int8, "columns": np.float32}


def as_features(
    embedding: np.ndarray | None = None,
    ngrams: np.ndarray | None = None,
    columns: np.ndarray | None = None,
) -> np.ndarray:
    """Joins arrays that have the same rows. One that is not given has a width of 0."""
    given = dict(zip(FIELDS, (embedding, ngrams, columns), strict=True))
    arrays = {name: array for name, array in given.items() if array is not None}
    widths = dict.fromkeys(FIELDS, 0) | {name: array.shape[1] for name, array in arrays.items()}
    fields = [(name, dtype, (widths[name],)) for name, dtype in FIELDS.items()]
    features = np.empty(len(next(iter(arrays.values()))), fields)
    for name, array in arrays.items():
        features[name] = array
    return features


def with_columns(features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return as_features(features["embedding"], features["ngrams"], columns)
