"""GSS's selection: examples with low scores displace those with high ones."""

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax.base import Batch, Key


def displace(key: Key, memory: Batch, stored_scores: Array, batch: Batch, scores: Array) -> Array:
    """A slot for each row, or -1. Scores lie from 0 to 2.

    Rows fill the empty slots first. After that, a row with a score c below 1 draws a stored
    example in proportion to its score C, and takes its place with probability C / (C + c).
    """
    draw_key, duel_key = jax.random.split(key)
    # The largest of log weights plus Gumbel noise are a weighted draw without replacement.
    lots = jnp.log(stored_scores + 1e-30) + jax.random.gumbel(draw_key, stored_scores.shape)
    drawn = jnp.argsort(jnp.where(memory.mask, -lots, -jnp.inf))
    place = jnp.cumsum(batch.mask) - 1
    slots = drawn[place]
    theirs = stored_scores[slots]
    wins = (scores < 1) & (jax.random.uniform(duel_key, scores.shape) * (theirs + scores) < theirs)
    return jnp.where(batch.mask & (place < len(drawn)) & (wins | ~memory.mask[slots]), slots, -1)
