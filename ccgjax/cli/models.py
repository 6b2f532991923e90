"""The commands that make and change a model's file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from ccgjax.checks import InputError
from ccgjax.cli.output import show
from ccgjax.common.files import printable
from ccgjax.data.dataset import typed_labels
from ccgjax.model import forgetting, storage
from ccgjax.model.lessons import READING_OPTIONS
from ccgjax.model.model import Model
from ccgjax.model.progress import counted
from ccgjax.settings import importing
from ccgjax.settings.experiment import Experiment
from ccgjax.settings.resolve import code_in


def learn(given: dict[str, Any]) -> None:
    path, inputs, label, reading = given.pop("model"), *examples_in(given)
    reading |= {name: given.pop(name) for name in ("known_rows", "id_column", "keep_last")}

    trust = given.pop("trust")
    importing.trust(code_in(given))

    def taught() -> Model:
        if not path.exists():
            return Model(**given).learn(inputs, label, **reading)
        model = Model.load(path, backbone=given.pop("backbone", None), trust=trust)
        return model._requiring(given).learn(inputs, label, **reading)

    _change(path, taught, may_be_new=True)


def forget(given: dict[str, Any]) -> None:
    which = {name: given.pop(name) for name in ("classes", "ids", "before")}
    inputs, _, reading = examples_in(given)
    if sum(map(bool, (inputs, *which.values()))) > 1:
        raise InputError("give only one of the examples to forget, --class, --id and --before")
    are_files = any(map(os.path.exists, inputs))  # or else sentences or names
    chosen = [Path(item) if are_files else item for item in inputs] or None
    if not given["dry_run"]:
        return _change(given["model"], lambda: opened(given).forget(chosen, **which, **reading))
    model = opened(given)
    request, known = (
        forgetting.Request(chosen, **which, reading=reading),
        model._required().examples,
    )
    gone = forgetting.chosen(model._required(), model._policy, request)
    names = known.names()[gone[known.order[gone].argsort()]]
    summary = f"Would forget {counted(len(gone))}, and leave {len(known.y) - len(gone):,}."
    return show(*map(printable, names), summary)


def rename(given: dict[str, Any]) -> None:
    _change(
        given["model"], lambda: opened(given).rename(given["old"], *typed_labels([given["new"]]))
    )


def merge(given: dict[str, Any]) -> None:
    out, paths = given["out"], given["models"]

    def merged() -> Model:
        if out.exists() and not any(path.exists() and path.samefile(out) for path in paths):
            raise InputError(f"{out} exists. Merge it too, or choose another --out")
        first, *others = (Model.load(path, trust=given["trust"]) for path in paths)
        return first.merge(*others, known_rows=given["known_rows"])

    _change(out, merged, may_be_new=True)


def export(given: dict[str, Any]) -> None:
    opened(given).export(given["file"], priors=given["priors"])
    show(f"Wrote {given['file']}, and its classes and inputs in {given['file']}.json")
    if given["file"].suffix.lower() == ".jax":
        show(
            f"JAX reads it from version {jax.__version__}, for six months of releases. "
            "ONNX lasts longer."
        )


def opened(given: dict[str, Any]) -> Model:
    return Model.load(given["model"], backbone=given.get("backbone"), trust=given["trust"])


def examples_in(given: dict[str, Any]) -> tuple[list[Any], Any, dict[str, Any]]:
    """Takes the inputs, their one label if it is given, and how to read them."""
    flags = {name: given.pop(name) for name in READING_OPTIONS if name in given}
    parsed, label = Experiment.parse(flags), given.pop("class", None)
    reading = {name: getattr(parsed, name) for name in flags}
    return given.pop("inputs"), None if label is None else typed_labels([label])[0], reading


def _change(path: Path, changed: Callable[[], Model], may_be_new: bool = False) -> None:
    """Holds the lock from reading to writing, so that no other command's change is lost."""
    if path.exists() or not may_be_new:
        storage.require_ours(path)
        storage.require_writable(path)
    with storage.locked(path):
        summary = str(model := changed())
        model.save(path)
    show(*model.notes, f"{path}: {summary}")
