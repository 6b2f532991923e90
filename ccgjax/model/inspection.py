"""What a model knows, and where it may be wrong."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tabulate import tabulate

from ccgjax.data.labels import as_array, in_order
from ccgjax.model.taught import Taught

_MOST_LINES = 20


class Inspection(NamedTuple):
    """From predictions that were made without the example. Printing it shows all of it in short.

    Attributes:
        summary: a sentence on the model.
        classes: a DataFrame of each `class`, its `examples` and its estimated `accuracy`.
        confusions: of each `class`, what it is `taken for` and how many `times`, commonest first.
        suspects: of each `example` that was predicted wrong, its `label`, the label's
            `probability` and the `likelier` class. Those most likely to be mislabelled come first.
    """

    summary: str
    classes: Any
    confusions: Any
    suspects: Any

    def __str__(self) -> str:
        shown = self.classes.accuracy.map(lambda share: "" if np.isnan(share) else f"{share:.0%}")
        sections = [self.summary, _table(self.classes.assign(accuracy=shown), len(shown))]
        if len(self.suspects):
            shown = self.suspects.probability.map("{:.2g}".format)
            sections += ["Most often confused:", _table(self.confusions, _MOST_LINES // 2)]
            suspects = _table(self.suspects.assign(probability=shown), _MOST_LINES)
            sections += ["Most likely to be mislabelled:", suspects]
        return "\n\n".join(sections)

    __repr__ = __str__  # type: ignore[assignment]


def inspected(taught: Taught, summary: str) -> Inspection:
    names, (example, predicted, own) = as_array(taught.classes), taught.left_out()
    y, size = taught.examples.y[example], len(names)
    scored, right = (np.bincount(y, weights, size) for weights in (None, predicted == y))
    classes = {
        "class": names,
        "examples": np.bincount(taught.examples.y, minlength=size),
        "accuracy": right / np.where(scored > 0, scored, np.nan),
    }
    wrong = np.flatnonzero(predicted != y)
    wrong = wrong[np.argsort(own[wrong], kind="stable")]
    suspects = {
        "example": taught.examples.names()[example[wrong]],
        "label": names[y[wrong]],
        "probability": np.exp(own[wrong], dtype=float),
        "likelier": names[predicted[wrong]],
    }
    pairs, times = np.unique(y[wrong].astype(int) * size + predicted[wrong], return_counts=True)
    confusions = {"class": names[pairs // size], "taken for": names[pairs % size], "times": times}
    return Inspection(
        summary,
        pd.DataFrame(classes).iloc[in_order(taught.classes)].reset_index(drop=True),
        pd.DataFrame(confusions).iloc[np.argsort(-times, kind="stable")].reset_index(drop=True),
        pd.DataFrame(suspects),
    )


def _table(frame: Any, most: int) -> str:
    text = tabulate(frame[:most].astype(str), "keys", showindex=False, disable_numparse=True)
    return text + f"\nand {len(frame) - most:,} more" * (len(frame) > most)
