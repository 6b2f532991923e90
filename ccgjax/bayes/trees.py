"""One Bayesian tree, and its exact update on one example: the plain statement of the method.

Equations are those of Rota Bulò and Kontschieder, "Online Learning with Bayesian Classification
Trees" (2016). A tree is balanced, and stored level by level. A level of width w is followed by
all its left children, then all its right ones, so node n has children n + w and n + 2w.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from ccgjax.base import Array
from ccgjax.bayes import dirichlet, splits
from ccgjax.bayes.splits import Splits
from ccgjax.checks import is_on
from ccgjax.common.arrays import HIGHEST, matmul

#: P(left) and P(right) for the nodes of each level.
Chances = list[tuple[Array, Array]]
Nodes: TypeAlias = Float[Array, "nodes"]
Leaves: TypeAlias = Float[Array, "leaves"]
Scalar: TypeAlias = Float[Array, ""]
Inputs: TypeAlias = Float[Array, "rows width"]
Known: TypeAlias = Bool[Array, "classes"]
Predictions: TypeAlias = Float[Array, "rows classes"]

#: A label this improbable surprises a pruned tree, which then lowers its cutoff by this factor.
SURPRISE, FINER = 1e-3, 10


class Tree(NamedTuple):
    """The posterior over one tree.

    Attributes:
        splits: a Gaussian for each of the 2^depth − 1 nodes.
        alpha: a Dirichlet for each of the 2^depth leaves.
        features: which coordinates each node reads. None if it reads them all.
    """

    splits: Splits
    alpha: Float[Array, "classes leaves"]
    features: Int[Array, "d nodes"] | None = None


class Example(NamedTuple):
    """One visit to a tree.

    Attributes:
        xi: the input, with a bias coordinate.
        y: its class.
        known: marks the classes so far, y among them.
        active: if False, the tree predicts but does not change.
    """

    xi: Float[Array, "*rows width"]
    y: Int[Array, "*rows"]
    known: Bool[Array, "*rows classes"]
    active: Bool[Array, "*rows"] | bool = True


class Rule(NamedTuple):
    """How a tree learns.

    Attributes:
        match: the leaves' projection.
        forgetting: the share of evidence that a visit erases.
        cutoff: as in `prune`. 0 is the exact update.
    """

    match: Callable[[Array, Array, Array, Array], Array] = dirichlet.match_moments
    forgetting: Scalar | float = 0.0
    cutoff: float = 0.0


def node_inputs(tree: Tree, xi: Float[Array, "*rows width"]) -> Float[Array, "*rows d #nodes"]:
    """ξ as each node sees it. If all see the same, there is one for all."""
    if tree.features is None:
        return xi[..., None]
    return xi.at[..., tree.features].get(mode="promise_in_bounds")


def sides(z: Nodes) -> Chances:
    """P(left) = Φ(z) and P(right), for each level. The smaller is accurate however small."""
    tail = 0.5 * jax.lax.erfc(jnp.abs(z) * 0.5**0.5)
    left, right = jnp.where(z >= 0, 1 - tail, tail), jnp.where(z >= 0, tail, 1 - tail)
    levels = [slice(2**i - 1, 2 ** (i + 1) - 1) for i in range(len(z).bit_length())]
    return [(left[level], right[level]) for level in levels]


def prune(chances: Chances, cutoff: Scalar | float) -> Chances:
    """Closes each side that is reached with probability `cutoff` or less, unless it is likelier.

    The other side takes its share. So an example reaches fewer than 1 / cutoff leaves.
    """
    reach, pruned = jnp.ones(1), []
    for left, right in chances:
        forks = reach * jnp.minimum(left, right) > cutoff
        left, right = jnp.where(forks, left, left >= right), jnp.where(forks, right, left < right)
        pruned.append((left, right))
        reach = jnp.concatenate([reach * left, reach * right])
    return pruned


def learning_cutoff(cutoff: float, p: Scalar) -> Scalar:
    """The cutoff to learn with, for a tree that gave the label the probability p.

    A side's posterior weight is up to its probability over p, so after a surprise unlikely ones
    matter. Without them a sure split would never move, and the tree could not follow a drift.
    """
    return jnp.where(p < SURPRISE, cutoff / FINER, cutoff)


def pass_down(chances: Chances) -> tuple[Nodes, Leaves]:
    """Down the tree: ρ, the probability of reaching each node, and each leaf."""
    reach = [jnp.ones(1)]
    for left, right in chances:
        reach.append(jnp.concatenate([reach[-1] * left, reach[-1] * right]))
    return jnp.concatenate(reach[:-1]), reach[-1]


def pass_up(chances: Chances, u: Leaves) -> tuple[Scalar, Nodes]:
    """Up from the leaves' likelihoods u: the label's probability, and each u(left) − u(right)."""
    contrasts = []
    for left, right in reversed(chances):
        u_left, u_right = jnp.split(u, 2)
        contrasts.insert(0, u_left - u_right)
        u = left * u_left + right * u_right
    return u[0], jnp.concatenate(contrasts)


def traverse(
    z: Nodes, chances: Chances, alpha: Float[Array, "classes leaves"], example: Example, rule: Rule
) -> tuple[Nodes, Nodes, Float[Array, "classes leaves"], Float[Array, "classes"]]:
    """Both traversals, given the margins z. Returns κ, c, the new leaves and the prediction."""
    known, hit = example.known[:, None], jnp.arange(len(alpha))[:, None] == example.y
    reach, leaf_reach = pass_down(prune(chances, rule.cutoff) if rule.cutoff else chances)
    total = jnp.where(known, alpha, 0).sum(0)
    prediction = matmul(alpha, leaf_reach / total) * example.known
    if rule.cutoff:
        chances = prune(chances, learning_cutoff(rule.cutoff, prediction[example.y]))
        reach, leaf_reach = pass_down(chances)
    u = alpha[example.y] / total
    p, contrast = pass_up(chances, u)

    reach, leaf_reach = reach * example.active, leaf_reach * example.active
    kappa = reach * jax.scipy.stats.norm.pdf(z) * contrast / p
    if rule.cutoff:  # a split learns only where both its sides are open
        kappa *= jnp.concatenate([left * right > 0 for left, right in chances])
    c = splits.shrinkage(kappa, z, rule.forgetting * reach)
    if is_on(rule.forgetting):
        alpha = dirichlet.fade(alpha, known, rule.forgetting * leaf_reach)
    return kappa, c, rule.match(alpha, known, hit, jnp.minimum(leaf_reach * u / p, 1)), prediction


def learn(tree: Tree, example: Example, rule: Rule) -> tuple[Tree, Float[Array, "classes"]]:
    """The tree after one example, and its prediction for that example beforehand."""
    z, e = splits.margin(tree.splits, node_inputs(tree, example.xi))
    kappa, c, alpha, prediction = traverse(z, sides(z), tree.alpha, example, rule)
    return Tree(splits.update(tree.splits, e, kappa, c), alpha, tree.features), prediction


def learn_each(
    tree: Tree,
    examples: Example,
    count: Int[Array, ""] | int,
    rule: Rule,
    learn: Callable[..., tuple[Tree, Array]] = learn,
) -> tuple[Tree, Predictions]:
    """Learns the first `count` of a stack of examples, one by one."""

    def step(i: Array, carry: tuple[Tree, Array]) -> tuple[Tree, Array]:
        tree, prediction = learn(carry[0], jax.tree.map(lambda a: a[i], examples), rule)
        return tree, carry[1].at[i].set(prediction)

    return jax.lax.fori_loop(0, count, step, (tree, jnp.zeros(examples.known.shape)))


def predict(tree: Tree, xi: Inputs, known: Known, cutoff: float = 0.0) -> Predictions:
    """Eq. 13, the posterior predictive, for rows of inputs."""
    return average_leaves(tree, jax.vmap(sides)(margins(tree, xi)), known, cutoff)


def margins(tree: Tree, xi: Inputs) -> Float[Array, "rows nodes"]:
    """The z of `splits.margin` for many inputs."""
    mean, root = tree.splits
    rows, seen = ("rd", xi) if tree.features is None else ("rdn", node_inputs(tree, xi))
    if tree.splits.diagonal:
        variance = jnp.einsum(f"{rows},dn->rn", seen * seen, root * root, precision=HIGHEST)
    else:
        variance = jnp.square(jnp.einsum(f"{rows},den->ren", seen, root, precision=HIGHEST)).sum(1)
    z = jnp.einsum(f"{rows},dn->rn", seen, mean, precision=HIGHEST)
    return z * jax.lax.rsqrt(jnp.maximum(variance, 1e-30))


def average_leaves(tree: Tree, chances: Chances, known: Known, cutoff: float) -> Predictions:
    """For each row, the leaves' predictions weighted by the probability of reaching them."""
    if cutoff:
        chances = jax.vmap(prune, (0, None))(chances, cutoff)
    _, reach = jax.vmap(pass_down)(chances)
    return matmul(reach, dirichlet.mean(tree.alpha, known[:, None]).T)


def predict_path(tree: Tree, xi: Inputs, known: Known) -> Predictions:
    """For each row, the one leaf that the mean hyperplanes lead to. It needs no covariance."""
    count = tree.splits.mean.shape[1]

    def walk(xi: Array) -> Array:
        node = jnp.int32(0)
        for level in range(count.bit_length()):
            seen = xi if tree.features is None else xi[tree.features[:, node]]
            node += jnp.where((tree.splits.mean[:, node] * seen).sum() >= 0, 1, 2) * 2**level
        return node - count

    return dirichlet.mean(tree.alpha[:, jax.vmap(walk)(xi)], known[:, None]).T
