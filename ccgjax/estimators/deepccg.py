"""DeepCCG as a scikit-learn estimator."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from ccgjax.estimators.online import OnlineClassifier
from ccgjax.settings.importing import name_of_net
from ccgjax.settings.problem import Problem


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class DeepCCGClassifier(OnlineClassifier):
    """DeepCCG without task labels. Later calls of `partial_fit` may bring new classes.

    It takes uint8 images, or a table of raw columns, which it scales by all rows so far: an array,
    a sparse matrix, or a DataFrame that may have text. NaN is a missing value.

    Args:
        net: the embedding. By default an MLP for a table, and the paper's ResNet for images.
        memory_per_class: stored examples a class.
        replay_size: stored examples replayed at each step.
        learning_rate: for SGD, on a gradient that is clipped to length 10.
        batch_size: new rows a step.
        shuffle: whether `fit` shuffles the rows. `partial_fit` always keeps their order.
        passes: how often `fit` goes over the rows.
        random_state: a seed, or None for a fresh one at each fit.
        keep: a DataFrame's columns to learn from, though they look like identifiers or times.
        scaling: "robust" scales a column by rank if it has wild values. "standard" never does.

    Attributes:
        classes_: the labels so far, sorted. They are the columns of `predict_proba`.

    Examples:
        >>> model = DeepCCGClassifier()
        >>> model = model.partial_fit([[0.0, 0.0], [9.0, 0.0]] * 5, ["cat", "dog"] * 5)
        >>> model = model.partial_fit([[0.0, 9.0]] * 10, ["emu"] * 10)
        >>> model.predict([[8.0, 1.0], [1.0, 8.0]]).tolist()
        ['dog', 'emu']
    """

    _fixed: ClassVar[tuple[str, ...]] = ("net", "memory_per_class", "scaling")
    _checks: ClassVar[dict[str, Any]] = {
        "dtype": [np.float32, np.uint8],
        "allow_nd": True,
        "ensure_all_finite": "allow-nan",
    }

    net: Any = None
    memory_per_class: int = 20
    replay_size: int = 10
    learning_rate: float = 0.02
    batch_size: int = 10

    def _flags(self, options: dict[str, Any], problem: Problem) -> dict[str, Any]:
        usual = "resnet18" if problem.form.dtype == "uint8" else "mlp"
        return {
            "method": "deepccg",
            "net": usual if options["net"] is None else name_of_net(options["net"]),
            "memory": options["memory_per_class"] * problem.capacity,
            "replay": options["replay_size"],
            "max_gradient_norm": 10,
            **{name: options[name] for name in ("learning_rate", "batch_size", "scaling")},
        }
