"""Options: values that flags, sweep files and `ccgjax.run` set, checked against annotations."""

import dataclasses
import functools
import inspect
import json
import math
import types
import typing
from collections.abc import Callable, Container, Mapping
from typing import Any, Literal, NamedTuple, Self

import docstring_parser
import numpy as np

from ccgjax.checks import InputError, require_one_of

Values = dict[str, Any]
#: Begins the keys of a method's own options, so that no option of a run can clash with them.
OWN = "method."
_SCALARS = (int, float, bool, str)


def flag(name: str) -> str:
    return "--" + name.removeprefix(OWN).replace("_", "-")


def unqualified(values: Mapping[str, Any]) -> Values:
    """By the names of the flags. A method's own option comes last, so it wins a clash."""
    return {key.removeprefix(OWN): value for key, value in values.items()}


def shown(value: Any) -> str:
    """A value as it would be typed after its flag."""
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    return "unset" if value is None else str(value)


def typed(name: str, value: Any) -> str:
    """An option as it would be typed."""
    if isinstance(value, bool):
        return flag(name) if value else flag(name).replace("--", "--no-")
    return f"{flag(name)} {shown(value)}"


def as_stored(values: Any) -> Any:
    """As they would be read back from JSON, in which tuples become lists."""
    return json.loads(json.dumps(values))


def described(values: Mapping[str, Any]) -> str:
    """Options as words, such as "memory 100, learning-rate 0.1"."""
    return ", ".join(f"{flag(name)[2:]} {shown(value)}" for name, value in values.items())


class Option(NamedTuple):
    """It takes values of a type, or named choices, singly or as a tuple.

    A default of None stands for one that depends on the data or on other options.
    """

    default: Any
    help: str
    type: Any
    choices: tuple[str, ...]
    many: bool

    @classmethod
    def of(cls, annotation: Any, default: Any, help: str) -> Self | None:
        """None if no flag could hold a value of this annotation."""
        union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
        kind, choices, many = None, (), False
        for part in typing.get_args(annotation) if union else [annotation]:
            origin, arguments = typing.get_origin(part), typing.get_args(part)
            if origin is Literal:
                choices = arguments
            elif origin is tuple and arguments and arguments[0] in _SCALARS:
                kind, many = arguments[0], True
            elif part in _SCALARS:
                kind = part
        return cls(default, help, kind, choices, many) if kind or choices else None

    def convert(self, name: str, value: Any) -> Any:
        """Checks one value, parsing it if it is text."""
        if self.many:
            value = [value] if isinstance(value, str | int | np.integer) else value
            value = list(value) if isinstance(value, range | np.ndarray) else value
            if not isinstance(value, list | tuple) or not value:
                raise InputError(f"{flag(name)} takes a list of values, not {value!r}")
            return tuple(self._replace(many=False).convert(name, item) for item in value)
        if self.type is None or value in self.choices:
            require_one_of(flag(name), value, self.choices)
            return value
        try:
            as_is = self.type is bool or isinstance(value, list | dict)
            parsed: Any = value if as_is else self.type(str(value))
            if isinstance(parsed, self.type) and (self.type is not float or math.isfinite(parsed)):
                return parsed
        except ValueError:
            pass
        words = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
        wanted = " or ".join([words[self.type], *self.choices])
        raise InputError(f"{flag(name)} takes {wanted}, not {value!r}")


@functools.cache
def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    named = inspect.signature(function).parameters.items()
    return {name: p for name, p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def call_with(function: Callable[..., Any], known: Mapping[str, Any]) -> Any:
    """Calls it with whichever of the known values it has a parameter for."""
    return function(**{name: known[name] for name in parameters_of(function) if name in known})


@functools.cache
def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """The parameters that a flag can hold, with the first paragraph of each one's documentation."""
    documented = docstring_parser.parse(inspect.getdoc(function) or "").params
    helps = {p.arg_name: (p.description or "").partition("\n\n")[0] for p in documented}
    found = {}
    for name, parameter in parameters_of(function).items():
        annotation, default = parameter.annotation, parameter.default
        if isinstance(annotation, str):  # under `from __future__ import annotations`
            try:
                annotation = eval(annotation, getattr(function, "__globals__", {}))
            except NameError:
                annotation = None
        default = None if default is parameter.empty else default
        about = default, " ".join(helps.get(name, "").split()).removesuffix(".")
        if option := Option.of(annotation, *about) or Option.of(type(default), *about):
            found[name] = option
    return found


def parsed(options: Mapping[str, Option], values: Mapping[str, Any]) -> Values:
    """Every option's value: the given one, checked, or else its default."""
    for name in values:
        require_one_of("option", name, options)
    return {
        name: option.default if values.get(name) is None else option.convert(name, values[name])
        for name, option in options.items()
    }


def defaults(options: Mapping[str, Option]) -> Values:
    """In stored form."""
    return as_stored(parsed(options, {}))


def changed(options: Mapping[str, Option], values: Mapping[str, Any]) -> Values:
    """The values that are not their options' defaults."""
    return {name: value for name, value in values.items() if value != options[name].default}


class OptionClass:
    """For a dataclass whose fields are options."""

    @classmethod
    def options(cls) -> dict[str, Option]:
        return options_of(cls)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        return cls(**parsed(cls.options(), values))

    @classmethod
    def taken_from(cls, values: Values, but: Container[str] = ()) -> Self:
        """Parses the values that are this class's, and removes them from the rest."""
        names = [name for name in cls.options() if name in values and name not in but]
        return cls.parse({name: values.pop(name) for name in names})

    def values(self) -> Values:
        return dataclasses.asdict(self)  # type: ignore[call-overload]

    def changed(self) -> Values:
        return changed(self.options(), self.values())
