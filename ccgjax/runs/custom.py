"""A user's own learner, named as `module:function`."""

import dataclasses
import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from ccgjax.base import InputError, Learner, require_one_of
from ccgjax.runs.method import Gradient, Method
from ccgjax.runs.options import Kind, flag, option
from ccgjax.runs.problem import Problem

_NETWORK = ("net", "optimiser", "optimizer")
_SUPPLIED = (*_NETWORK, "num_classes", "num_tasks", "batch_size")


def custom_method(name: str, reserved: set[str]) -> type[Method]:
    """A Method that calls the function. Its parameters that a run does not supply are options."""
    kind = _method_for(_find(name), name)
    if clashes := sorted(reserved & kind.fields().keys()):
        raise InputError(f"{name} has a parameter {clashes[0]}, but {flag(clashes[0])} is taken")
    return kind


def _find(name: str) -> Callable[..., Any]:
    source, _, function = name.rpartition(":")
    folder, module = Path.cwd(), source
    if source.endswith(".py"):
        folder, module = Path(source).resolve().parent, Path(source).stem
    if not all(part.isidentifier() for part in module.split(".")):
        raise InputError(f"{name!r} is not of the form module:function or file.py:function")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {source} from {folder}: {error}") from None
    functions = [n for n in dir(found) if callable(getattr(found, n)) and not n.startswith("__")]
    require_one_of(f"function of {source}", function, functions)
    return getattr(found, function)


@functools.cache
def _method_for(function: Callable[..., Any], name: str) -> type[Method]:
    parameters = {
        key: p
        for key, p in inspect.signature(function).parameters.items()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    base = Gradient if parameters.keys() & set(_NETWORK) else Method
    own = {k: p for k, p in parameters.items() if k not in _SUPPLIED and k not in base.fields()}
    required = [key for key, p in own.items() if p.default is p.empty]
    fields = [
        (key, kind, option(None if key in required else p.default, f"passed to {name}"))
        for key, p in own.items()
        if (kind := _option_type(function, p))
    ]
    if untyped := sorted(set(required) - {field[0] for field in fields}):
        raise InputError(
            f"{name} needs {untyped[0]}, but a run supplies only {', '.join(_SUPPLIED)}. To make "
            "it an option, give it a default or a type: int, float, bool or str"
        )

    def resolve(self: Any, problem: Problem) -> Self:  # type: ignore[misc]
        if unset := [key for key in required if getattr(self, key) is None]:
            raise InputError(f"{name} needs {flag(unset[0])}")
        # For an option that the base class has too, the function's default comes first.
        shared = {k: p.default for k, p in parameters.items() if k in base.fields()}
        shared = {
            k: v
            for k, v in shared.items()
            if k not in _NETWORK and v is not inspect.Parameter.empty
        }
        return base.resolve(self.with_defaults(**shared), problem)

    def given(self: Any) -> dict[str, Any]:
        # A user may edit a default, so these always count towards a folder's name.
        return {key: value for key, value in self.values().items() if value is not None}

    def build(self: Any, problem: Problem) -> Learner[Any]:
        offered = self.values() | {
            "num_classes": len(problem.classes),
            "num_tasks": len(problem.tasks) if problem.task_labels else None,
            "batch_size": problem.batch_size,
        }
        if base is Gradient:
            net, optimiser = self.parts()
            offered |= {"net": net, "optimiser": optimiser, "optimizer": optimiser}
        learner = function(**{key: offered[key] for key in parameters if key in offered})
        if not isinstance(learner, Learner):
            raise InputError(f"{name} must return a ccgjax.Learner, not {type(learner).__name__}")
        return learner

    methods = {"resolve": resolve, "given": given, "build": build}
    return dataclasses.make_dataclass(
        "Custom", fields, bases=(base,), namespace=methods, frozen=True, kw_only=True
    )


def _option_type(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """The parameter's annotation or its default's type, if a flag can hold that."""
    annotation = parameter.annotation
    if isinstance(annotation, str):  # under `from __future__ import annotations`
        try:
            annotation = eval(annotation, getattr(function, "__globals__", {}))
        except NameError:
            annotation = parameter.empty
    for candidate in (annotation, type(parameter.default)):
        kind = Kind.of(candidate)
        if kind.type in (int, float, bool, str) or (kind.choices and kind.type is None):
            return candidate
    return None
