"""Refusing a learner that cannot fit in memory from its shapes alone, and saying what helps."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax

from ccgjax._fast.compiler import equations
from ccgjax._fast.hardware import memory_bytes
from ccgjax.base import Batch, Learner
from ccgjax.checks import InputError, explained
from ccgjax.common.rows import bytes_of
from ccgjax.settings.build import build
from ccgjax.settings.options import flag
from ccgjax.settings.problem import Problem
from ccgjax.settings.resolve import Settings

_SIZES = (
    "batch_size",
    "memory",
    "width",
    "replay",
    "random_features",
    "trees",
    "candidates",
    "subsets",
)
_COPIES = 3  # the state that a step is given, the one that it returns, and the last checkpoint's
_HEAVY = 10**9


def require_room(learner: Learner[Any], settings: Settings, problem: Problem) -> None:
    """Tracing also brings out mistakes in the options, before they are written to a folder."""

    def refuse_over_limit(what: str, size: int, advice: Any = _advice) -> None:
        if size > (limit := memory_bytes()):
            needs = f"{what} needs {size / 1e9:,.1f} GB, but there are {limit / 1e9:,.1f} GB"
            raise InputError(f"{needs}. {advice(settings, problem)}")

    refuse_over_limit("a batch", bytes_of(_batch(problem)))
    with explained(
        f"this method is too large. {_advice(settings, problem)}", OverflowError, MemoryError
    ):
        held = _COPIES * bytes_of(state := state_shapes(learner, problem))
        refuse_over_limit("training this method's state", held, _advice_on_the_state)
        if _has_large_images(problem) and held > _HEAVY and not settings["backbone"]:
            advice = _advice_on_the_state(settings, problem)
            warnings.warn(f"this method's state needs {held / 1e9:.1f} GB. {advice}", stacklevel=1)
        if _has_large_images(problem) or max(_sizes(settings).values()) > 2000:  # tracing is slow
            step = traced_step(learner, state, problem)
            refuse_over_limit("a step", held + 2 * max(stored_bytes(step), default=0))


@contextlib.contextmanager
def explaining_lack_of_memory(settings: Settings | None, at_once: int = 1) -> Iterator[None]:
    """XLA's own message runs to many lines, and names no option. Give the settings of training."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        ways = [f"a smaller --seeds-at-once than {at_once}"] * (at_once > 1)
        if settings:
            ways += ["a smaller --backbone-size"] * bool(settings["backbone"])
            ways += _smaller(_sizes(settings))
            ways += ["--precision bfloat16"] * (settings.has_network and not settings["precision"])
        advice = f"give {', or '.join(ways)}" if ways else "set JAX_PLATFORMS=cpu"
        raise InputError(
            f"the device ran out of memory. Stop other programs on it, or {advice}"
        ) from error


def _advice(settings: Settings, problem: Problem) -> str:
    sizes = _sizes(settings)
    ways = _smaller(sizes)[:2]
    if _has_large_images(problem):
        ways.insert(0 if max(sizes.values()) < 10_000 else 2, _smaller_inputs(settings, problem))
    return f"It shrinks with {', or '.join(ways)}"


def _advice_on_the_state(settings: Settings, problem: Problem) -> str:
    """Only what shrinks it, which is found by halving each size in turn."""

    def size(settings: Settings, problem: Problem) -> float:
        with contextlib.suppress(InputError):
            return bytes_of(state_shapes(build(settings, problem), problem))
        return math.inf

    def halved(name: str, value: int) -> Settings:
        return settings.overridden(**{name: value // 2})

    form, classes = problem.form, problem.classes[: len(problem.classes) // 2]
    narrower = form._replace(shape=(-(-form.shape[0] // 2), *form.shape[1:]))
    trials = {
        **{_smaller({k: v})[0]: (halved(k, v), problem) for k, v in _sizes(settings).items()},
        _smaller_inputs(settings, problem): (settings, problem._replace(form=narrower)),
        "fewer classes": (settings, problem._replace(classes=classes)),
    }
    whole = size(settings, problem)
    ways = [way for way, trial in trials.items() if size(*trial) < 0.8 * whole]
    if len(form.shape) == 1 and _smaller_inputs(settings, problem) in ways:
        ways.append("a --method that keeps less for each column, such as class-means")
    return f"It shrinks with {', or '.join(ways)}" if ways else _advice(settings, problem)


def _sizes(settings: Settings) -> dict[str, int]:
    flags = settings.as_flags()
    return {name: flags[name] for name in _SIZES if isinstance(flags.get(name), int)}


def _smaller(sizes: dict[str, int]) -> list[str]:
    largest_first = sorted(sizes, key=lambda name: -sizes[name])
    return [f"a smaller {flag(name)} than {sizes[name]:,}" for name in largest_first]


def _smaller_inputs(settings: Settings, problem: Problem) -> str:
    if len(problem.form.shape) == 1:
        return f"fewer inputs than {problem.form.shape[0]:,} (--ignore leaves columns out)"
    return "a --backbone or " * (not settings["backbone"]) + "a smaller --image-size"


def _has_large_images(problem: Problem) -> bool:
    return len(problem.form.shape) > 1 and math.prod(problem.form.shape) > 2**13


def _batch(problem: Problem) -> Batch:
    def rows(column: Any) -> Any:
        return jax.ShapeDtypeStruct((problem.batch_size, *column.shape[1:]), column.dtype)

    return jax.tree.map(rows, problem._replace(batch_size=1).blank_batch(boundaries=True))


def state_shapes(learner: Learner[Any], problem: Problem) -> Any:
    return jax.eval_shape(jax.jit(learner.init), jax.random.key(0), _batch(problem))


def traced_step(learner: Learner[Any], state: Any, problem: Problem) -> Any:
    return jax.make_jaxpr(learner.update)(jax.random.key(0), state, _batch(problem)).jaxpr


def stored_bytes(jaxpr: Any) -> Iterator[int]:
    """The size of each array that goes into or comes out of an operation which is never fused."""
    for equation in equations(jaxpr):
        if equation.primitive.name in ("dot_general", "conv_general_dilated", "sort", "scan"):
            yield bytes_of([v.aval for v in (*equation.invars, *equation.outvars)])
        elif equation.primitive.name.startswith("reduce"):
            yield bytes_of(equation.invars[0].aval) // 8
