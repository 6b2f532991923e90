"""Dataclass fields that double as command-line flags, checked against their annotations."""

import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ccgjax.base import InputError, require_one_of


def option(default: Any, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": help})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def shown(value: Any) -> str:
    """A value as it would be typed after its flag."""
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    return "unset" if value is None else str(value)


def as_stored(values: Any) -> Any:
    """As they would be read back from JSON, in which tuples become lists."""
    return json.loads(json.dumps(values))


def described(values: Mapping[str, Any]) -> str:
    """Options as words, such as "memory 100, learning-rate 0.1"."""
    return ", ".join(f"{flag(name)[2:]} {shown(value)}" for name, value in values.items())


class Kind(NamedTuple):
    """What an annotation admits: values of a type, or named choices, singly or as a tuple."""

    type: Any
    choices: tuple[str, ...]
    many: bool

    @classmethod
    def of(cls, annotation: Any) -> Self:
        union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
        kind, choices, many = None, (), False
        for part in typing.get_args(annotation) if union else [annotation]:
            if typing.get_origin(part) is Literal:
                choices = typing.get_args(part)
            elif typing.get_origin(part) is tuple:
                kind, many = typing.get_args(part)[0], True
            elif part is not types.NoneType:
                kind = part
        return cls(kind, choices, many)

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
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}.get(
            self.type, "text"
        )
        raise InputError(
            f"{flag(name)} takes {' or '.join([wanted, *self.choices])}, not {value!r}"
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options. None stands for a default that depends on the data."""

    @classmethod
    @functools.cache
    def fields(cls) -> dict[str, tuple[dataclasses.Field[Any], Kind]]:
        return {f.name: (f, Kind.of(f.type)) for f in dataclasses.fields(cls) if f.metadata}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        fields = cls.fields()
        for name in values:
            require_one_of("option", name, fields)
        return cls(**{k: fields[k][1].convert(k, v) for k, v in values.items() if v is not None})

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """In stored form, as they stand in for each option that is newer than a stored run."""
        return as_stored({name: field.default for name, (field, _) in cls.fields().items()})

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        fields = self.fields()
        return {k: v for k, v in self.values().items() if v != fields[k][0].default}

    def with_defaults(self, **defaults: Any) -> Self:
        """Fills in those of the named options that are None."""
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)
