"""A Dirichlet belief about a leaf's class probabilities.

If an example of class y came to the leaf with posterior probability w, the exact posterior is

    (1 − w) Dir(α) + w Dir(α + 1_y).

The two updates here project that back onto one Dirichlet. Both solve for the change in α: once
|α| is large, float32 cannot tell the new α from the old in the equations as printed.

`hit` marks class y, and `known` the classes that have occurred. The other classes take no part,
and keep their values.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from ccgjax.base import Array

Alpha: TypeAlias = Float[Array, "classes *leaves"]
Classes: TypeAlias = Bool[Array, "classes *#leaves"]
Shares: TypeAlias = Float[Array, "*leaves"]

FLOOR = 1e-6
_NEWTON_STEPS = 12
_SERIES_FROM = 6  # the asymptotic series below are accurate from here up


def mean(alpha: Alpha, known: Classes) -> Alpha:
    """The predictive probabilities α / |α|."""
    alpha = jnp.where(known, alpha, 0)
    return alpha / _sum(alpha)


def fade(alpha: Alpha, known: Classes, share: Shares) -> Alpha:
    """Forgets this share of the counts, sparing tiny ones so that no class becomes impossible."""
    return alpha - share * known * alpha * alpha / (alpha + 0.1)


def match_moments(alpha: Alpha, known: Classes, hit: Classes, w: Shares) -> Alpha:
    """The Dirichlet with the mixture's mean and summed variance, in closed form."""
    a = jnp.where(known, alpha, 0)
    total, others = _sum(a), jnp.where(hit, 0, a)
    rest = _sum(others)
    # |α|² − Σα², without cancelling: at most one class holds over two thirds of the total.
    most = a > total * (2 / 3)
    spread = _sum(a * jnp.where(most, _sum(jnp.where(most, 0, a)), total - a))
    spread_after = (spread + 2 * rest) / (total + 2)
    surprise = (1 - w) * (rest**2 + _sum(others**2)) / total**2

    variance = (1 - w) * spread * (total + 1) / total**2 + w * (spread_after + surprise)
    growth = w * (spread_after - total * surprise) / jnp.maximum(variance, 1e-30)
    share = w * (total + growth) / (total + 1)
    change = a * (growth - share) / total + hit * share
    return jnp.where(known, jnp.maximum(a + change, FLOOR), alpha)


def match_log_moments(alpha: Alpha, known: Classes, hit: Classes, w: Shares) -> Alpha:
    """Eq. 20: the Dirichlet with the mixture's E[log π], by Newton–Raphson on the change δ.

    ψ(α + δ) − ψ(α) − (ψ(|α + δ|) − ψ(|α|)) = w (1_y / α − 1 / |α|)
    """
    total = _sum(jnp.where(known, alpha, 0))

    def newton(_: Array | int, delta: Array) -> Array:
        growth, new = _sum(delta), alpha + delta
        residual = _excess_rise(alpha, delta, w * hit) - _excess_rise(total, growth, w)
        # The Jacobian is a diagonal less a constant, which Sherman–Morrison inverts.
        (inverse, gap), (_, total_gap) = _inverse_trigamma(new), _inverse_trigamma(total + growth)
        pivot = jnp.maximum(_sum(jnp.where(known, gap, 0)) - total_gap, FLOOR)
        step = -inverse * (residual + _sum(jnp.where(known, residual * inverse, 0)) / pivot)
        # Near zero ψ is −1/α, so falling steps are taken in 1/α, which also keeps α positive.
        step = jnp.where(step < 0, step / (1 - step / new), step)
        return jnp.where(known, delta + step, 0)

    # From the old α, Newton only doubles a tiny α at each step, so start from the inverse digamma.
    start = _inverse_digamma(jax.scipy.special.digamma(alpha) + w * hit / alpha) - alpha
    start = jnp.where(hit & (alpha < 1), start, w * hit) * (w > 0)
    delta = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, start)
    return jnp.where(known, jnp.maximum(alpha + delta, FLOOR), alpha)


def _sum(a: Array) -> Array:
    return a.sum(0)


def _excess_rise(x: Array, delta: Array, w: Array) -> Array:
    """ψ(x + δ) − ψ(x) − w / x, which stays accurate however small δ or x is."""
    new = x + delta
    # The recurrence's first term and w / x are both huge for a tiny x, so cancel them by hand.
    first = (delta * (1 - w) - w * x) / x / new
    recurrence = sum(1 / (x + i) / (new + i) for i in range(1, _SERIES_FROM))
    a, b = 1 / (x + _SERIES_FROM), 1 / (new + _SERIES_FROM)
    series = a * b * (1 / 2 + (a + b) * (1 / 12 - (a * a + b * b) / 120))
    return first + delta * (recurrence + series) + jnp.log1p(delta * a)


def _inverse_trigamma(x: Array) -> tuple[Array, Array]:
    """1 / ψ′(x), and x less that. The second tends to 1/2, so it has a formula of its own."""
    a = 1 / (x + _SERIES_FROM)
    # ψ′(x) − 1/x, by the recurrence and the asymptotic series.
    recurrence = sum(1 / ((x + i) ** 2 * (x + i + 1)) for i in range(_SERIES_FROM))
    excess = recurrence + a * a * (1 / 2 + a * (1 / 6 - a * a / 30))
    inverse = x / (1 + x * excess)
    return inverse, inverse * x * excess


def _inverse_digamma(value: Array) -> Array:
    """Roughly: ψ(x) is near −1/x − γ for small x, and near log(x − 1/2) for large."""
    return jnp.where(value < -2.22, -1 / (value + jnp.euler_gamma), jnp.exp(value) + 0.5)
