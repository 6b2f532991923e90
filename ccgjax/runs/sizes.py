"""Refusing a run that cannot fit in memory, from the shapes of its arrays alone."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax

from ccgjax._fast.hardware import memory_bytes
from ccgjax.base import Learner
from ccgjax.checks import InputError, explained
from ccgjax.runs.options import Values, flag
from ccgjax.runs.problem import Problem

_SIZES = ("memory", "width", "replay", "random_features", "trees", "candidates", "subsets")
_COPIES = 3  # the state that a step is given, the one that it returns, and the last checkpoint's
_HEAVY = 10**9


def require_room(learner: Learner[Any], problem: Problem, options: Values) -> None:
    """Tracing also brings out mistakes in the options, before they are written to a folder."""
    sizes = {name: options[name] for name in _SIZES if isinstance(options.get(name), int)}
    sizes["batch_size"] = problem.batch_size
    ways = [f"a smaller {flag(n)} than {sizes[n]:,}" for n in sorted(sizes, key=sizes.__getitem__)]
    ways = ways[::-1][:2]
    if large := len(problem.form.shape) > 1 and math.prod(problem.form.shape) > 2**13:
        ways.insert(
            0 if max(sizes.values()) < 10_000 else 2, "a --backbone or a smaller --image-size"
        )
    advice = f"It shrinks with {', or '.join(ways)}"

    def rows(column: Any) -> Any:
        return jax.ShapeDtypeStruct((problem.batch_size, *column.shape[1:]), column.dtype)

    def refuse_over_limit(what: str, size: int) -> None:
        if size > (limit := memory_bytes()):
            raise InputError(
                f"{what} needs {size / 1e9:,.1f} GB, but there are {limit / 1e9:,.1f} GB. {advice}"
            )

    batch = problem._replace(batch_size=1).blank_batch()
    batch = jax.tree.map(rows, batch._replace(progress=batch.y.astype("float32")))
    refuse_over_limit("a batch", _bytes(batch))
    with explained(f"this run is too large. {advice}", OverflowError, MemoryError):
        state = jax.eval_shape(jax.jit(learner.init), key := jax.random.key(0), batch)
        refuse_over_limit("training this method's state", held := _COPIES * _bytes(state))
        if large and held > _HEAVY and not options.get("backbone"):
            warnings.warn(f"this method's state needs {held / 1e9:.1f} GB. {advice}", stacklevel=1)
        if large or max(sizes.values()) > 2000:  # tracing a step takes seconds
            step = jax.make_jaxpr(learner.update)(key, state, batch).jaxpr
            refuse_over_limit("a step", held + 2 * max(_stored_bytes(step), default=0))


def _bytes(arrays: Any) -> int:
    return sum(math.prod(a.shape) * a.dtype.itemsize for a in jax.tree.leaves(arrays))


def _stored_bytes(jaxpr: Any) -> Iterator[int]:
    """The size of each array that goes into or comes out of an operation which is never fused."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated", "sort", "scan"):
            yield _bytes([v.aval for v in (*equation.invars, *equation.outvars)])
        elif equation.primitive.name.startswith("reduce"):
            yield _bytes(equation.invars[0].aval) // 8
        for inner in jax.tree.leaves(dict(equation.params)):
            yield from _stored_bytes(inner) if hasattr(inner, "eqns") else ()
