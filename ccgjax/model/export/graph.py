"""A function of rows as a flat list of operations, with only the constants that it needs.

So an exported file holds no part of a state that predicting does not read, and a converter meets
few kinds of operation.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from ccgjax.base import PyTree

#: For the name of a primitive, `(evaluate, equation, *operands) -> results` in its place.
Rewrites = Mapping[str, Callable[..., Sequence[Any]]]

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_SMALL = 2**16  # a constant may grow to this size by being folded


def flattened(
    f: Callable[..., Sequence[Any]],
    weights: PyTree,
    specs: Sequence[jax.ShapeDtypeStruct],
    rewrites: Rewrites,
) -> tuple[Callable[..., list[Any]], list[Any]]:
    """`f(weights, *inputs)` as a function of the inputs, and the weights that it reads.

    The specs may have symbolic sizes. f gets batches of one row, so it may call `len` on them.
    """
    leaves, structure = jax.tree.flatten(weights)

    def of_rows(leaves: list[Any], *inputs: Any) -> list[Any]:
        def of_row(*row: Any) -> list[Any]:
            return [a[0] for a in f(structure.unflatten(leaves), *(a[None] for a in row))]

        return jax.vmap(of_row)(*inputs)

    whole, read = _traced(of_rows, [False] * len(leaves) + [True] * len(specs), leaves, *specs)
    used = [leaf for leaf, is_read in zip(leaves, read, strict=False) if is_read]
    flat, _ = _traced(lambda *inputs: _evaluate(rewrites, whole, *used, *inputs), True, *specs)
    return jaxpr_as_fun(flat), used


def _traced(f: Callable[..., Any], kept: Any, *arguments: Any) -> tuple[ClosedJaxpr, list[bool]]:
    """Without what no result needs, but for the `kept` arguments. Marks those that remain."""
    traced = jax.jit(f).trace(*arguments)
    closed: Any = getattr(traced, "lojax", traced).jaxpr  # a newer JAX has compound operations too
    jaxpr, remaining = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), kept)
    return ClosedJaxpr(jaxpr, closed.consts), remaining


def _evaluate(rewrites: Rewrites, closed: ClosedJaxpr, *arguments: Any) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        aval = atom.aval
        return np.asarray(atom.val, aval.dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(rewrites, equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(rewrites: Rewrites, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    """Does now what the inputs cannot change: arithmetic on constants, branches and loops."""
    name, params = equation.primitive.name, equation.params
    evaluate = functools.partial(_evaluate, rewrites)
    if name in _CALLS:
        return evaluate(params[_CALLS[name]], *operands)
    if name == "cond" and _known(operands[0]):
        return evaluate(params["branches"][int(operands[0])], *operands[1:])
    if name == "while":
        return _while(evaluate, equation, operands)
    if all(map(_known, operands)) and _is_foldable(equation):
        with jax.ensure_compile_time_eval():
            return _bind(equation, operands)
    if name in rewrites:
        return rewrites[name](evaluate, equation, *operands)
    return _bind(equation, operands)


def _while(evaluate: Callable[..., Any], equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    params = equation.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    carry = operands[second:]
    while _known(going := evaluate(params["cond_jaxpr"], *operands[:first], *carry)[0]):
        if not going:
            return carry
        carry = evaluate(params["body_jaxpr"], *operands[first:second], *carry)
    return _bind(equation, [*operands[:second], *carry])


def _bind(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _known(value: Any) -> bool:
    return not isinstance(value, Tracer)


def _is_foldable(equation: JaxprEqn) -> bool:
    """Not if it depends on a symbolic size, or would make the file larger."""
    sides: Any = equation.invars, equation.outvars
    given, made = (sum(atom.aval.size for atom in atoms) for atoms in sides)
    if equation.primitive.name == "dim_as_value" or jax.export.is_symbolic_dim(made):
        return False
    return made <= max(given, _SMALL)


def scan_as_while(evaluate: Callable[..., Any], equation: Any, *operands: Any) -> Sequence[Any]:
    """The operands are constants, the carry and stacks; the results are the carry and stacks."""
    body, length, reverse = (equation.params[name] for name in ("jaxpr", "length", "reverse"))

    # Versions of JAX store these counts in different ways.
    def unstacked(outer: Any, inner: Any) -> int:
        return sum(a.aval.ndim == b.ndim for a, b in zip(outer, inner, strict=True))

    second = unstacked(equation.invars, body.in_avals)
    first = second - unstacked(equation.outvars, body.out_avals)

    def step(state: Any) -> Any:
        done, carry, stacks = state
        at = length - 1 - done if reverse else done
        pieces = [jnp.take(a, at[None], 0, mode="clip")[0] for a in operands[second:]]
        results = evaluate(body, *operands[:first], *carry, *pieces)
        stacks = [
            jnp.where((np.arange(length) == at).reshape(-1, *[1] * new.ndim), new, stack)
            for new, stack in zip(results[len(carry) :], stacks, strict=True)
        ]
        return done + 1, results[: len(carry)], stacks

    blanks = [jnp.zeros((length, *a.shape), a.dtype) for a in body.out_avals[second - first :]]
    start = np.int32(0), list(operands[first:second]), blanks
    _, carry, stacks = lax.while_loop(lambda state: state[0] < length, step, start)
    return [*carry, *stacks]


def pad_by_gathering(evaluate: Any, equation: Any, x: Any, blank: Any) -> Sequence[Any]:
    for axis, padding in enumerate(equation.params["padding_config"]):
        x = _padded(x, axis, blank, *padding)
    return [x]


def pool_by_gathering(
    reduce: Callable[[Any, int], Any], blank: float, evaluate: Any, equation: Any, x: Any
) -> Sequence[Any]:
    names = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
    each_axis = zip(*(equation.params[name] for name in names), strict=True)
    for axis, (window, stride, (before, after), spread, gap) in enumerate(each_axis):
        x = _padded(x, axis, blank, before, after, spread - 1)
        if window * stride > 1:
            starts = np.arange(0, x.shape[axis] - (window - 1) * gap, stride)
            places = starts[:, None] + gap * np.arange(window)
            x = reduce(jnp.take(x, places, axis, mode="clip"), axis + 1)
    return [x]


def _padded(x: Any, axis: int, blank: Any, before: int, after: int, between: int) -> Any:
    if not (before or after or between):
        return x
    size, step = x.shape[axis], between + 1
    places = np.arange(-before, (end := size * step - between) + after)
    real = (places >= 0) & (places < end) & (places % step == 0)
    x = jnp.concatenate([x, jnp.full_like(lax.slice_in_dim(x, 0, 1, axis=axis), blank)], axis)
    return jnp.take(x, np.where(real, places // step, size), axis, mode="clip")
