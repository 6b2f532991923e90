"""Twenty seeds of the default method on raw tables. A run that diverges raises an error.

python -m experiments.divergence FOLDER
"""

import functools
import tempfile

import numpy as np
from sklearn import datasets

import ccgjax
from experiments.common import resumable
from experiments.forest.common import folder


def accuracies(name):
    if name == "letter":
        data = ccgjax.data.load(folder() / "letter.npz")
    else:
        data = ccgjax.data.from_arrays(*getattr(datasets, f"load_{name}")(return_X_y=True))
    with tempfile.TemporaryDirectory() as out:
        runs = ccgjax.run(data, out, seeds=list(range(20)), eval_every=0)["runs"]
    each = [100 * run["accuracy"] for run in runs]
    return {"seeds": len(each), "mean": round(np.mean(each), 1), "least": round(min(each), 1)}


if __name__ == "__main__":
    names = "wine", "breast_cancer", "digits", "letter"
    resumable("divergence", {name: functools.partial(accuracies, name) for name in names})
