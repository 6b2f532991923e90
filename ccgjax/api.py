"""The command line's work, as Python functions."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ccgjax.base import Learner
from ccgjax.checks import InputError
from ccgjax.data import Dataset, Stream
from ccgjax.reports.report import write_report
from ccgjax.runs import runner
from ccgjax.runs.commands import method_in, planned
from ccgjax.runs.finished import FinishedRun
from ccgjax.runs.machine import Execution
from ccgjax.settings import importing
from ccgjax.settings.importing import name_of, name_of_instance, name_of_net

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
        options["net"] = name_of_net(options["net"])
    methods_own = method_in(options, options.get("trust") is True).own_options
    execution = Execution.taken_from(options, but=methods_own)
    callback = None if "callback" in methods_own else options.pop("callback", None)
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function, not {type(callback).__name__}")
    if callable(function := options.get("stream")):
        options["stream"] = name_of(function)

    own = data if isinstance(data, Dataset) else None
    if isinstance(data, Stream):
        name = name_of_instance(data, data.fingerprint().encode())
        options = {"stream": name, "batch_size": data.batch_size} | options
    else:  # a Dataset is named like a path, so that the defaults are those for a user's own data
        options["data"] = "arrays/" if own else data if isinstance(data, str) else _as_path(data)
    return runner.run(*planned(options, Path(out), execution, own), execution, own, callback)


def load_run(
    folder: StrPath, *, seed: int | None = None, net: Any = None, trust: bool = False
) -> FinishedRun:
    """Opens a finished run, to predict with.

    Args:
        folder: the run folder.
        seed: which of its seeds, by default the first.
        net: in another process, the module that was passed to `run` as an object.
        trust: run the code that the folder names, even if you have not named or imported it.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"load_run takes a folder's path, not {type(folder).__name__}")
    if net is not None:
        name = net if isinstance(net, str) else name_of_net(net)
        importing.trust([name])
    return FinishedRun(Path(folder), seed, trust)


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


def _as_path(path: Any) -> str:
    """Text that still means a path, as Path("digits") does."""
    return os.path.join(".", path)  # noqa: PTH118 (Path would drop the dot)
