"""A model as one file: a checkpoint that also holds its settings and its record of examples."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ccgjax import checkpoint
from ccgjax.checks import InputError
from ccgjax.common.files import damaged
from ccgjax.model.exact import Exact
from ccgjax.model.examples import Examples
from ccgjax.model.fitted import Fitted
from ccgjax.model.taught import Taught
from ccgjax.model.trained import Trained, Trials
from ccgjax.settings.resolve import code_in

Stored = tuple[dict[str, Any], dict[str, Any]]  # arrays by name, and plain values


def as_stored(options: Mapping[str, Any], taught: Taught | None) -> Stored:
    if taught is None:
        return {}, {"options": dict(options), "fitted": None}
    fitted, (examples, sources) = taught.fitted.as_stored(), taught.examples.as_stored()
    arrays = fitted.pop("arrays") | {"key": fitted.pop("key")} | _under("examples", examples)
    if isinstance(taught, Trained):
        arrays |= _under("trials", checkpoint.arrays_of(taught.trials))
    return arrays, {"options": dict(options), "fitted": fitted, "sources": sources}


def from_stored(arrays: Mapping[str, Any], about: Mapping[str, Any]) -> Taught | None:
    if (stored := about["fitted"]) is None:
        return None
    if code := code_in(stored["settings"]):
        raise InputError(f"the model names the code {code[0]}, and opening one runs none")
    state = {name: array for name, array in arrays.items() if name.startswith("state/")}
    fitted = Fitted.from_stored(stored | {"arrays": state, "key": arrays["key"]})
    examples = Examples.from_stored(_inside("examples", arrays), about["sources"])
    if not (trials := _inside("trials", arrays)):
        return Exact(fitted, examples)
    with fitted.on_its_device():
        blank = Trials.blank(fitted)
        return Trained(
            fitted, examples, checkpoint.restored(trials, blank, stored["format"], "the model")
        )


def write(path: Path, stored: Stored) -> None:
    """Replaces a model, and nothing else. Through a link, it is the link's target that changes."""
    with locked(path):
        if path.exists() and "model" not in (checkpoint.read_notes(path) if is_ours(path) else ()):
            raise InputError(f"{path} exists and is not a model, so it was left as it is")
        checkpoint.write_arrays(path.resolve(), stored[0], {"model": stored[1]})


def require_ours(path: Path) -> None:
    if not path.exists():
        raise InputError(f"there is no model at {path}")
    if not is_ours(path):
        kind = "a folder" if path.is_dir() else "a file of another kind"
        raise InputError(f"{path} is {kind}, and not a model. The model's name comes first")


def read(path: Path) -> Stored:
    require_ours(path)
    arrays, header = checkpoint.read_arrays(path, "model")
    with damaged(path):
        if "model" not in header["notes"]:
            raise InputError(f"{path} is a checkpoint, and not a model")
        return arrays, header["notes"]["model"]


def is_ours(path: Path) -> bool:
    """Whether it begins as a checkpoint does, even if the rest is damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return (head := file.read(40)).startswith(b"PK") and head.endswith(b"header.npy")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Writers take turns. Readers need not, as the file is replaced in one step."""
    target = path.resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another change of {path} to end", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _under(group: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{group}/{name}": array for name, array in arrays.items()}


def _inside(group: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {k.partition("/")[2]: array for k, array in arrays.items() if k.startswith(f"{group}/")}
