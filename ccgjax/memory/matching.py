"""DeepCCG's selection: keep the examples whose mean is nearest the mean of all candidates.

Once the candidates are centred, Eq. 4 and Eq. 5 depend on them only through their Gram matrix,
so the cost of the search does not grow with the embedding's size.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Integer

from ccgjax.base import Array, Batch, Key
from ccgjax.common.arrays import matmul
from ccgjax.memory.store import vacancies


class Search(NamedTuple):
    """How to search for the best subset. `Search(restarts=1, swaps=0)` is the paper's lasso.

    Attributes:
        restarts: random starts of the lasso. Eq. 4 picks among their results.
        steps: gradient steps on Eq. 5, the paper's B. With 0 the starts are random subsets.
        rate: their step size, for candidates scaled to unit variance.
        penalty: Eq. 5's λ.
        swaps: at most this many exchanges of a kept for a dropped example, after each lasso.
    """

    restarts: int = 8
    steps: int = 30
    rate: float = 10.0
    penalty: float = 1e-4
    swaps: int = 4


def centred_gram(
    z: Float[Array, "rows features"], valid: Bool[Array, "rows"]
) -> Float[Array, "rows rows"]:
    """Inner products of the valid rows about their mean, scaled to unit variance."""
    count = jnp.maximum(valid.sum(), 1)
    z = jnp.where(valid[:, None], z, 0)
    z = jnp.where(valid[:, None], z - z.sum(0) / count, 0)
    gram = matmul(z, z.T)
    return gram / jnp.maximum(jnp.trace(gram) / count, 1e-30)


def mean_error(
    weights: Float[Array, "rows"] | Bool[Array, "rows"], gram: Float[Array, "rows rows"]
) -> Float[Array, ""]:
    """Eq. 4: the squared distance from the candidates' mean to their weighted mean."""
    weights = weights.astype(gram.dtype)
    # As a sum, and not as products of matrices, it fuses with what comes before and after.
    return (weights * (gram * weights).sum(1)).sum() / jnp.maximum(weights.sum(), 1e-6) ** 2


def lasso_loss(
    beta: Float[Array, "rows"], gram: Float[Array, "rows rows"], penalty: float
) -> Float[Array, ""]:
    """Eq. 5, for β between 0 and 1."""
    return mean_error(beta, gram) + penalty * beta.sum()


def lasso(
    beta: Float[Array, "rows"],
    gram: Float[Array, "rows rows"],
    valid: Bool[Array, "rows"],
    search: Search,
    unroll: bool = False,
) -> Float[Array, "rows"]:
    """Projected gradient descent on Eq. 5. (Algorithm 2 prints the sign of ascent.)"""

    def step(_: int, beta: Array) -> Array:
        beta -= search.rate * jax.grad(lasso_loss)(beta, gram, search.penalty)
        return jnp.clip(beta, 0, 1) * valid

    return jax.lax.fori_loop(0, search.steps, step, beta * valid, unroll=unroll)


def best_swap(
    kept: Bool[Array, "rows"], gram: Float[Array, "rows rows"], valid: Bool[Array, "rows"]
) -> Bool[Array, "rows"]:
    """Makes the one exchange that lowers Eq. 4 most, if any does."""
    pull, own = 2 * matmul(gram, kept.astype(gram.dtype)), jnp.diagonal(gram)
    change = (own - pull)[:, None] + (own + pull) - 2 * gram  # row leaves, column enters
    change = jnp.where(kept[:, None] & valid & ~kept, change, 0)
    leaves, enters = jnp.divmod(change.argmin(), len(kept))
    index = jnp.arange(len(kept))
    return kept ^ (((index == leaves) | (index == enters)) & (change.min() < 0))


def choose(
    key: Key,
    z: Float[Array, "rows features"],
    valid: Bool[Array, "rows"],
    size: int,
    search: Search,
    unroll: bool = False,
) -> Bool[Array, "rows"]:
    """Marks `size` of the valid rows of z, or all of them if there are no more than that."""
    gram = centred_gram(z, valid)

    def attempt(start: Array) -> Array:
        beta = jnp.where(valid, lasso(start, gram, valid, search, unroll), -1)
        kept = jnp.zeros_like(valid).at[jax.lax.top_k(beta, size)[1]].set(True) & valid
        swap = partial(best_swap, gram=gram, valid=valid)
        return jax.lax.fori_loop(0, search.swaps, lambda _, k: swap(k), kept, unroll=unroll)

    subsets = jax.vmap(attempt)(jax.random.uniform(key, (search.restarts, len(z))))
    best = subsets[jax.vmap(mean_error, (0, None))(subsets, gram).argmin()]
    # Half of the rows tie exactly with the other half, and rounding must not choose between them.
    return best ^ (valid & (valid.sum() == 2 * size) & ~best[valid.argmax()])


def match_means(
    key: Key,
    memory: Batch,
    stored_z: Float[Array, "slots features"],
    batch: Batch,
    z: Float[Array, "rows features"],
    per_class: int,
    search: Search = Search(),  # noqa: B008 (immutable)
    *,
    unroll: bool = False,
) -> Integer[Array, "rows"]:
    """A slot for each row of the batch, or -1, that best preserves each class's mean (Eq. 4).

    Args:
        key: a random key.
        memory: laid out by `empty_by_class`.
        stored_z: its embeddings. They need only be right for the batch's classes.
        batch: the new rows.
        z: their embeddings.
        per_class: how many slots each class owns.
        search: how to look for the best subset.
        unroll: writes out the search's loops, as in `jax.lax.scan`.
    """

    def place(label: Array) -> Array:
        owned = label * per_class + jnp.arange(per_class)
        valid = jnp.concatenate([memory.mask[owned], batch.mask & (batch.y == label)])
        candidates = jnp.concatenate([stored_z[owned], z])
        kept = choose(jax.random.fold_in(key, label), candidates, valid, per_class, search, unroll)
        places = vacancies(kept[:per_class], kept[per_class:])
        return jnp.where(places < 0, -1, owned[places])

    # A batch holds no more classes than it has rows. The -1 that fills the list matches no row.
    classes = jnp.arange(len(memory.y) // per_class)
    present = (batch.mask[:, None] & (batch.y[:, None] == classes)).any(0)
    labels, _ = jax.lax.top_k(jnp.where(present, classes, -1), min(len(batch.y), len(classes)))
    return jax.vmap(place)(labels).max(0)
