"""Checking options, with messages that name the cause."""

import contextlib
import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

__all__ = [
    "InputError",
    "is_on",
    "require_at_least",
    "require_not_negative",
    "require_one_of",
    "require_positive",
    "require_share",
    "require_static",
]


class InputError(ValueError):
    """A mistake in the data or the settings. The message names the cause."""


def require_at_least(least: int, **values: Any) -> None:
    """Checks that each named value is a whole number of at least `least`."""
    require_static(**values)
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_share(ends: str, **values: Any) -> None:
    """Checks that each named value lies from 0 to 1. `ends`, such as "[)", says which count."""
    edges = [edge for edge, end in enumerate(ends) if end in "[]"]
    low, high = "at least" if 0 in edges else "above", "at most" if 1 in edges else "below"
    require_number(f"{low} 0 and {high} 1", lambda x: 0 < x < 1 or x in edges, **values)


def require_not_negative(**values: Any) -> None:
    """Checks that each named value is a finite number of at least zero."""
    require_number("zero or a positive number", lambda x: 0 <= x < np.inf, **values)


def require_positive(**values: Any) -> None:
    """Checks that each named value is a finite number above zero."""
    require_number("a positive number", lambda x: 0 < x < np.inf, **values)


def require_number(wanted: str, holds: Callable[[float], bool], **values: Any) -> None:
    """A tracer has no value yet, so only its shape is checked."""
    for name, value in values.items():
        if not is_number(value) or not (is_traced(value) or holds(float(value))):
            raise InputError(f"{name} must be {wanted}, not {value!r}")


def require_static(**values: Any) -> None:
    """Checks that no named value is a tracer, as an option that sets a shape cannot be."""
    for name, value in values.items():
        if is_traced(value):
            raise InputError(
                f"{name} sets the shape of an array or the length of a loop, so it must be a plain "
                "number, and cannot vary under jit, vmap or grad"
            )


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)  # type: ignore[attr-defined]


def is_on(option: Any) -> bool:
    """False for None or a plain zero, whose work may be skipped. A tracer may be anything."""
    return is_traced(option) or bool(option)


def require_kind(kind: str, attribute: str, **values: Any) -> None:
    """Checks that each named value has the attribute that marks one of this kind."""
    for name, value in values.items():
        if not hasattr(value, attribute) or isinstance(value, type):
            found = f"the function {value.__name__}" if inspect.isroutine(value) else None
            raise InputError(f"{name} must be {kind}, not {found or type(value).__name__}")


def is_number(value: Any) -> bool:
    if isinstance(value, jax.Array | np.ndarray):
        return value.shape == () and jnp.issubdtype(value.dtype, np.number)
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def require_one_of(what: str, value: Any, choices: Iterable[Any]) -> None:
    """Checks a choice, and suggests the nearest one if it is mistyped."""
    choices = list(choices)
    if value in choices:
        return
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(value), names, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" (choose from {', '.join(names)})" if 0 < len(names) <= 40 else ""
    raise InputError(f"unknown {what} {value!r}{listing}{hint}")


@contextlib.contextmanager
def explained(problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns errors of these kinds, or else of any, into an InputError that opens with `problem`."""
    kinds = kinds or (Exception,)
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(f"{problem}: {error}") from error
