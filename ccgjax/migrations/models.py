"""Models of format 2, which kept no ids or times, and features only for a head of statistics."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Stored = tuple[dict[str, Any], dict[str, Any]]


def converted_model(arrays: Mapping[str, Any], about: Mapping[str, Any]) -> Stored:
    """Returns a model's arrays and plain values as the present format has them."""
    if "policy" in about:
        return dict(arrays), dict(about)
    about = {**about, "policy": {}, "ids": []}
    if about["fitted"] is None:
        return dict(arrays), about
    count, shape = len(arrays["examples/y"]), about["fitted"]["problem"]["form"]["shape"]
    added = {
        "extras": np.zeros(count, np.uint64),
        "time": np.full(count, "NaT", "datetime64[us]"),
        # Sources were numbered as they came, and a table's rows were kept in another order.
        "order": np.argsort(np.lexsort((arrays["examples/row"], arrays["examples/source"]))),
        "has_features": np.full(count, "examples/features" in arrays),
        "features": np.zeros((count, *shape), np.float32),
    }
    return {f"examples/{name}": column for name, column in added.items()} | dict(arrays), about
