"""Finding a user's function by its name, `module:function`, and naming one."""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ccgjax.checks import InputError, explained, require_one_of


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


def find_function(name: str) -> Callable[..., Any]:
    source, _, function = name.rpartition(":")
    if not (source.endswith(".py") or all(part.isidentifier() for part in source.split("."))):
        raise InputError(f"{name!r} is not of the form module:function or file.py:function")
    with explained(
        f"cannot import {source} from {Path.cwd()}", FileNotFoundError, ModuleNotFoundError
    ):
        found = _import(source)
    functions = [n for n in dir(found) if callable(getattr(found, n)) and not n.startswith("__")]
    require_one_of(f"function of {source}", function, functions)
    return getattr(found, function)
