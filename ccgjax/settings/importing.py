"""Finding a user's function by its name, `module:function`; naming one; and trusting a name."""

import contextlib
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ccgjax.checkpoint import plain_array
from ccgjax.checks import InputError, explained, require_one_of
from ccgjax.nets.own import is_network, is_nnx, nnx_arrays

_PASSED: dict[str, Any] = {}
_TRUSTED: set[tuple[str, str]] = set()


def name_of(function: Callable[..., Any]) -> str:
    """The `module:function` under which a later process finds it again."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", "")
    # The library's own are named by their public place, which alone is sure to last.
    for source in (module.partition(".")[0], module):
        if getattr(sys.modules.get(source), name, None) is function:
            return f"{source}:{name}"
    raise InputError(
        f"code is stored by its name, so {function!r} must be a function at the top level of "
        "a module; pass its options as keywords"
    )


def _import(source: str) -> ModuleType:
    path = Path(source).resolve()
    folder = path.parent if source.endswith(".py") else Path.cwd()
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if not source.endswith(".py"):
        return importlib.import_module(source)
    if (name := _module_name(source)) in sys.modules:
        return sys.modules[name]
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
    return sys.modules[name]


def _module_name(source: str) -> str:
    """A file goes by its whole path, as two folders may each have a file of that name."""
    path = Path(source).resolve()
    return f"{path.stem}_{zlib.crc32(bytes(path)):08x}" if source.endswith(".py") else source


def trust(names: Iterable[str]) -> None:
    """For names that the user gave."""
    _TRUSTED.update(map(_identity, names))


def is_trusted(name: str) -> bool:
    """Whether a stored run may have this code run: the user has named it, or imported it.

    An imported library does not count. It has functions that do whatever their arguments say.
    """
    source, attribute = _identity(name)
    if source == "object" or (source, attribute) in _TRUSTED:
        return True
    modules = (m for m in [*sys.modules.values()] if _is_from(m, name.rpartition(":")[0]))
    found = getattr(sys.modules.get(source) or next(modules, None), "__dict__", {}).get(attribute)
    home = inspect.getmodule(found if hasattr(found, "__name__") else type(found))
    if found is None or home is None:
        return False
    if home.__name__.partition(".")[0] == "ccgjax":
        return home.__name__.startswith(("ccgjax.learners.", "ccgjax.nets."))
    if home.__name__ == "__main__":
        return True
    file = Path(getattr(home, "__file__", None) or sysconfig.get_path("stdlib")).resolve()
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return not (installed or file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()))


def require_trusted(what: object, names: Sequence[str], is_vouched_for: bool) -> None:
    """Refuses to open a stored run or model that names code which its user has not trusted."""
    trust(names if is_vouched_for else ())
    if unknown := [name for name in names if not is_trusted(name)]:
        raise InputError(
            f"opening {what} would run the code {' and '.join(unknown)}. If you trust that, "
            "give --trust, or in Python trust=True"
        )


def _is_from(module: Any, path: str) -> bool:
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return file.endswith(Path(path).name) and Path(file).resolve() == Path(path).resolve()


def _identity(name: str) -> tuple[str, str]:
    source, _, attribute = name.rpartition(":")
    return _module_name(source), attribute


def find_object(name: str) -> Any:
    source, _, attribute = name.rpartition(":")
    if source == "object":
        if name not in _PASSED:
            raise InputError(
                f"this run's {attribute.partition('-')[0]} was passed as an object, so pass it "
                "again, as in ccgjax.load_run(folder, net=...)"
            )
        return _PASSED[name]
    if not (source.endswith(".py") or all(part.isidentifier() for part in source.split("."))):
        raise InputError(f"{name!r} is not of the form module:function or file.py:function")
    with explained(
        f"cannot import {source} from {Path.cwd()}", FileNotFoundError, ModuleNotFoundError
    ):
        found = _import(source)
    require_one_of(f"name in {source}", attribute, [n for n in dir(found) if n[:2] != "__"])
    return getattr(found, attribute)


def find_function(name: str) -> Callable[..., Any]:
    if not callable(found := find_object(name)):
        raise InputError(f"{name} must be a function, not {type(found).__name__}")
    return found


def name_of_instance(thing: Any, identity: bytes) -> str:
    """A name that lasts for this process. Another process gets the same by passing its like."""
    name = f"object:{type(thing).__name__}-{zlib.crc32(identity):08x}"
    _PASSED[name] = thing
    return name


def name_of_net(net: Any) -> str:
    """For a module, or for a class or function that makes one."""
    if not is_network(net):
        return name_of(net)
    if is_nnx(net):  # it is its weights
        return name_of_instance(net, b"".join(plain_array(a).tobytes() for a in nnx_arrays(net)))
    return name_of_instance(net, re.sub(r"0x[0-9a-f]+", "", repr(net)).encode())


def source_checksum(name: str) -> str | None:
    """Of the file that defines it, or in a notebook of its own text. None for a library's."""
    thing = find_object(name)
    thing = thing if inspect.isclass(thing) or inspect.isroutine(thing) else type(thing)
    source = name.rpartition(":")[0]
    module = inspect.getmodule(thing) if source == "object" else _import(source)
    if getattr(module, "__name__", "").partition(".")[0] in ("ccgjax", "flax"):
        return None
    with contextlib.suppress(OSError, TypeError):
        file = getattr(module, "__file__", None)
        text = Path(file).read_bytes() if file else inspect.getsource(thing).encode()
        return f"{zlib.crc32(text):08x}"
    return None
