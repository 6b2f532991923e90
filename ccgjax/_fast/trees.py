"""The update and the prediction of `bayes.trees`, in forms that XLA's CPU compiler fuses well."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from ccgjax._fast.backend import unfused
from ccgjax.bayes import splits, trees
from ccgjax.bayes.splits import Splits
from ccgjax.bayes.trees import Example, Rule, Tree

# The longest sum that XLA will fuse into one pass.
_TERMS = 48

sides, root_step = unfused(trees.sides), unfused(splits.root_step)


def learn(tree: Tree, example: Example, rule: Rule) -> tuple[Tree, Array]:
    (mean, root), xi = tree.splits, trees.node_inputs(tree, example.xi)
    v = root * xi if tree.splits.diagonal else dot(root, xi[:, None])
    inverse = jax.lax.rsqrt(jnp.maximum(dot(v, v), 1e-30))
    z, e = dot(mean, xi) * inverse, v * inverse
    kappa, c, alpha, prediction = trees.traverse(z, sides(z), tree.alpha, example, rule)
    if tree.splits.diagonal:
        g, root = root * e, root * jnp.sqrt(1 - c * e * e)
    else:
        g = dot(root, e[None], axis=1)
        root -= g[:, None] * (root_step(c) * e)
    scale = rescaling(mean)
    return Tree(Splits((mean + kappa * g) * scale, root * scale), alpha, tree.features), prediction


def predict(tree: Tree, xi: Array, known: Array, cutoff: float = 0.0) -> Array:
    return trees.average_leaves(tree, jax.vmap(sides)(trees.margins(tree, xi)), known, cutoff)


@unfused
def rescaling(mean: Array) -> Array:
    return exponent_scale(jnp.sqrt(dot(mean, mean)))


def exponent_scale(length: Array) -> Array:
    """`splits.rescaling` for a mean of this length, from the bits of its exponent."""
    exponent = jax.lax.bitcast_convert_type(length, jnp.int32) >> 23
    return jax.lax.bitcast_convert_type((254 - exponent) << 23, jnp.float32)


def dot(a: Array, b: Array, axis: int = 0) -> Array:
    """(a * b).sum(axis), written out: XLA's own reduction would store all the products first."""
    size, term = a.shape[axis], functools.partial(jax.lax.index_in_dim, axis=axis, keepdims=False)
    if size > _TERMS and a.ndim == 2:
        return (a * b).sum(axis)  # few products, and many terms to compile

    def add_terms(total: Array, a: Array, b: Array, start: int) -> Array:
        return sum((term(a, i) * term(b, i) for i in range(size)[start : start + _TERMS]), total)

    total = jnp.zeros(())
    for start in range(0, size, _TERMS):
        total = unfused(functools.partial(add_terms, start=start))(total, a, b)
    return total
