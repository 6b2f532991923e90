"""That a method's options may be tracers, and that gradients pass through its learning."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ccgjax.base import Batch, Learner, PyTree
from ccgjax.parts.wrappers import map_fields
from ccgjax.parts.wrapping import predicted
from ccgjax.testing.contract import first_batches, require
from ccgjax.training.pure import measure, scan, stack

Build = Callable[..., Learner[Any]]
# Of a finite difference. A long one may change a discrete choice, and a short one is noisy.
_STEPS = 1e-5, 1e-7, 1e-9


def check_options(
    build: Build, options: Mapping[str, float], batches: Iterable[Any], *, steps: int = 8
) -> None:
    """Raises an AssertionError unless `vmap` over the options gives what separate runs give.

    Then a sweep over them compiles only once.

    Args:
        build: makes the learner from the options, as keywords.
        options: a value for each continuous one. Half of each is tried too.
        batches: any that `train` takes.
        steps: how many of them to learn.
    """
    stacked = stack(first_batches(batches, steps))

    def outcome(options: Mapping[str, Any], stacked: Batch) -> tuple[Array, Array]:
        learner = build(**options)
        state, infos = scan(learner, jax.random.key(0), None, stacked)
        last = jax.tree.map(lambda a: a[-1], stacked)
        return infos.loss, jnp.where(
            last.mask[:, None], jnp.exp(predicted(learner, state, last)), 0
        )

    both = {name: jnp.array([value, value / 2]) for name, value in options.items()}
    try:
        together = jax.jit(jax.vmap(outcome, (0, None), axis_size=2))(both, stacked)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise AssertionError(
            "an option is read as a Python number, so it cannot be a tracer. Check it with "
            f"ccgjax.checks, and branch on it with checks.is_on or jnp.where. {error}"
        ) from error
    for run, share in enumerate([1, 0.5]):
        plain = {name: share * value for name, value in options.items()}
        alone = jax.jit(functools.partial(outcome, plain))(stacked)
        for what, got, want in zip(["losses", "predictions"], together, alone, strict=True):
            same = np.allclose(got[run], want, 1e-3, 1e-3)
            require(same, f"under vmap, {plain} gives other {what} than it does alone")


def check_gradients(
    build: Build, options: Mapping[str, float], batches: Iterable[Any], *, steps: int = 8
) -> None:
    """Raises an AssertionError unless gradients through learning match finite differences.

    They are those of the training losses and of the last state's log loss, in float64: for each
    option, and along a random direction for the first weights and for inputs that are floats.
    The arguments are those of `check_options`.
    """
    stacked = stack(first_batches(batches, steps))

    def loss(amounts: Mapping[str, Array], stacked: Batch) -> Array:
        learner = build(**{name: value * (1 + amounts[name]) for name, value in options.items()})
        key, first = jax.random.key(0), jax.tree.map(lambda a: a[0], stacked)
        # A little way off, as biases of exactly zero can put a ReLU on its corner.
        move = functools.partial(_moved, 0.01 + amounts["the first weights"])
        state = map_fields(["params"], move, lambda a: a, _in_64_bits(learner.init(key, first)))
        moved = stacked._replace(x=_moved(amounts["the inputs"], stacked.x))
        state, infos = scan(learner, key, state, moved)
        return infos.loss.sum() + measure(learner, state, stacked).log_loss

    with jax.enable_x64(True):
        zero = dict.fromkeys([*options, "the first weights", "the inputs"], np.float64(0))
        at = functools.partial(jax.jit(jax.value_and_grad(loss)), stacked=_in_64_bits(stacked))
        value, slopes = at(zero)
        for name, slope in slopes.items():
            hint = "Adam needs an eps_root, such as 1e-30, as a square root has no slope at zero"
            require(np.isfinite(slope), f"the gradient for {name} is not finite. {hint}")
            above, below = (
                np.array([at(zero | {name: np.float64(sign * step)})[0] for step in _STEPS])
                for sign in (1, -1)
            )
            found = (above - below) / (2 * np.array(_STEPS))
            require(
                np.isclose(slope, found, 1e-3, 1e-6 * (1 + abs(value))).any(),
                f"the gradient for {name} is {slope:.6g}, but finite differences give {found}",
            )


def _moved(amount: Array, array: Array) -> Array:
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return array
    return array + amount * np.random.default_rng(array.size).normal(size=array.shape)


def _in_64_bits(tree: PyTree) -> PyTree:
    wider = {"float32": "float64", "int32": "int64"}
    return jax.tree.map(lambda a: a.astype(wider[n]) if (n := str(a.dtype)) in wider else a, tree)
