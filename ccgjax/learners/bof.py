"""The Bayesian online forest for raw streams: the paper's forest, and the wrappers around it."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax._fast.hardware import memory_bytes
from ccgjax.base import Batch, Key, Learner, PyTree
from ccgjax.bayes.scaling import Scaling, standardise
from ccgjax.checks import InputError
from ccgjax.common.rows import bytes_of, nodes_of
from ccgjax.learners.forest import Uncertainty, forest, uncertainty
from ccgjax.parts.calibration import calibrated
from ccgjax.parts.quiet_classes import rehearsed
from ccgjax.parts.race import raced
from ccgjax.parts.scaling import ScaledState, scaled

#: What runs and the estimator use by default, in place of the paper's forest.
RECOMMENDED: dict[str, Any] = {
    "trees": 20,
    "depth": (7, 11),
    "prior": 1e-4,
    "scaling": "robust",
    "cutoff": 0.05,
    "race": True,
    "memory": "auto",
    "calibrate": True,
}


def bof(
    *,
    num_classes: int,
    trees: int = 16,
    depth: int | tuple[int, ...] | list[int] = (5, 8),
    features: int | Literal["auto", "all"] = "auto",
    covariance: Literal["full", "diagonal"] = "full",
    projection: int | None = None,
    bagging: bool = False,
    leaves: Literal["closed-form", "newton"] = "closed-form",
    prior: float = 0.001,
    forgetting: float = 0.0,
    prediction: Literal["posterior", "path"] = "posterior",
    calibrate: bool = False,
    max_bytes: int | None = None,
    scaling: Scaling = "standard",
    cutoff: float = 0.0,
    race: bool = False,
    memory: int | Literal["auto"] = 0,
) -> Learner[Any]:
    r"""The Bayesian online forest: oblique trees with a posterior over every split and leaf.

    A split has a Gaussian $N(\mu, \Sigma)$ over its hyperplane, and a leaf a Dirichlet over the
    classes. One pass down a tree and one pass up give each split a step $\kappa$ (Eq. 16, 17):

    $$\mu \leftarrow \mu + \kappa g, \qquad \Sigma \leftarrow \Sigma - \kappa (\kappa + z) g g^T$$

    where $g = \Sigma \xi / s$, $z = \mu^T \xi / s$ and $s^2 = \xi^T \Sigma \xi$
    for the input $\xi$.

    It takes raw columns, with NaN for a missing value, and by default stores none. How the rows are
    cut into batches does not matter, but batches of a few hundred are fastest.

    Paper: Rota Bulò and Kontschieder, "Online Learning with Bayesian Classification Trees" (2016).

    Departures: the priors are ours, and by default the leaves match moments in closed form.
    Forgetting and the cutoff are additions, as are the wrappers in
    `calibrated(rehearsed(scaled(raced(forests))))`. Runs and the estimator turn on the cutoff, the
    race, the memory and calibration, with 20 trees of depths 7 and 11.

    Args:
        num_classes: how many classes there is room for. Spare room changes nothing.
        trees: how many trees.
        depth: their depth. Several depths train side by side, and the one with the least
            cumulative loss predicts.
        features: how many inputs each node reads, drawn at random (BOF-S). "auto" is at most
            512 with a diagonal covariance. With a full one it keeps a tree's size about the same:
            at most 32 at depth 8, and twice as many for each two levels fewer.
        covariance: "diagonal" costs d a node and not d² (with `features`, BOF-SD).
        projection: each tree first projects the inputs on this many random directions.
        bagging: each tree learns each row a Poisson(1) number of times.
        leaves: "newton" is the paper's Eq. 20. "closed-form" matches the mean and variance.
        prior: each class's α in an empty leaf.
        forgetting: for drifting streams, the share of old evidence that each example erases.
        prediction: "posterior" is Eq. 13. "path" follows one path down each tree, and is faster.
        calibrate: raises the probabilities to the power that did best on recent examples,
            before it learnt them. This changes no label.
        max_bytes: refuses a larger state. By default, a quarter of the device's memory.
        scaling: "robust" keeps 1,024 rows, to scale by rank any column that has wild values.
        cutoff: a row skips each side of a split that it reaches with this probability or less,
            which makes deep trees cheap on a CPU. 0 is the exact update.
        race: the depth with most recent hits predicts, and a clear loser stops training.
        memory: how many rows to store, and replay for classes that have gone quiet. "auto" is 100
            a class.

    Examples:
        >>> learner, key = ccgjax.bof(num_classes=2, trees=2, depth=2), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [9.0]] * 20, [0, 1] * 20)
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, [[1.0], [8.0]]).argmax(1)
        array([0, 1])
    """
    depths = tuple(depth) if isinstance(depth, Sequence | np.ndarray) else (depth,)
    if not depths:
        raise InputError("depth must hold at least one depth")
    of_depth = functools.partial(
        forest,
        num_classes=num_classes,
        trees=trees,
        features=features,
        covariance=covariance,
        projection=projection,
        bagging=bagging,
        leaves=leaves,
        prior=prior,
        forgetting=forgetting,
        prediction=prediction,
        cutoff=cutoff,
    )
    forests = [of_depth(depth=each) for each in depths]
    # A deeper forest learns later, so it gets four rows a leaf before it can lose.
    patience = [4 * 2 ** int(each) for each in depths]
    learner: Learner[Any] = scaled(raced(forests, race, patience), scaling, forgetting)
    learner = learner if memory == 0 else rehearsed(learner, memory, forgetting)
    learner = calibrated(learner) if calibrate else learner

    def init(key: Key, batch: Batch) -> Any:
        _require_room(forests, key, batch, max_bytes, covariance)
        return learner.init(key, batch)

    return learner._replace(init=init)


@jax.jit
def bof_uncertainty(state: PyTree, x: Array) -> Uncertainty:
    """How unsure the forest's posterior predictive is about each row, before any calibration."""
    ((race, scaler),) = nodes_of(ScaledState, state)
    each = [functools.partial(uncertainty, entrant) for entrant in race.entrants]
    return jax.lax.switch(race.best, each, standardise(scaler, jnp.asarray(x, jnp.float32)))


def _require_room(
    forests: list[Learner[Any]], key: Key, batch: Batch, limit: int | None, covariance: str
) -> None:
    size = bytes_of(jax.eval_shape(lambda: [each.init(key, batch).forest for each in forests]))
    # Training holds up to four copies: the state passed in, the new one and the work between.
    if size > (limit := limit or memory_bytes() // 4):
        ways = ["fewer trees", "less depth (each level doubles it)"]
        ways.append("fewer features a node, or a projection")
        ways += ["a diagonal covariance"] if covariance == "full" else []
        raise InputError(
            f"this forest needs {size / 1e6:,.1f} MB, over the limit of {limit / 1e6:,.1f} MB "
            f"(max_bytes). It shrinks with {'; '.join(ways)}"
        )
