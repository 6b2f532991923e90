"""The default head for photos and text. This project's own."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.tree_util import Partial

from ccgjax import bayes, memory
from ccgjax.base import Batch, Info, Key, Learner
from ccgjax.bayes import Moments, left_out, ridge, shared
from ccgjax.checks import require_at_least, require_one_of
from ccgjax.common import arrays
from ccgjax.common.arrays import log_softmax_among, matmul
from ccgjax.common.rows import blank_padding
from ccgjax.parts.predictors import StagedPredictor
from ccgjax.parts.statistics import StreamingState, flat_inputs, random_features_of, streaming

Heads = Literal["both", "class-means", "lda", "random-lda", "ranpac"]


class BlendState(NamedTuple):
    plain: StreamingState
    random: StreamingState | None  # of random features
    memory: Batch  # a sample, each of which is scored as if it had been left out
    examples: Array  # how many so far


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class BlendPredictor(StagedPredictor):
    """
    Attributes:
        familiarity: x -> a conformal p-value for each row.
        without: (x, y) -> the log probabilities of learnt examples, had each been left out.
        right, scored: how many of the sample were predicted right when left out, and of how many.
    """

    familiarity: Callable[[Array], Array]
    without: Callable[[Array, Array], Array]
    right: Array
    scored: Array


class Gaussians(NamedTuple):
    """Classes with one covariance Σ: `share` times their scatter, plus an isotropic part."""

    whitening: Array  # a matrix, or one number if Σ is isotropic
    means: Array  # whitened
    counts: Array
    share: Array

    @classmethod
    def fit(cls, moments: Moments) -> "Gaussians":
        assert moments.scatter is not None
        size, freedom = moments.means.shape[1], moments.degrees_of_freedom()
        if moments.scatter.ndim:
            shrinkage = shared.shrinkage_for(moments)
            factor = shared.shrunk_factor(moments, "auto", None)
            whitening = solve_triangular(factor, jnp.eye(size), lower=True).T
        else:
            variance, shrinkage = moments.scatter / freedom / size, jnp.ones(())
            whitening = jax.lax.rsqrt(jnp.where(variance > 0, variance, 1))
        means = _whitened(moments.means, whitening)
        return cls(whitening, means, moments.counts, (1 - shrinkage) / freedom)

    def products(self, z: Array, y: Array | None, centred: bool = True) -> left_out.Products:
        """With labels, each row is left out. If `centred`, from the average of the means."""
        z, known = _whitened(z, self.whitening), self.counts > 0
        centre = centred * known / jnp.maximum(known.sum(), 1)
        if y is None:
            return left_out.products(z, self.means, centre)
        return left_out.products_without(z, y, self.means, centre, self.counts, self.share)


def blend(
    *,
    num_classes: int,
    unit_length: bool = False,
    heads: Heads = "both",
    random_features: int = 2000,  # a power of two factorises half as fast on a CPU
    sample: int = 1000,
) -> Learner[BlendState]:
    r"""Two heads of exact statistics, weighted by how well they predict examples left out.

    $$p(y \mid x) \propto \exp(w_1\, \text{Gaussian}_y(x) + w_2\, \text{ridge}_y(x))$$

    The first is `lda`. The second is `ranpac`, with every class counted alike, so that a new class
    of a few examples is not drowned. Leaving an example out of either has a closed form. The
    weights minimise the log loss of a sample that is scored in that way, so they calibrate too.

    Paper: none; it is this project's own. Its ridge departs from RanPAC's as `ranpac` says.

    Args:
        num_classes: how many classes there is room for.
        unit_length: for embeddings. It scales each input to length 1, and the Gaussian head then
            goes by the cosine to each mean after whitening.
        heads: both, or one method's alone.
        random_features: how many the ridge regression has. Time and space grow with its square.
        sample: how many examples to store, and to score as if each had been left out.

    Examples:
        >>> learner, key = ccgjax.blend(num_classes=2, random_features=20), jax.random.key(0)
        >>> batch = ccgjax.make_batch([[0.0], [1.0], [8.0], [9.0]], [0, 0, 1, 1])
        >>> state, info = jax.jit(learner.update)(key, learner.init(key, batch), batch)
        >>> ccgjax.predict_log_proba(learner, state, [[2.0], [7.0]]).argmax(1)
        array([0, 1])
    """
    require_one_of("heads", heads, get_args(Heads))
    require_at_least(1, sample=sample)
    full = bayes.shared_covariance_head()
    plain_head = bayes.pooled_variance_head() if heads == "class-means" else full
    plain = streaming(plain_head, num_classes=num_classes)
    random = streaming(full, num_classes=num_classes, random_features=random_features)
    by_cosine = unit_length and heads == "both"
    # Each head's weight while there are too few examples to leave out.
    usual = {"both": [12.0 if by_cosine else 0.5, 0.5]}.get(heads, [1.0])

    def prepared(x: Array, task: Any = None) -> Array:
        return arrays.unit_length(flat_inputs(x)) if unit_length else flat_inputs(x)

    def with_bias(z: Array) -> Array:
        """Without it, random features could not tell a row from its multiples."""
        return z if unit_length else jnp.pad(z, [(0, 0), (1, 0)], constant_values=1)

    def init(key: Key, batch: Batch) -> BlendState:
        first = plain.init(key, batch)
        lifted = batch._replace(x=with_bias(prepared(batch.x)))
        second = None if heads in ("class-means", "lda") else random.init(key, lifted)
        return BlendState(first, second, memory.empty(batch, sample), jnp.int32(0))

    def update(key: Key, state: BlendState, batch: Batch) -> tuple[BlendState, Info]:
        rows = batch._replace(x=prepared(blank_padding(batch.x, batch.mask)))
        first, info = plain.update(key, state.plain, rows)
        lifted = rows._replace(x=with_bias(rows.x))
        second = state.random and random.update(key, state.random, lifted)[0]
        return memory.remember(key, state._replace(plain=first, random=second), batch), info

    def opinions(fit: Any, z: Array, y: Any) -> Array:
        """(rows, classes, heads). With labels, each row is left out."""
        (first, second, projection), found = fit, []
        if heads in ("both", "class-means", "lda"):
            products = first.products(z, y)
            found += [products.cosines() if by_cosine else -0.5 * products.squared_distances()]
        if second is not None:
            h = random_features_of(projection, with_bias(z))
            if heads == "random-lda":
                found += [-0.5 * second.products(h, y).squared_distances()]
            elif y is None:
                found += [ridge.scores(second, h)]
            else:
                found += [ridge.logits(left_out.ridge_outputs_without(second, h, y))]
        return jnp.stack(found, -1)

    def likeness(first: Gaussians, z: Array, y: Array | None) -> Array:
        """To the nearest class."""
        products = first.products(z, y, centred=not unit_length)
        each = products.cosines() if unit_length else -products.squared_distances()
        return jnp.where(first.counts > 0, each, -jnp.inf).max(1)

    def scores(fit: Any, weights: Array, z: Array, task: Any, allowed: Any) -> Array:
        return (opinions(fit, z, None) * weights).sum(-1)

    def without(fit: Any, weights: Array, x: Array, y: Array) -> Array:
        logits = (opinions(fit, prepared(x), y) * weights).sum(-1)
        return log_softmax_among(logits, fit[0].counts > 0, None)

    def familiarity(first: Gaussians, of_sample: Array, x: Array) -> Array:
        return left_out.p_values(likeness(first, prepared(x), None), of_sample)

    def predictor(state: BlendState) -> BlendPredictor:
        first, second, projection = Gaussians.fit(state.plain.moments), None, None
        if state.random:
            own, projection = state.random.moments, state.random.projection
            is_ridge = heads != "random-lda"
            second = ridge.solve(own, "auto", heads == "both") if is_ridge else Gaussians.fit(own)
        fit, known = (first, second, projection), first.counts > 0

        z, y = prepared(state.memory.x), state.memory.y
        usable = state.memory.mask & (first.counts[y] > 1)
        found = opinions(fit, z, y)
        weights = left_out.best_weights(found, y, usable, known, jnp.array(usual))
        right = usable & (jnp.where(known, (found * weights).sum(-1), -jnp.inf).argmax(1) == y)
        of_sample = jnp.where(usable, likeness(first, z, y), jnp.inf)
        lean = ridge.Regression(*second[:2]) if isinstance(second, ridge.Solution) else second
        return BlendPredictor(
            Partial(prepared),
            Partial(scores, (first, lean, projection), weights),
            known,
            Partial(familiarity, first, of_sample),
            Partial(without, fit, weights),
            right.sum(),
            usable.sum(),
        )

    return Learner(init, update, predictor)


def _whitened(z: Array, whitening: Array) -> Array:
    return matmul(z, whitening) if whitening.ndim else z * whitening
