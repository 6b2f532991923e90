"""Online bagging (Oza and Russell, 2001): a tree learns each row a Poisson(1) number of times."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ccgjax.base import Array, Key
from ccgjax.bayes.trees import Example, Tree

# Poisson(1), up to the 4 repeats that are allowed. Only 0.4% of its draws are higher.
_POISSON_CDF = np.cumsum([1, 1, 1 / 2, 1 / 6]) / np.e


def draw_repeats(
    key: Key, row_numbers: Int[Array, "rows"], num_trees: int
) -> Int[Array, "trees rows"]:
    """The counts go by row number, so the cut into batches plays no part."""
    draws = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(key, n), (num_trees,)))
    return (draws(row_numbers).T[..., None] > _POISSON_CDF).sum(-1)


def visits(
    repeats: Int[Array, "*trees rows"], active: Bool[Array, "rows"]
) -> Int[Array, "*trees rows"]:
    """A tree that skips a row still visits it once, to predict it."""
    return jnp.maximum(repeats, 1) * active


def learn_bagged(
    learn_each: Callable[[Tree, Example], tuple[Tree, Array]],
    tree: Tree,
    rows: Example,
    repeats: Int[Array, "rows"],
    count: Int[Array, ""] | int,
) -> tuple[Tree, Float[Array, "rows classes"]]:
    """Gives `learn_each` each of the first `count` rows as often as this tree drew it."""
    size = len(rows.y)
    each = visits(repeats, jnp.arange(size) < count)
    ends = jnp.cumsum(each)
    row = jnp.searchsorted(ends, jnp.arange(size * len(_POISSON_CDF)), side="right")
    rows = rows._replace(active=rows.active & (repeats > 0))
    rows = jax.tree.map(lambda a: a[jnp.minimum(row, size - 1)], rows)
    tree, predictions = learn_each(tree, rows._replace(active=rows.active & (row < size)))
    return tree, predictions[ends - each]
