"""Array maths that every model shares."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Integer

from ccgjax.base import Array

# GPUs and TPUs multiply in reduced precision unless asked not to.
HIGHEST = jax.lax.Precision.HIGHEST
matmul = functools.partial(jnp.matmul, precision=HIGHEST)


def log_softmax_among(
    logits: Float[Array, "*rows classes"],
    known: Bool[Array, "*#rows #classes"] | Bool[Array, ""] | bool,
    allowed: Bool[Array, "*#rows classes"] | None,
) -> Float[Array, "*rows classes"]:
    """Normalises over the classes that are both known and allowed; the others get -inf.

    A row that allows no known class is uniform over those that it allows.
    """
    allowed = jnp.ones(logits.shape, bool) if allowed is None else allowed
    allowed = allowed | ~allowed.any(-1, keepdims=True)  # padding allows nothing
    competing = allowed & known
    informed = competing.any(-1, keepdims=True)
    competing = jnp.where(informed, competing, allowed)
    return jax.nn.log_softmax(jnp.where(competing, jnp.where(informed, logits, 0), -jnp.inf))


def label_losses(
    log_probs: Float[Array, "rows classes"], y: Integer[Array, "rows"], mask: Bool[Array, "rows"]
) -> Float[Array, "rows"]:
    """Each row's negative log probability of its label, or zero outside the mask."""
    return jnp.where(mask, -jnp.take_along_axis(log_probs, y[:, None], axis=1)[:, 0], 0)


def true_places(mask: Bool[Array, "rows"], size: int) -> Integer[Array, "size"]:
    """The indices at which a mask is true, in order, and then its length up to `size`.

    `jnp.nonzero` would scatter out of range, which `rows.put_rows` explains.
    """
    return jnp.searchsorted(jnp.cumsum(mask), jnp.arange(1, size + 1), method="scan_unrolled")


def unit_length(vectors: Float[Array, "*rows features"]) -> Float[Array, "*rows features"]:
    """Each vector along the last axis, scaled to length 1. Zero stays zero."""
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(-1, keepdims=True) + 1e-8)


def widened(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """In float32, unless it is already more precise."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def in_type_of(old: Any, new: Any) -> Any:
    return new if new.dtype == old.dtype else new.astype(old.dtype)
