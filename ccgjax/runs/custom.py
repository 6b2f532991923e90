"""A user's own learner, named as `module:function`."""

import dataclasses
import functools
import importlib
import importlib.util
import inspect
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from ccgjax.base import InputError, Learner, require_one_of
from ccgjax.runs.method import Gradient, Method
from ccgjax.runs.options import Kind, flag, option
from ccgjax.runs.problem import Problem

_NETWORK = ("net", "optimiser", "optimizer")
_SUPPLIED = (*_NETWORK, "num_classes", "num_tasks", "batch_size")


def custom_method(name: str, reserved: set[str]) -> type[Method]:
    """A Method that calls the function. Its parameters that a run does not supply are options."""
    kind = _method_for(function := _find(name), name)
    # A run applies these two around the learner, so the function must not apply them as well.
    around = {"average", "steps_per_batch"} if issubclass(kind, Gradient) else set()
    around &= inspect.signature(function).parameters.keys()
    if clashes := sorted(around | reserved & kind.fields().keys()):
        raise InputError(f"{name} has a parameter {clashes[0]}, but {flag(clashes[0])} is taken")
    return kind


def name_of(function: Callable[..., Any]) -> str:
    """The `module:function` under which a later process finds it again."""
    name, module = getattr(function, "__name__", ""), function.__module__
    # The library's own are named by their public place, which alone is sure to last.
    for source in (module.partition(".")[0], module):
        if getattr(sys.modules.get(source), name, None) is function:
            return f"{source}:{name}"
    raise InputError(
        f"a run stores its method by name, so {function!r} must be a function at the top level of "
        "a module; pass its options to run as keywords"
    )


def _import(source: str) -> ModuleType:
    path = Path(source).resolve()
    folder = path.parent if source.endswith(".py") else Path.cwd()
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if not source.endswith(".py"):
        return importlib.import_module(source)
    # Named by its whole path, as two folders may each have a file of that name.
    if (name := f"{path.stem}_{zlib.crc32(bytes(path)):08x}") not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _find(name: str) -> Callable[..., Any]:
    source, _, function = name.rpartition(":")
    if not (source.endswith(".py") or all(part.isidentifier() for part in source.split("."))):
        raise InputError(f"{name!r} is not of the form module:function or file.py:function")
    try:
        found = _import(source)
    except (FileNotFoundError, ModuleNotFoundError) as error:
        raise InputError(f"cannot import {source} from {Path.cwd()}: {error}") from None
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
