"""The command line's work, as Python functions."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ccgjax.base import Learner
from ccgjax.checkpoint import plain_array
from ccgjax.checks import InputError
from ccgjax.data import Dataset, Stream
from ccgjax.nets.own import is_network, is_nnx, nnx_arrays
from ccgjax.reports.report import write_report
from ccgjax.runs import runner
from ccgjax.runs.finished import FinishedRun
from ccgjax.runs.importing import name_of, name_of_instance
from ccgjax.runs.machine import Execution
from ccgjax.runs.settings import Settings, method_in

StrPath = str | os.PathLike[str]


def run(data: StrPath | Dataset | Stream, out: StrPath, **options: Any) -> dict[str, Any]:
    """Does what `ccgjax run` does, resuming included, and returns the contents of results.json.

    Args:
        data: a name, a path, a Dataset or a Stream.
        out: the run folder.
        **options: the flags, with underscores for hyphens. `method` and `stream` may be functions.
            `net` may be a Linen or NNX module, or a class or function that makes one. `callback`
            is called with a dictionary for each step and each evaluation, as `wandb.log` can be.
    """
    for name, value, kinds in [("data", data, Dataset | Stream), ("out", out, Path)]:
        if not isinstance(value, str | os.PathLike | kinds):
            hint = "; see ccgjax.data.from_arrays" * (name == "data")
            raise InputError(f"{name} cannot be of type {type(value).__name__}{hint}")
    if isinstance(options.get("method"), Learner):
        raise InputError("method must be a name, or the function that builds the Learner")
    if callable(function := options.get("method")):
        options["method"] = name_of(function)
    if not isinstance(options.get("net"), str | None):
        options["net"] = _name_of_net(options["net"])
    kept = method_in(options).kept
    execution = Execution.taken_from(options, but=kept)
    callback = None if "callback" in kept else options.pop("callback", None)
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function, not {type(callback).__name__}")
    if "stream" not in kept and callable(function := options.get("stream")):
        options["stream"] = name_of(function)

    own = data if isinstance(data, Dataset) else None
    if isinstance(data, Stream):
        name = name_of_instance(data, data.fingerprint().encode())
        options = {"stream": name, "batch_size": data.batch_size} | options
    else:  # a Dataset is named like a path, so that the defaults are those for a user's own data
        options["data"] = "arrays/" if own else data if isinstance(data, str) else _as_path(data)
    settings = Settings.parse(options).resuming(options, Path(out))
    return runner.run(settings, Path(out), execution, own, callback)


def load_run(folder: StrPath, *, seed: int | None = None, net: Any = None) -> FinishedRun:
    """Opens a finished run, to predict with.

    Args:
        folder: the run folder.
        seed: which of its seeds, by default the first.
        net: in another process, the module that was passed to `run` as an object.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"load_run takes a folder's path, not {type(folder).__name__}")
    if net is not None:
        _name_of_net(net)
    return FinishedRun(Path(folder), seed)


def report(
    *folders: StrPath,
    out: StrPath | None = None,
    baseline: str | None = None,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> str:
    """Does what `ccgjax report` does, and returns the tables as Markdown."""
    if odd := [folder for folder in folders if not isinstance(folder, str | os.PathLike)]:
        raise InputError(f"report takes folders' paths, not {type(odd[0]).__name__}")
    rows, columns = ([names] if isinstance(names, str) else names for names in (rows, columns))
    return write_report([*map(Path, folders)], Path(out) if out else None, baseline, rows, columns)[
        "markdown"
    ]


def _name_of_net(net: Any) -> str:
    if not is_network(net):
        return name_of(net)
    if is_nnx(net):  # it is its weights
        return name_of_instance(net, b"".join(plain_array(a).tobytes() for a in nnx_arrays(net)))
    return name_of_instance(net, re.sub(r"0x[0-9a-f]+", "", repr(net)).encode())


def _as_path(path: Any) -> str:
    """Text that still means a path, as Path("digits") does."""
    return os.path.join(".", path)  # noqa: PTH118 (Path would drop the dot)
