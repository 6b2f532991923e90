"""Checking options, with messages that name the cause."""

import contextlib
import difflib
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

__all__ = [
    "InputError",
    "require_at_least",
    "require_not_negative",
    "require_one_of",
    "require_share",
]


class InputError(ValueError):
    """A mistake in the data or the settings. The message names the cause."""


def require_at_least(least: int, **values: Any) -> None:
    """Checks that each named value is a whole number of at least `least`."""
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_share(ends: str, **values: Any) -> None:
    """Checks that each named value lies from 0 to 1. `ends`, such as "[)", says which count."""
    for name, value in values.items():
        edges = [edge for edge, end in enumerate(ends) if end in "[]"]
        if not is_number(value) or not (0 < value < 1 or value in edges):
            low = "at least" if 0 in edges else "above"
            high = "at most" if 1 in edges else "below"
            raise InputError(f"{name} must be {low} 0 and {high} 1, not {value!r}")


def require_not_negative(**values: Any) -> None:
    """Checks that each named value is a finite number of at least zero."""
    for name, value in values.items():
        if not is_number(value) or not 0 <= value < np.inf:
            raise InputError(f"{name} must be zero or a positive number, not {value!r}")


def require_kind(kind: str, attribute: str, **values: Any) -> None:
    """Checks that each named value has the attribute that marks one of this kind."""
    for name, value in values.items():
        if not hasattr(value, attribute) or isinstance(value, type):
            found = f"the function {value.__name__}" if inspect.isroutine(value) else None
            raise InputError(f"{name} must be {kind}, not {found or type(value).__name__}")


def is_number(value: Any) -> bool:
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
