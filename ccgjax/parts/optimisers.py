"""Taking a step, and Muon. Optax's Muon takes convolutions only in releases past our floor."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ccgjax._fast import backend
from ccgjax._fast.newton_schulz import in_gram_space
from ccgjax.base import PyTree, State
from ccgjax.checks import explained

#: Goes under a square root, whose slope at zero would make a gradient through learning NaN.
TINY = 1e-30


def descend(
    optimiser: optax.GradientTransformation, state: State, grads: PyTree, loss: Array | None = None
) -> State:
    """One step of the optimiser, for any named tuple with `params` and `opt_state`.

    Some optimisers need the `loss` too, as `optax.polyak_sgd` does.
    """
    old: Any = state
    update = optax.with_extra_args_support(optimiser).update
    extra = {} if loss is None else {"value": loss}
    given = "the gradient and the loss" if extra else "the gradient (`descend` got no loss)"
    problem = f"this optimiser needs more than plain parameters, {given}"
    with explained(problem, AttributeError, TypeError):
        updates, opt_state = update(grads, old.opt_state, old.params, **extra)
    return old._replace(params=optax.apply_updates(old.params, updates), opt_state=opt_state)


def muon(
    learning_rate: float = 0.01, *, weight_decay: float = 0.0, momentum: float = 0.9
) -> optax.GradientTransformation:
    """Muon (Jordan et al., 2024): moves each kernel along its orthogonalised momentum.

    Parameters that are not called `kernel`, such as biases and output layers, take Adam at a fifth
    of the rate, and no weight decay.

    It departs from the authors' and Optax's in three Newton–Schulz rounds for five, a momentum of
    0.9 for 0.95, and no scaling by the kernel's shape. So their rates do not carry over.
    """

    def groups(params: PyTree) -> PyTree:
        def group(path: Any, leaf: Array) -> str:
            is_kernel = bool(path) and getattr(path[-1], "key", None) == "kernel" and leaf.ndim > 1
            return "kernels" if is_kernel else "others"

        return jax.tree.map_with_path(group, params)

    kernels = optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless_with_tree_map(lambda step, _: orthogonalise(jnp.asarray(step))),
        optax.add_decayed_weights(weight_decay),
        optax.scale(-learning_rate),
    )
    others = optax.adam(learning_rate / 5, b2=0.99, eps_root=TINY)
    return optax.multi_transform({"kernels": kernels, "others": others}, groups)


def orthogonalise(step: Array) -> Array:
    """Three Newton–Schulz rounds, which take singular values over 2% of the norm to about 1."""
    matrix = step.reshape(-1, step.shape[-1])
    tall = len(matrix) > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (_length(matrix) + 1e-7)
    fast = backend.tuning().cpu_kernels and x.dtype == jnp.float32 and x.shape[1] >= 2 * len(x)
    x = (in_gram_space if fast else _newton_schulz)(x, (3.4445, -4.775, 2.0315), 3)
    return (x.T if tall else x).reshape(step.shape)


def _newton_schulz(x: Array, coefficients: tuple[float, float, float], rounds: int) -> Array:
    a, b, c = coefficients
    for _ in range(rounds):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def clipped(optimiser: optax.GradientTransformation, norm: float) -> optax.GradientTransformation:
    """Clips the gradient first, unless `norm` is 0. Unlike a chain, it keeps the state's form."""

    inner = optax.with_extra_args_support(optimiser)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> Any:
        length = _length(updates)
        short = (length < norm) | (norm == 0)
        shorter = jax.tree.map(lambda a: jnp.where(short, a, a / length * norm), updates)
        return inner.update(shorter, state, params, **extra)

    return optax.GradientTransformationExtraArgs(optimiser.init, update)


def _length(arrays: PyTree) -> Array:
    return jnp.sqrt(sum(jnp.square(a).sum() for a in jax.tree.leaves(arrays)) + TINY)
