"""The default method for a table. This project's own."""

import math
from typing import Literal

from ccgjax.base import Learner
from ccgjax.bayes.scaling import Scaling
from ccgjax.checks import require_at_least
from ccgjax.learners.bof import RECOMMENDED, bof
from ccgjax.learners.gaussian_classes import gaussian_classes
from ccgjax.learners.nearest_rows import nearest_rows
from ccgjax.parts.committee import CommitteeState, committee

_PER_CLASS, _MOST_ROWS, _MOST_NUMBERS = 1000, 50_000, 2**24


def table_committee(
    *,
    num_classes: int,
    memory: int | Literal["auto"] = "auto",
    neighbours: int = 10,
    trees: int = RECOMMENDED["trees"],
    depth: int | tuple[int, ...] | list[int] = RECOMMENDED["depth"],
    projection: int | None = None,
    max_bytes: int | None = None,
    scaling: Scaling = "robust",
) -> Learner[CommitteeState]:
    r"""A `committee` of the forest, Gaussian classes, and the nearest stored rows.

    $$p(y \mid x) \propto \prod_m q_m(y \mid x)^{w_m}$$

    The stored rows give two opinions, one from rows of any age and one from the latest, so there
    are four weights. It takes raw columns, with NaN for a missing value, and predicts each row
    before it learns it.

    Paper: none; it is this project's own. Its forest departs from its paper as `bof` says.

    Args:
        num_classes: how many classes there is room for.
        memory: how many rows to store for the neighbours, shared evenly. "auto" is 1,000 a class,
            but at most 50,000 rows or 64 MB, unless that leaves a class under 10.
        neighbours: how many stored rows vote.
        trees: how many the forest has.
        depth: of the forest's trees. Several depths race.
        projection: each tree first projects the inputs on this many random directions.
        max_bytes: refuses a larger forest. By default, a quarter of the device's memory.
        scaling: "robust" scales by rank any column that has wild values.

    Examples:
        >>> learner = ccgjax.table_committee(num_classes=2, trees=2, depth=2)
        >>> key, batch = jax.random.key(0), ccgjax.make_batch([[0.0], [9.0]] * 20, [0, 1] * 20)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, [[1.0], [8.0]]).argmax(1)
        array([0, 1])
    """
    require_at_least(1, neighbours=neighbours, memory=1 if memory == "auto" else memory)

    def room(inputs: int) -> tuple[int, int]:
        if memory != "auto":
            return memory, memory
        # A model that gains inputs gets a projection on its first ones, and so keeps its rows.
        most = min(_MOST_ROWS, _MOST_NUMBERS // (projection or inputs), _PER_CLASS * num_classes)
        return max(most, 10 * num_classes), _PER_CLASS

    own = {"trees": trees, "depth": depth, "projection": projection, "max_bytes": max_bytes}
    forest = RECOMMENDED | own | {"scaling": scaling, "calibrate": False}
    return committee(
        [
            bof(num_classes=num_classes, **forest),
            gaussian_classes(num_classes),
            nearest_rows(num_classes, room, neighbours, scaling),
        ],
        # While classes come in turn, the latest rows are always right, but only until the next.
        limits=[math.inf, math.inf, math.inf, 1],
    )
