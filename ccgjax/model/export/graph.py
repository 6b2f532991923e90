"""A function of rows as a flat list of operations, with only the constants that it needs.

So an exported file holds no part of a state that predicting does not read, and a converter meets
few kinds of operation.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from ccgjax.base import PyTree

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_SMALL = 2**16  # a constant may grow to this size by being folded


def flattened(
    f: Callable[..., Sequence[Any]], weights: PyTree, specs: Sequence[jax.ShapeDtypeStruct]
) -> tuple[Callable[..., list[Any]], list[Any]]:
    """`f(weights, *inputs)` as a function of the inputs, and the weights that it was made from.

    The specs may have symbolic sizes. f gets batches of one row, so it may call `len` on them.
    """
    leaves, structure = jax.tree.flatten(weights)

    def of_rows(leaves: list[Any], *inputs: Any) -> list[Any]:
        def of_row(*row: Any) -> list[Any]:
            return [a[0] for a in f(structure.unflatten(leaves), *(a[None] for a in row))]

        return jax.vmap(of_row)(*inputs)

    whole, used = _traced(of_rows, leaves, *specs)
    leaves = [leaf for leaf, read in zip(leaves, used, strict=False) if read]
    inputs_used = used[-len(specs) :]

    def folded(*inputs: Any) -> list[Any]:
        return _evaluate(
            whole, *leaves, *(a for a, read in zip(inputs, inputs_used, strict=True) if read)
        )

    flat, _ = _traced(folded, *specs, keep_arguments=True)
    return lambda *inputs: _evaluate(flat, *inputs), leaves


def _traced(
    f: Callable[..., Any], *arguments: Any, keep_arguments: bool = False
) -> tuple[ClosedJaxpr, list[bool]]:
    """Without the operations that no result needs. Marks the arguments that remain."""
    closed = jax.make_jaxpr(f)(*arguments)
    jaxpr, used = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), keep_arguments)
    return ClosedJaxpr(jaxpr, closed.consts), used


def _evaluate(closed: ClosedJaxpr, *arguments: Any) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    """Does now what the inputs cannot change: arithmetic on constants, branches and loops."""
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return _evaluate(params[_CALLS[name]], *operands)
    if name == "cond" and _known(operands[0]):
        return _evaluate(params["branches"][int(operands[0])], *operands[1:])
    if name == "while":
        return _while(equation, operands)
    if all(map(_known, operands)) and _is_foldable(equation):
        with jax.ensure_compile_time_eval():
            return _bind(equation, operands)
    return _bind(equation, operands)


def _while(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    params = equation.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    carry = operands[second:]
    while _known(going := _evaluate(params["cond_jaxpr"], *operands[:first], *carry)[0]):
        if not going:
            return carry
        carry = _evaluate(params["body_jaxpr"], *operands[first:second], *carry)
    return _bind(equation, [*operands[:second], *carry])


def _bind(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _known(value: Any) -> bool:
    return not isinstance(value, Tracer)


def _is_foldable(equation: JaxprEqn) -> bool:
    """Not if it depends on a symbolic size, or would make the file larger."""
    given, made = (
        [atom.aval.size for atom in atoms]  # pyright: ignore[reportAttributeAccessIssue]
        for atoms in (equation.invars, equation.outvars)
    )
    if equation.primitive.name == "dim_as_value" or any(map(jax.export.is_symbolic_dim, made)):
        return False
    return sum(made) <= max(sum(given), _SMALL)
