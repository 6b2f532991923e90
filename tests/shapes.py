"""The checker that conftest.py gives to jaxtyping's import hook."""

import typing

import beartype
import jaxtyping


def checked(function):
    """Checks the arrays alone, so that a bad option still gets the error that users would get."""
    hints = function.__annotations__
    function.__annotations__ = {name: hint for name, hint in hints.items() if has_shape(hint)}
    return beartype.beartype(function)


def has_shape(hint):
    is_array = isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)
    return is_array or any(map(has_shape, typing.get_args(hint)))
