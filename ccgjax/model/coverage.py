"""The rule of `suggest`: choose the inputs that bring a label nearest to the most doubt."""

import heapq

import numpy as np

from ccgjax.data.forms import InputForm
from ccgjax.model.examples import Examples
from ccgjax.model.predicting import Answers
from ccgjax.model.vectors import points, scaling_by

# For each suggestion, this many inputs compete, and this many count as wholly unfamiliar.
_RIVALS, _UNFAMILIAR = 30, 1
_FEWEST_RIVALS, _AT_ONCE = 1000, 100


def choose(
    form: InputForm, pile: np.ndarray, learnt: Examples | None, found: Answers | None, count: int
) -> np.ndarray:
    """Returns places in a pile of features, the most useful first.

    It greedily lowers the sum, over the most doubtful inputs, of each one's doubt times its squared
    distance from the nearest example that has a label or is chosen.
    """
    scaled, lots = scaling_by(form, pile["columns"]), np.random.default_rng(0).random(len(pile))
    doubt = _doubt(found, lots, count)
    left, chosen = np.lexsort((lots, -doubt)), np.zeros(0, int)
    known = learnt.select(np.flatnonzero(learnt.has_features)).blocks if learnt else ()
    while size := min(count - len(chosen), len(left), _AT_ONCE):  # so that memory stays small
        rivals = left[: max(_RIVALS * size, _FEWEST_RIVALS)]
        z = points(pile[rivals], scaled)
        between = _squared_distances(z, z)
        labelled = (points(block, scaled) for block in (*known, pile[chosen]) if len(block))
        nearest = [_squared_distances(z, other).min(1) for other in labelled]
        gaps = np.min(nearest, 0) if nearest else between.max(1)
        chosen = np.append(chosen, rivals[_covering(between, gaps, doubt[rivals], size)])
        left = left[~np.isin(left, chosen)]
    return chosen


def _doubt(found: Answers | None, lots: np.ndarray, count: int) -> np.ndarray:
    """Returns 1 less half the likeliest class's lead, as a sure input may be of a new class too."""
    if found is None or found.probabilities.shape[1] < 2:
        return np.ones(len(lots), np.float32)
    second, best = np.partition(found.probabilities, -2, axis=1)[:, -2:].T
    doubt = (1 - (best - second) / 2).astype(np.float32)
    doubt[np.lexsort((lots, found.familiarity))[: _UNFAMILIAR * count]] = 1
    return doubt


def _covering(between: np.ndarray, gaps: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """A row's gain can only fall as others are chosen, so only the leader's is computed again."""

    def gain(row: int) -> float:
        return float(np.maximum(gaps - between[row], 0) @ weights)

    queue, chosen = sorted((-gain(row), row) for row in range(len(gaps))), []
    while len(chosen) < count:
        _, row = heapq.heappop(queue)
        if queue and (entry := (-gain(row), row)) > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(row)
            gaps = np.minimum(gaps, between[row])
    return chosen


def _squared_distances(z: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = np.square(z).sum(1)[:, None] + np.square(others).sum(1)
    return np.maximum(squares - 2 * z @ others.T, 0)
