"""The default head for photos and text. This project's own."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ccgjax import bayes, memory
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.bayes import Moments, left_out, ridge
from ccgjax.checks import InputError, require_at_least, require_one_of
from ccgjax.common import arrays
from ccgjax.common.arrays import log_softmax_among
from ccgjax.common.kinds import require_batch
from ccgjax.common.rows import blank_padding
from ccgjax.parts.predictors import StagedPredictor
from ccgjax.parts.statistics import StreamingState, flat_inputs, random_features_of, streaming

Heads = Literal["both", "class-means", "lda", "random-lda", "ranpac"]
Priors = Literal["observed", "uniform"]
_PIECES = 8
_ROUNDING = 1e-9  # a variance under this share of the features' mean square is only rounding


class BlendState(NamedTuple):
    """The moments of each view of the inputs, or None for a view that no head takes."""

    plain: StreamingState
    random: StreamingState | None
    memory: Batch  # a sample, each of which is scored as if it had been left out
    examples: Array  # how many so far
    ngrams: StreamingState | None = None
    columns: StreamingState | None = None
    random_columns: StreamingState | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class BlendPredictor(StagedPredictor):
    """A predictor that can also leave an example out.

    Attributes:
        familiarity: x -> a conformal p-value for each row.
        without: (x, y) -> the log probabilities of learnt examples, had each been left out.
        predicted: the class that each example of the sample gets when it is left out, or −1.
        weights: each head's.
    """

    familiarity: Callable[[Array], Array]
    without: Callable[[Array, Array], Array]
    predicted: Array
    weights: Array


class _Head(NamedTuple):
    """`logits(fit(moments), z, y)` scores each class. Given labels y, it leaves each row out."""

    view: str
    fit: Callable[[Moments], Any]
    logits: Callable[[Any, Array, Array | None], Array]
    usual_weight: float  # which decides while there are too few examples to leave out


def blend(
    *,
    num_classes: int,
    unit_length: bool = False,
    heads: Heads = "both",
    random_features: int = 2000,  # a power of two factorises half as fast on a CPU
    sample: int = 1000,
    priors: Priors | None = None,
    ngrams: int | None = None,
    columns: int = 0,
) -> Learner[BlendState]:
    r"""Heads of exact statistics, weighted by how well they predict examples left out.

    $$p(y \mid x) \propto \pi_y \exp(w_1\, \text{Gaussian}_y(x) + w_2\, \text{ridge}_y(x) + \dots)$$

    The first is `lda`. The second is `ranpac`, with every class counted alike, so that a new class
    of a few examples is not drowned. A text's n-grams get another ridge, and any columns beside it
    get both heads. Leaving an example out of each has a closed form. The weights minimise the log
    loss of a sample that is scored in that way, so they calibrate too.

    Paper: none; it is this project's own. Its ridge departs from RanPAC's as `ranpac` says.

    Args:
        num_classes: how many classes there is room for.
        unit_length: for embeddings. It scales each input to length 1, and the Gaussian head then
            goes by the cosine to each mean after whitening.
        heads: both, or one method's alone.
        random_features: how many the ridge regression has. Time and space grow with its square.
        sample: how many examples to store, and to score as if each had been left out.
        priors: π is each class's share of the examples, or uniform (default: observed, but uniform
            for images).

            With "uniform", the classes also count alike in the weights' loss. With None, π is
            uniform and the examples count alike.
        ngrams: how many hashed counts of n-grams follow a text's embedding (default: 2,000).
        columns: how many scaled columns of a table come last, after the embedding and any n-grams.

    Examples:
        >>> learner, key = ccgjax.blend(num_classes=2, random_features=20), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [1.0], [8.0], [9.0]], [0, 0, 1, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, [[2.0], [7.0]]).argmax(1)
        array([0, 1])
    """
    require_one_of("heads", heads, get_args(Heads))
    require_one_of("priors", priors or "uniform", get_args(Priors))
    require_at_least(1, sample=sample)
    require_at_least(0, ngrams=(hashes := ngrams or 0), columns=columns)
    members = _heads_for(heads, unit_length, bool(hashes), bool(columns))
    views = dict.fromkeys(["plain", *(head.view for head in members)])
    widths = {"random": random_features, "random_columns": -(-random_features // 2)}
    form = (
        bayes.pooled_variance_head() if heads == "class-means" else bayes.shared_covariance_head()
    )
    learners = {
        view: streaming(form, num_classes=num_classes, random_features=widths.get(view))
        for view in views
    }

    def parts_of(x: Array) -> list[Array]:
        if (size := x.shape[1] - hashes - columns) < 1:
            raise InputError(f"{x.shape[1]} inputs are too few for those ngrams and columns")
        return jnp.split(x, [size, size + hashes], axis=1)

    def prepared(x: Array, task: Any = None) -> Array:
        z, counts, cells = parts_of(flat_inputs(x))
        z = arrays.unit_length(z) if unit_length else z
        return jnp.hstack([z, arrays.unit_length(counts), cells]) if hashes or columns else z

    def seen_by(view: str, x: Array) -> Array:
        z, counts, cells = parts_of(x)
        return {
            "plain": z,
            "random": z if unit_length else _with_bias(z),
            "ngrams": counts,
            "columns": cells,
            "random_columns": _with_bias(cells),
        }[view]

    def init(key: Key, batch: Batch) -> BlendState:
        require_batch(batch=batch)
        x = prepared(batch.x)
        states: Any = {v: learners[v].init(key, batch._replace(x=seen_by(v, x))) for v in views}
        stored = {"random": None, "memory": memory.empty(batch, sample), "examples": jnp.int32(0)}
        return BlendState(**stored | states)

    def update(key: Key, state: BlendState, batch: Batch) -> tuple[BlendState, Info]:
        x = prepared(blank_padding(batch.x, batch.mask))
        steps = {
            view: learners[view].update(
                key, getattr(state, view), batch._replace(x=seen_by(view, x))
            )
            for view in views
        }
        state = state._replace(**{view: after for view, (after, _) in steps.items()})
        return memory.remember(key, state, batch), steps["plain"][1]

    def logits(fits: Any, z: Array, y: Array | None) -> Array:
        """Returns (rows, classes, heads). A head that has broken down gives no opinion."""
        each = [
            head.logits(fit, random_features_of(projection, seen_by(head.view, z)), y)
            for head, (fit, projection) in zip(members, fits, strict=True)
        ]
        return jnp.where(jnp.isfinite(found := jnp.stack(each, -1)), found, 0)

    def log_priors(counts: Array, y: Array | None) -> Array:
        counts = counts[None] if y is None else counts - jax.nn.one_hot(y, len(counts))
        return jnp.log(jnp.maximum(counts, 1)) * (priors == "observed")

    def typicality(classes: left_out.Whitened, z: Array, y: Array | None) -> Array:
        found = classes.products(seen_by("plain", z), y, centred=not unit_length)
        return classes.nearest(found.cosines() if unit_length else -found.squared_distances())

    def scores(
        fits: Any, weights: Array, counts: Array, z: Array, task: Any, allowed: Any
    ) -> Array:
        return (logits(fits, z, None) * weights).sum(-1) + log_priors(counts, None)

    def without(fits: Any, weights: Array, counts: Array, x: Array, y: Array) -> Array:
        summed = (logits(fits, prepared(x), y) * weights).sum(-1) + log_priors(counts, y)
        return log_softmax_among(summed, counts > 0, None)

    def familiarity(classes: left_out.Whitened, of_sample: Array, x: Array) -> Array:
        return left_out.p_values(typicality(classes, prepared(x), None), of_sample)

    def predictor(state: BlendState) -> BlendPredictor:
        moments = {view: getattr(state, view).moments for view in views}
        ridges = {head.view for head in members if head.logits is _by_regression}
        for view in views.keys() - {"ngrams"}:
            moments[view] = _above_rounding(moments[view], for_a_ridge=view in ridges)
        fits = [(h.fit(moments[h.view]), getattr(state, h.view).projection) for h in members]
        classes = fits[0][0] if members[0].view == "plain" else left_out.whitened(moments["plain"])

        z, y, counts = prepared(state.memory.x), state.memory.y, state.plain.counts
        usable, known = state.memory.mask & (counts[y] > 1), counts > 0
        found = _where_used(functools.partial(logits, fits), z, y, usable)
        offsets = log_priors(counts, y)
        masses = _balancing(y, usable, num_classes) if priors == "uniform" else 1.0
        usual = jnp.array([head.usual_weight for head in members])
        weights = left_out.best_weights(found, y, usable, known, usual, offsets, masses)
        weights = jnp.where(jnp.isfinite(weights).all(), weights, usual)

        predicted = jnp.where(known, (found * weights).sum(-1) + offsets, -jnp.inf).argmax(1)
        of_sample = jnp.where(usable, typicality(classes, z, y), jnp.inf)
        return BlendPredictor(
            Partial(prepared),
            Partial(scores, [(_to_predict(fit), each) for fit, each in fits], weights, counts),
            known,
            Partial(familiarity, classes, of_sample),
            Partial(without, fits, weights, counts),
            jnp.where(usable, predicted, -1),
            weights,
        )

    return Learner(init, update, predictor)


def _heads_for(heads: Heads, unit_length: bool, has_ngrams: bool, has_columns: bool) -> list[_Head]:
    balanced = functools.partial(ridge.solve, shrinkage="auto", balanced=True)
    gaussian = _Head("plain", left_out.whitened, _by_distance, 0.5)
    regression = _Head("random", balanced, _by_regression, 0.5)
    cosine = _Head("plain", left_out.whitened, _by_cosine, 12.0)
    unbalanced = regression._replace(fit=functools.partial(balanced, balanced=False))
    alone = {"random-lda": gaussian._replace(view="random"), "ranpac": unbalanced}
    if heads == "both":
        found = [cosine if unit_length else gaussian, regression]
    else:
        found = [alone.get(heads, gaussian)._replace(usual_weight=1.0)]
    if has_ngrams:
        # A shrinkage from the data is far too small for counts, of which a few are very common.
        penalised = functools.partial(ridge.solve_with_penalty, penalty=1.0, balanced=True)
        found.append(regression._replace(view="ngrams", fit=penalised))
    if has_columns:
        found.append(gaussian._replace(view="columns", usual_weight=0.2))
        found.append(regression._replace(view="random_columns", usual_weight=0.2))
    return found


def _by_distance(classes: left_out.Whitened, z: Array, y: Array | None) -> Array:
    return -0.5 * classes.products(z, y).squared_distances()


def _by_cosine(classes: left_out.Whitened, z: Array, y: Array | None) -> Array:
    return classes.products(z, y).cosines()


def _by_regression(fit: Any, z: Array, y: Array | None) -> Array:
    if y is None:
        return ridge.scores(fit, z)
    return ridge.logits(left_out.ridge_outputs_without(fit, z, y))


def _to_predict(fit: Any) -> Any:
    """Drops the large factor that only leaving out needs."""
    return ridge.Regression(fit.counts, fit.weights) if isinstance(fit, ridge.Solution) else fit


def _with_bias(z: Array) -> Array:
    """Without a bias, random features could not tell a row from its multiples."""
    return jnp.pad(z, [(0, 0), (1, 0)], constant_values=1)


def _above_rounding(moments: Moments, for_a_ridge: bool) -> Moments:
    """Drops a scatter that is only rounding, as equal inputs leave. Inverting it gives noise.

    A ridge takes its penalty's scale from the scatter. So where the classes differ, as with one
    example of each, it gets a small isotropic one.
    """
    scatter: Any = moments.scatter
    trace, counts = jnp.trace(scatter) if scatter.ndim else scatter, moments.counts[:, None]
    rounding, instead = _ROUNDING * (counts * jnp.square(moments.means)).sum(), 0.0
    if for_a_ridge:
        centre = (counts * moments.means).sum(0) / jnp.maximum(counts.sum(), 1)
        spread = (counts * jnp.square(moments.means - centre)).sum() / jnp.maximum(counts.sum(), 1)
        instead = (spread > rounding) * 1e-3 * spread * jnp.eye(len(scatter)) / len(scatter)
    return moments._replace(scatter=jnp.where(trace > rounding, scatter, instead))


def _where_used(score: Callable[[Array, Array], Array], z: Array, y: Array, usable: Array) -> Array:
    """Scores the sample in pieces, and skips those that a small model has yet to fill."""
    pieces = math.gcd(len(y), _PIECES)
    rows = jax.tree.map(lambda a: a.reshape(pieces, -1, *a.shape[1:]), (z, y, usable))

    def piece(rows: tuple[Array, Array, Array]) -> Array:
        nothing = jnp.zeros_like(jax.eval_shape(score, *rows[:2]))
        return jax.lax.cond(rows[2].any(), score, lambda *_: nothing, *rows[:2])

    score = jax.jit(score)  # so that it is traced once
    found = jax.lax.map(piece, rows)
    return found.reshape(len(y), *found.shape[2:])


def _balancing(y: Array, usable: Array, num_classes: int) -> Array:
    """Gives the usable rows masses that average 1, and that sum alike in each class."""
    counts = (jax.nn.one_hot(y, num_classes) * usable[:, None]).sum(0)
    return usable.sum() / jnp.maximum((counts > 0).sum() * counts[y], 1)
