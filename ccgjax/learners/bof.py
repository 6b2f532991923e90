"""The Bayesian online forest: Rota Bulò and Kontschieder (2016)."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr
from jax.tree_util import Partial

from ccgjax._fast import forest as fast_forest
from ccgjax._fast.hardware import memory_bytes
from ccgjax._fast.packed import Packed, pack
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.bayes import dirichlet, forest
from ccgjax.bayes.bagging import draw_repeats
from ccgjax.bayes.forest import Forest, ForestShape
from ccgjax.bayes.scaling import Scaler, Scaling, fresh, observe, standardise
from ccgjax.bayes.trees import Example, Rule
from ccgjax.checks import InputError, require_at_least, require_one_of, require_share
from ccgjax.common.arrays import log_softmax_among
from ccgjax.common.kinds import require_batch
from ccgjax.common.rows import blank_padding, scan_pieces
from ccgjax.parts import prequential, quiet_classes
from ccgjax.parts import race as racing
from ccgjax.parts.quiet_classes import Store, Visits
from ccgjax.parts.race import Race

LEAVES = {"closed-form": dirichlet.match_moments, "newton": dirichlet.match_log_moments}
#: What runs and the estimator use by default, in place of the paper's forest.
RECOMMENDED: dict[str, Any] = {
    "trees": 20,
    "depth": (7, 11),
    "prior": 1e-4,
    "scaling": "robust",
    "cutoff": 0.05,
    "race": True,
    "memory": "auto",
}
_PER_CLASS = 100


class BOFState(NamedTuple):
    forests: tuple[Forest | Packed, ...]  # one a depth
    mean_probability: Array  # given by each forest to the labels, before learning them
    power_losses: Array  # (forests, POWERS): recent log loss with predictions raised to each
    scaler: Scaler
    seen: Array
    examples: Array  # how many so far
    key: Key  # for bagging and rehearsal
    race: Race | None = None
    memory: Store | None = None

    @property
    def cumulative_loss(self) -> Array:
        """The supplement's model-selection loss (section C.3), for each depth."""
        return -jnp.log(self.mean_probability)

    @property
    def best(self) -> Array:
        """Which depth predicts."""
        return self.race.leader if self.race else self.mean_probability.argmax()


class Uncertainty(NamedTuple):
    """In nats: the prediction's entropy, and the part of it that is disagreement between trees."""

    entropy: Array
    disagreement: Array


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
) -> Learner[BOFState]:
    r"""The Bayesian online forest: oblique trees with a posterior over every split and leaf.

    A split has a Gaussian $N(\mu, \Sigma)$ over its hyperplane, and a leaf a Dirichlet over the
    classes. One pass down a tree and one pass up give each split a step $\kappa$ (Eq. 16, 17):

    $$\mu \leftarrow \mu + \kappa g, \qquad \Sigma \leftarrow \Sigma - \kappa (\kappa + z) g g^T$$

    where $g = \Sigma \xi / s$, $z = \mu^T \xi / s$ and $s^2 = \xi^T \Sigma \xi$
    for the input $\xi$.

    It takes raw columns, with NaN for a missing value, and by default stores none. How the rows are
    cut into batches does not matter, but batches of a few hundred are fastest.

    Paper: Rota Bulò and Kontschieder, "Online Learning with Bayesian Classification Trees" (2016).

    Departures: the priors are ours, and by default the leaves match moments in closed form. Running
    standardisation, forgetting, calibration, the cutoff, the race and the memory are additions.
    Runs and the estimator turn the last three on, with 20 trees of depths 7 and 11.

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
    require_at_least(1, num_classes=num_classes, trees=trees)
    for each in depths or [depths]:
        require_at_least(1, depth=each)
        if each > 40:  # type: ignore[operator]
            raise InputError(f"a tree of depth {each} has 2**{each} leaves; choose less --depth")
    require_one_of("scaling", scaling, ["robust", "standard"])
    if isinstance(features, str):
        require_one_of("features", features, ["auto", "all"])
    else:
        require_at_least(1, features=features)
    if projection is not None:
        require_at_least(1, projection=projection)
    if not dirichlet.FLOOR <= prior < math.inf:
        raise InputError(f"prior must be at least {dirichlet.FLOOR}, not {prior!r}")
    require_share("[)", forgetting=forgetting, cutoff=cutoff)
    if memory != "auto":
        require_at_least(0, memory=memory)
    require_one_of("covariance", covariance, ["full", "diagonal"])
    require_one_of("leaves", leaves, LEAVES)
    require_one_of("prediction", prediction, ["posterior", "path"])
    rule, diagonal = Rule(LEAVES[leaves], forgetting, cutoff), covariance == "diagonal"

    def subset(depth: int, width: int) -> int | None:
        usual = 512 if diagonal else max(int(2 ** (9 - depth / 2)), 16)
        if cutoff and not diagonal:  # with the bias and the mean, whole vector registers
            usual = 16 * round(usual / 16) - 2
        most = {"all": width, "auto": usual}[features] if isinstance(features, str) else features
        return most if most < width else None

    def init(key: Key, batch: Batch) -> BOFState:
        require_batch(batch=batch)
        inputs = math.prod(batch.x.shape[1:])
        if projection is not None and projection > inputs:
            raise InputError(f"projection is {projection}, but the data has only {inputs} features")
        width, classes = projection or inputs, num_classes + 1
        shapes = [
            ForestShape(trees, d, inputs, classes, subset(d, width), projection, diagonal)
            for d in depths
        ]
        _require_room(shapes, max_bytes)
        key, *keys = jax.random.split(key, 1 + len(shapes))
        forests = [forest.prior(k, shape, prior) for k, shape in zip(keys, shapes, strict=True)]
        room = (_PER_CLASS * num_classes, _PER_CLASS) if memory == "auto" else (memory, memory)
        return BOFState(
            forests=tuple(pack(f, cutoff) if cutoff else f for f in forests),
            mean_probability=jnp.ones(len(shapes)),
            power_losses=jnp.zeros((len(shapes), len(prequential.POWERS))),
            scaler=fresh(inputs, scaling),
            seen=jnp.zeros(num_classes, bool),
            examples=jnp.int32(0),
            key=jax.random.key_data(key),
            race=racing.start(len(depths)) if race else None,
            memory=quiet_classes.empty(*room, num_classes, inputs) if memory else None,
        )

    def learn(
        state: BOFState, batch: Batch, seen: Array, training: Array
    ) -> tuple[BOFState, Array]:
        """Each forest learns the rows that it is `training` on, after predicting them."""
        key, numbers = jax.random.wrap_key_data(state.key), _numbers(state, batch)
        stored, visits = None, Visits(batch.x, batch.y, jnp.arange(len(batch.y)), batch.mask.sum())
        if state.memory:
            revisit = jnp.zeros_like(batch.mask) if batch.revisit is None else batch.revisit
            own_key = jax.random.split(key, 3)[2]
            stored, visits = quiet_classes.rehearse(
                own_key, state.memory, visits, numbers, revisit, forgetting
            )
        place = jnp.arange(len(visits.y))
        real, new = place < visits.length, jnp.diff(visits.row, prepend=-1) > 0
        scaler, x = observe(state.scaler, visits.x, real & new, forgetting, visits.length)
        repeats = None
        if bagging:  # a replayed row is learnt once
            repeats = jnp.where(new, draw_repeats(key, numbers, trees)[:, visits.row], 1)

        def one(member: Forest | Packed, training: Array) -> tuple[Forest | Packed, Array]:
            active = real & training[visits.row]
            rows = Example(x, visits.y + 1, _with_reserve(seen)[visits.row], active)
            return fast_forest.learn_rows(member, rows, (active * (place + 1)).max(), repeats, rule)

        forests, before = zip(*map(one, state.forests, training), strict=True)
        (firsts,) = jnp.nonzero(new, size=len(batch.y))
        state = state._replace(forests=forests, scaler=scaler, memory=stored)
        return state, jnp.stack([each[firsts, 1:] for each in before])

    def step(state: BOFState, batch: Batch) -> tuple[BOFState, tuple[Array, Array]]:
        y, mask, numbers = batch.y, batch.mask, _numbers(state, batch)
        seen = state.seen | (jnp.cumsum(mask[:, None] * jax.nn.one_hot(y, num_classes), 0) > 0)
        earlier = jnp.vstack([state.seen, seen[:-1]])
        novel, training = (seen != earlier).any(1), jnp.ones((len(depths), len(y)), bool)
        if state.race:
            training = racing.training(state.race, numbers, novel)
        state, before = learn(state, batch, seen, training)

        # losses[forest, power, row]. A forest that has stopped counts as guessing.
        logits = jnp.log(jnp.where((training & mask)[..., None] & seen, before, 1))
        losses = jax.vmap(lambda a: prequential.losses_by_power(a, seen, y, mask))(logits)
        plain, so_far = losses[:, prequential.PLAIN], (mask, state.examples)
        power_losses, powers_before = prequential.recent_sum(state.power_losses, losses, *so_far)
        race, leaders = None, prequential.leaders(state.mean_probability, plain, *so_far)
        if state.race:
            hits = (jnp.where(seen, logits, -jnp.inf).argmax(-1) == y).T
            race, leaders = racing.judge(state.race, depths, hits, numbers, novel, mask)
        row = jnp.arange(len(y))
        logits = logits[leaders, row]
        if calibrate:
            logits = prequential.calibrated(logits, powers_before[leaders, :, row])
        return state._replace(
            mean_probability=prequential.mean_probability(state.mean_probability, plain, *so_far),
            power_losses=power_losses,
            race=race,
            seen=seen[-1],
            examples=state.examples + mask.sum(),
        ), (plain[leaders, row], log_softmax_among(logits, earlier, batch.allowed))

    def update(key: Key, state: BOFState, batch: Batch) -> tuple[BOFState, Info]:
        order = jnp.argsort(~batch.mask, stable=True)  # real rows first, so loops can stop early
        rows = jax.tree.map(lambda a: a[order], blank_padding(batch, batch.mask))
        rows = rows._replace(x=_flat(rows.x))
        if race and len(order) > racing.NOTICE:
            state, (losses, predictions) = scan_pieces(step, state, rows, racing.NOTICE)
        else:
            state, (losses, predictions) = step(state, rows)
        loss = losses.sum() / jnp.maximum(batch.mask.sum(), 1)
        return state, Info(loss, predictions=predictions[jnp.argsort(order)])

    def predict(state: BOFState, x: Array, task: Any, allowed: Array | None) -> Array:
        logits = jnp.log(_tree_predictions(state, x, prediction).mean(0))
        if calibrate:
            logits = prequential.calibrated(logits, state.power_losses[state.best])
        return log_softmax_among(logits, state.seen, allowed)

    return Learner(init, update, lambda state: Partial(predict, state))


@jax.jit
def bof_uncertainty(state: BOFState, x: Array) -> Uncertainty:
    """How unsure the forest's posterior predictive is about each row, before any calibration."""
    each = _tree_predictions(state, x, "posterior")
    each = jnp.exp(log_softmax_among(jnp.log(each), state.seen, None))
    entropy = entr(each.mean(0)).sum(-1)
    return Uncertainty(entropy, jnp.maximum(entropy - entr(each).sum(-1).mean(0), 0))


def _tree_predictions(state: BOFState, x: Array, how: str) -> Array:
    """Those of the best depth, (trees, rows, classes). They lack the reserve's share."""
    x, known = standardise(state.scaler, _flat(x)), _with_reserve(state.seen)
    branches = [
        lambda f=f: fast_forest.predict_each(f, x, known, how)[..., 1:] for f in state.forests
    ]
    return jax.lax.switch(state.best, branches)


def _numbers(state: BOFState, batch: Batch) -> Array:
    return state.examples + jnp.arange(len(batch.y))


def _with_reserve(seen: Array) -> Array:
    """Class 0 of the trees stands for those yet to come. Without it, one class teaches nothing."""
    return jnp.concatenate([jnp.ones((*seen.shape[:-1], 1), bool), seen], -1)


def _flat(x: Array) -> Array:
    return jnp.asarray(x, jnp.float32).reshape(len(x), -1)


def _require_room(shapes: list[ForestShape], limit: int | None) -> None:
    # Training holds up to four copies: the state passed in, the new one and the work between.
    size, limit = sum(shape.nbytes for shape in shapes), limit or memory_bytes() // 4
    if size > limit:
        shape = max(shapes, key=lambda shape: shape.nbytes)
        ways = ["fewer trees", "less depth (each level doubles it)"]
        ways.append(f"fewer features a node than {shape.node_size - 1}, or a projection")
        ways += [] if shape.diagonal else ["a diagonal covariance"]
        raise InputError(
            f"this forest needs {size / 1e6:,.1f} MB, over the limit of {limit / 1e6:,.1f} MB "
            f"(max_bytes). It shrinks with {'; '.join(ways)}"
        )
