"""A model as one file: a checkpoint that also holds its settings and its table of examples."""

import contextlib
import itertools
import os
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ccgjax import checkpoint
from ccgjax.checks import InputError
from ccgjax.common.files import atomic_write, damaged
from ccgjax.migrations.models import converted_model
from ccgjax.model.classifier import FittedClassifier
from ccgjax.model.examples import Examples
from ccgjax.model.holdout import SCORES, HoldoutScores
from ccgjax.model.learnt import Learnt
from ccgjax.model.policy import Policy
from ccgjax.settings.importing import require_trusted
from ccgjax.settings.resolve import code_in

Stored = tuple[dict[str, Any], dict[str, Any]]  # arrays by name, and plain values
Versions = dict[Path, list[int]]  # the checksums that each file had when a program last saw it


def as_stored(options: Mapping[str, Any], policy: Policy, learnt: Learnt | None) -> Stored:
    about = {"options": dict(options), "policy": policy._asdict(), "fitted": None}
    if learnt is None:
        return {}, about
    fitted, (examples, texts) = learnt.classifier.as_stored(), learnt.examples.as_stored()
    arrays = fitted.pop("arrays") | {"key": fitted.pop("key")} | _under("examples", examples)
    if scaler := fitted["encoding"]["scaler"]:  # the header is JSON, which holds no arrays
        fitted["encoding"]["scaler"] = {
            k: np.asarray(v).tolist() if k == "sample" else v for k, v in scaler.items()
        }
    if holdout := learnt.holdout:
        arrays |= _under("gaussians", checkpoint.arrays_of(holdout.gaussians))
        arrays |= _under("holdout", {name: getattr(holdout, name) for name in SCORES})
    return arrays, about | {"fitted": fitted, **texts}


def from_stored(
    stored: Stored, name: object, trust: bool
) -> tuple[dict[str, Any], Policy, Learnt | None]:
    arrays, about = converted_model(*stored)
    options, policy, fitted = about["options"], Policy(**about["policy"]), about["fitted"]
    code = {*code_in(options), *code_in(fitted["settings"] if fitted else {})}
    require_trusted(name, sorted(code), trust)
    if fitted is None:
        return options, policy, None
    state = {path: array for path, array in arrays.items() if path.startswith("state/")}
    classifier = FittedClassifier.from_stored(fitted | {"arrays": state, "key": arrays["key"]})
    examples, holdout = Examples.from_stored(_inside("examples", arrays), about), None
    if gaussians := _inside("gaussians", arrays):
        with classifier.on_its_device():
            blank = HoldoutScores.blank(classifier).gaussians
            gaussians = checkpoint.restored(gaussians, blank, fitted["format"], "the model")
        holdout = HoldoutScores(gaussians, **_inside("holdout", arrays))
    return options, policy, Learnt(examples, classifier, options, holdout)


def write(path: Path, stored: Stored, seen: Versions) -> None:
    """Replaces a model, and nothing else. Through a link, it is the link's target that changes."""
    with locked(path):
        if path.exists():
            _prepare_to_replace(path, seen)
        notes = {"model": stored[1]}
        checkpoint.write_arrays(path.resolve(), stored[0], notes, checkpoint.MODEL_FORMAT)
        seen[path.resolve()] = checkpoint.read_header(path, "model")[1]


def _prepare_to_replace(path: Path, seen: Versions) -> None:
    """Refuses a file that must stay, and keeps a copy of one that an earlier release can open."""
    header, version = checkpoint.read_header(path, "model") if is_ours(path) else ({}, [])
    if "model" not in header.get("notes", ()):
        raise InputError(f"{path} exists and is not a model, so it was left as it is")
    require_writable(path)
    if seen.get(path.resolve(), version) != version:
        raise InputError(
            f"{path} has been changed since this program loaded or saved it, so it was left as it "
            "is. Load it again and repeat your change, or save to another path"
        )
    if header["format"] < checkpoint.MODEL_FORMAT:
        names = (f"{path.name}.format-{header['format']}{'+' * n}" for n in itertools.count())
        copy = next(each for each in map(path.with_name, names) if not each.exists())
        with atomic_write(copy) as file, path.open("rb") as old:
            os.chmod(file.name, path.stat().st_mode)  # noqa: PTH101 (before it has any content)
            shutil.copyfileobj(old, file)
        warnings.warn(
            f"{path} is now in a format that earlier releases cannot open. The old file is {copy}, "
            "which still holds any example that you forget. Delete it once you do not need it",
            stacklevel=4,
        )


def require_writable(path: Path) -> None:
    """Replacing a file needs only its folder's permission, so its own is checked here."""
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"{path} is read-only, so it was left as it is")


def require_ours(path: Path) -> None:
    if not path.exists():
        raise InputError(f"there is no model at {path}")
    if not is_ours(path):
        kind = "a folder" if path.is_dir() else "a file of another kind"
        raise InputError(f"{path} is {kind}, and not a model. The model's name comes first")


def read(path: Path, seen: Versions) -> Stored:
    require_ours(path)
    # Noted first, so that a change in between makes a later save fail, and not succeed.
    seen[path.resolve()] = checkpoint.read_header(path, "model")[1]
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
