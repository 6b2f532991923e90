"""The default for tables is not led astray by the scale on which a column is measured."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_classification

from ccgjax.estimators import CommitteeClassifier

STRETCHES = [np.exp, lambda z: np.exp(3 * z), lambda z: z**3, np.sinh, lambda z: z + 1000 * (z > 0)]


@pytest.mark.parametrize("seed", range(6))
def test_stretching_columns_by_increasing_functions_costs_at_most_two_points(seed):
    rng = np.random.default_rng(seed)
    if seed % 3:
        shape = {"n_features": 12, "n_informative": 8, "n_classes": 4, "class_sep": 1.5}
        x, y = make_classification(5000, **shape, random_state=seed)
    else:
        x, y = (
            each[np.random.default_rng(seed).permutation(1797)]
            for each in load_digits(return_X_y=True)
        )
    z, cut = (x - x.mean(0)) / (x.std(0) + 1e-9), len(y) * 3 // 5
    stretched = np.column_stack([STRETCHES[rng.integers(5)](column.clip(-8, 8)) for column in z.T])
    plain, other = (
        CommitteeClassifier().fit(a[:cut], y[:cut]).score(a[cut:], y[cut:]) for a in (x, stretched)
    )
    print(plain, other)
    assert plain > 0.8 and other > plain - 0.02
