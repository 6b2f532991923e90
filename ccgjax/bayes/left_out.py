"""What a head would say of an example had it not learnt it, with no refitting.

Taking an example out of its class's n changes the moments only along its residual r: the mean
moves by −r / (n − 1), and the scatter by −r rᵀ n / (n − 1). The shrinkage is held as it is. Each
function here needs classes of at least two examples, and gives finite nonsense for the others.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float, Integer, Real

from ccgjax.base import Array
from ccgjax.bayes import ridge, shared
from ccgjax.bayes.statistics import Moments
from ccgjax.common.arrays import log_softmax_among, matmul

_MOST_STEPS, _SMALL_STEP = 20, 1e-3


class Products(NamedTuple):
    """Inner products of some rows and the class means, in coordinates where Σ is the identity."""

    between: Float[Array, "rows classes"]
    of_rows: Float[Array, "rows 1"]
    of_means: Float[Array, "#rows classes"]

    def squared_distances(self) -> Float[Array, "rows classes"]:
        return self.of_rows - 2 * self.between + self.of_means

    def cosines(self) -> Float[Array, "rows classes"]:
        """A vector whose length is only rounding has no direction, and gives 0."""
        return self.between * jax.lax.rsqrt(jnp.maximum(self.of_rows * self.of_means, 1e-18))


def products(
    z: Float[Array, "rows features"],
    means: Float[Array, "classes features"],
    centre: Float[Array, "classes"],
) -> Products:
    """Measured from the point that is the means under the weights `centre`, which may be all 0."""
    z, means = (a - matmul(centre, means) for a in (z, means))
    squares = jnp.square(z).sum(1, keepdims=True), jnp.square(means).sum(1)[None]
    return Products(matmul(z, means.T), *squares)


def products_without(
    z: Float[Array, "rows features"],
    y: Integer[Array, "rows"],
    means: Float[Array, "classes features"],
    centre: Float[Array, "classes"],
    counts: Real[Array, "classes"],
    share: Float[Array, ""] | float,
) -> Products:
    """`products`, with each row left out of its mean and of Σ, which is `share` × scatter + rest.

    Seen from the centre, which moves too, the row moves by `a` times r and each mean by `b` times.
    """
    whole, r, shift = products(z, means, centre), z - means[y], _shift(y, counts)
    z, means = (each - matmul(centre, means) for each in (z, means))
    rr, rz = ((r * other).sum(1, keepdims=True) for other in (r, z))
    a, rm = shift * centre[y, None], matmul(r, means.T)
    b = a - shift * jax.nn.one_hot(y, len(means))
    row_along, means_along = rz + a * rr, rm + b * rr
    gain = share * (1 + shift) / jnp.maximum(1 - share * (1 + shift) * rr, 1e-4)  # Sherman–Morrison
    return Products(
        whole.between + a * rm + row_along * (b + gain * means_along),
        whole.of_rows + a * rz + row_along * (a + gain * row_along),
        whole.of_means + b * rm + means_along * (b + gain * means_along),
    )


class Whitened(NamedTuple):
    """The classes of `shared`, in coordinates where their covariance Σ is the identity.

    Attributes:
        whitening: maps a row to those coordinates. It is one number if Σ is isotropic.
        share: Σ is this times the scatter, plus an isotropic part.
    """

    whitening: Float[Array, "..."]
    means: Float[Array, "classes features"]
    counts: Real[Array, "classes"]
    share: Float[Array, ""]

    def products(
        self,
        z: Float[Array, "rows features"],
        y: Integer[Array, "rows"] | None,
        centred: bool = True,
    ) -> Products:
        """Given labels, it leaves each row out. `centred` measures from the means' average."""
        z, known = _whiten(z, self.whitening), self.counts > 0
        centre = centred * known / jnp.maximum(known.sum(), 1)
        if y is None:
            return products(z, self.means, centre)
        return products_without(z, y, self.means, centre, self.counts, self.share)

    def nearest(self, scores: Float[Array, "rows classes"]) -> Float[Array, "rows"]:
        """Returns each row's highest score among the classes that have examples."""
        return jnp.where(self.counts > 0, scores, -jnp.inf).max(1)


def whitened(moments: Moments, target: float | None = None) -> Whitened:
    """Fits Σ as `shared` does. If only the scatter's trace is kept, Σ is isotropic."""
    assert moments.scatter is not None
    size, freedom = moments.means.shape[1], moments.degrees_of_freedom()
    if moments.scatter.ndim:
        shrinkage = shared.shrinkage_for(moments)
        factor = shared.shrunk_factor(moments, "auto", target)
        whitening = solve_triangular(factor, jnp.eye(size), lower=True).T
    else:
        variance, shrinkage = moments.scatter / freedom / size, jnp.ones(())
        whitening = jax.lax.rsqrt(jnp.where(variance > 0, variance, 1))
    means = _whiten(moments.means, whitening)
    return Whitened(whitening, means, moments.counts, (1 - shrinkage) / freedom)


def ridge_outputs_without(
    p: ridge.Solution, z: Float[Array, "rows features"], y: Integer[Array, "rows"]
) -> Float[Array, "rows classes"]:
    """The outputs for each row, had the rest of its class stood in for it.

    HᵀH then changes within the plane of r and the class's mean m, so Woodbury's identity leaves a
    system of two equations. `rr`, `rm` and `mm` are products under the inverse of HᵀH + λI.
    """
    r, own, shift = z - p.means[y], jax.nn.one_hot(y, len(p.means)), _shift(y, p.counts)
    mass = jnp.maximum(p.masses, 1)[y, None]
    of_r, of_m = matmul(r, p.weights), matmul(p.means, p.weights)[y]
    white = jnp.square(solve_triangular(p.upper.T, r.T, lower=True)).sum(0)[:, None]
    rr = p.share * white - (matmul(r, p.solved) * of_r).sum(1, keepdims=True)
    rm, mm = ((own * outputs).sum(1, keepdims=True) / mass for outputs in (of_r, of_m))

    in_rr, in_rm = mass * shift**2 - 1 - shift, -mass * shift
    a, b = 1 + in_rr * rr + in_rm * rm, in_rr * rm + in_rm * mm
    c, d = in_rm * rr, 1 + in_rm * rm
    determinant = jnp.maximum(a * d - b * c, 1e-8)
    by_r, by_m = (d - b) / determinant, (a - c) / determinant
    return by_r * of_r + by_m * of_m + own * in_rm * (by_r * rr + by_m * rm)


def best_weights(
    scores: Float[Array, "rows classes heads"],
    y: Integer[Array, "rows"],
    usable: Bool[Array, "rows"],
    known: Bool[Array, "classes"],
    usual: Float[Array, "heads"],
    log_priors: Float[Array, "#rows classes"] | float = 0.0,
    masses: Float[Array, "rows"] | float = 1.0,
) -> Float[Array, "heads"]:
    """Finds the weights under which the heads' scores and the priors best predict the usable rows.

    Each has a gamma prior whose mode is its `usual` weight. That decides while there are few rows,
    and keeps rows that were all right from asking for certainty. A row counts as its `masses`.
    """
    leads = scores - jnp.take_along_axis(scores, y[:, None, None], 1)
    leads = jnp.where(usable[:, None, None] & known[:, None], leads * usual, 0).transpose(2, 0, 1)

    def derivatives(logs: Array) -> tuple[Array, Array]:
        terms = leads * jnp.exp(logs)[:, None, None]
        p = jnp.exp(log_softmax_among(terms.sum(0) + log_priors, known, None))
        means = (p * terms).sum(-1)
        slope = (masses * means).sum(1) + jnp.exp(logs) - 1
        spread, p = terms - means[..., None], p * jnp.asarray(masses)[..., None]
        curvature = jnp.array([[(p * a * b).sum() for a in spread] for b in spread])
        return slope, curvature + jnp.diag(1 + jnp.maximum(slope, 0))

    def newton(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        logs, _, done = carry
        slope, curvature = derivatives(logs)
        step = jnp.linalg.solve(curvature, slope)
        return logs - step / jnp.maximum(size := jnp.abs(step).max(), 1), size, done + 1

    def solve(_: object, logs: Array) -> Array:
        start = logs, jnp.ones((), logs.dtype), jnp.int32(0)
        return jax.lax.while_loop(
            lambda c: (c[1] > _SMALL_STEP) & (c[2] < _MOST_STEPS), newton, start
        )[0]

    # A gradient comes from the slope's being zero there, and not from the steps that led to it.
    logs = jax.lax.custom_root(
        lambda logs: derivatives(logs)[0],
        jnp.zeros_like(usual),
        solve,
        lambda linear, b: jnp.linalg.solve(jax.jacfwd(linear)(b), b),
    )
    return usual * jnp.exp(logs)


def p_values(
    scores: Float[Array, "rows"], left_out: Float[Array, "sample"]
) -> Float[Array, "rows"]:
    """Conformal ones: each score's rank among those of left-out examples, where +∞ is padding.

    Of inputs that are like those examples, a share of about α falls below α.
    """
    return (1 + (left_out <= scores[:, None]).sum(1)) / (1 + (left_out < jnp.inf).sum())


def _whiten(z: Array, whitening: Array) -> Array:
    return matmul(z, whitening) if whitening.ndim else z * whitening


def _shift(y: Integer[Array, "rows"], counts: Real[Array, "classes"]) -> Float[Array, "rows 1"]:
    return 1 / jnp.maximum(counts[y, None] - 1, 1)
