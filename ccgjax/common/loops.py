"""Loops that gradients pass through, in little memory."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from ccgjax.base import PyTree

Carry = TypeVar("Carry")
_WIDEST = 32


def frugal_scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, rows: PyTree
) -> tuple[Carry, Any]:
    """`lax.scan`, whose gradient keeps only some carries, and computes the rest again.

    It nests loops of at most 32 turns. Each level keeps its own carries, and costs a gradient one
    more forward pass. So a million steps keep 128.
    """
    length = len(jax.tree.leaves(rows)[0])
    levels = max(math.ceil(math.log(max(length, 1), _WIDEST)), 1)
    inner = [math.ceil(length ** (1 / levels))] * (levels - 1)
    spare = -length % math.prod(inner)
    step = jax.jit(step)  # so that it is traced once

    def unless_spare(carry: Carry, marked: tuple[Array, Any]) -> tuple[Carry, Any]:
        real, row = marked
        if not spare:
            return step(carry, row)
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, carry, row)[1])
        return jax.lax.cond(real, step, lambda carry, _: (carry, nothing), carry, row)

    def nested(level: int, carry: Carry, rows: Any) -> tuple[Carry, Any]:
        turn = unless_spare if level == 1 else lambda *both: nested(level - 1, *both)
        return jax.lax.scan(jax.checkpoint(turn, prevent_cse=False), carry, rows)

    def folded(column: Array) -> Array:
        pad: Any = np.pad if isinstance(column, np.ndarray) else jnp.pad  # XLA folds slowly
        padded = pad(column, [(0, spare)] + [(0, 0)] * (column.ndim - 1))
        return padded.reshape((length + spare) // math.prod(inner), *inner, *column.shape[1:])

    carry, found = nested(levels, carry, jax.tree.map(folded, (np.ones(length, bool), rows)))
    return carry, jax.tree.map(lambda a: jax.lax.collapse(a, 0, levels)[:length], found)


def bounded_loop(
    count: Array, most: int, step: Callable[[Array, Carry], Carry], start: Carry
) -> Carry:
    """`lax.fori_loop(0, count, step, start)`, for a count that is data, and at most `most`.

    JAX cannot reverse such a loop. So a gradient takes `most` turns, of which the last are idle.
    """
    first, form = jax.tree.flatten(start)
    # A rule for derivatives must get all that `step` closes over as arguments.
    traced = jax.make_jaxpr(lambda i, old: jax.tree.leaves(step(i, form.unflatten(old))))(0, first)

    def turn(closure: Any, i: Array, carry: Any) -> Any:
        return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, closure))(i, *carry)

    @jax.custom_jvp
    def loop(count: Array, closure: Any, start: Any) -> Any:
        return jax.lax.fori_loop(0, count, lambda i, carry: turn(closure, i, carry), start)

    def of_fixed_length(count: Array, closure: Any, start: Any) -> Any:
        def if_due(carry: Any, i: Array) -> tuple[Any, None]:
            return jax.lax.cond(i < count, turn, lambda *_: carry, closure, i, carry), None

        return frugal_scan(if_due, start, jnp.arange(most))[0]

    loop.defjvp(lambda values, tangents: jax.jvp(of_fixed_length, values, tangents))
    return form.unflatten(loop(jnp.asarray(count, int), traced.consts, first))
