"""Models of format 2, which kept no ids or times, and features only for a head of statistics."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Stored = tuple[dict[str, Any], dict[str, Any]]


def converted_model(arrays: Mapping[str, Any], about: Mapping[str, Any]) -> Stored:
    """Returns a model's arrays and plain values as the present format has them."""
    if "policy" in about:
        return _with_named_features(arrays, about), dict(about)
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
    arrays = {f"examples/{name}": column for name, column in added.items()} | dict(arrays)
    return _with_named_features(arrays, about), about


def _with_named_features(arrays: Mapping[str, Any], about: Mapping[str, Any]) -> dict[str, Any]:
    """Features were one array, and the held-out scores had 1,000 places, with −1 in a free one."""
    if "examples/features" not in (found := dict(arrays)):
        return found
    field = "embedding" if about["fitted"]["encoding"]["backbone"] else "columns"
    found[f"examples/{field}"] = found.pop("examples/features")
    names = {"example": "example", "predicted": "predicted", "own": "own", "likeness": "typicality"}
    for old, new in names.items() if "trials/state/example" in arrays else ():
        found[f"holdout/{new}"] = found.pop(f"trials/state/{old}")[
            arrays["trials/state/example"] >= 0
        ]
    if "holdout/own" in found:
        found["holdout/confidence"] = np.full_like(found["holdout/own"], np.nan)
    return {
        name.replace("trials/state/gaussians/", "gaussians/state/"): a for name, a in found.items()
    }
